"""The result of `audit`, and the corrections that `ingest` applied."""

from voicestore.store.schema.variable import Variable, flag, index, real, text

POSITION = 30
MADE_BY = {"corrections": "ingest"}

KINDS: dict[str, dict[str, Variable]] = {
    "corrections": {
        "apply": text("row", "the person's answer: yes, no or maybe"),
        "action": text("row", "merge, move or drop"),
        "speaker": text("row", "id that is merged, or that the take was filed under"),
        "to": text("row", "id that gets the takes"),
        "path": text("row", "audio file of the take, relative to the corpus"),
        "start": real("row", "start of the take within the file; NaN if not given", "s"),
        "end": real("row", "end of the take within the file; NaN if not given", "s"),
        "channel": real("row", "channel of the take; NaN if not given"),
        "score": real("row", "score in the audit that suggested the row; NaN if a person added it"),
        "why": text("row", "the audit's reason"),
        "note": text("row", "the person's remark"),
    },
    "audit": {
        "twin_speaker": text("twin", "one of two ids that may be one person"),
        "twin_other": text("twin", "the other id"),
        "twin_score": real("twin", "how much nearer the two are than different people; likeliest first"),
        "twin_flagged": flag("twin", "whether the score passes the corpus's threshold"),
        "twin_utterance": index("twin", "position in features of a take of the one id, to listen to"),
        "twin_other_utterance": index("twin", "position of a take of the other id"),
        "twin_threshold": real("", "score above which a pair is flagged"),
        "stray_path": text("stray", "audio file of a take that may be under the wrong id"),
        "stray_take": text("stray", "the take, by its path in the corpus and any span or channel"),
        "stray_speaker": text("stray", "id that the take is under"),
        "stray_sounds_like": text("stray", "other speaker whom it is most like"),
        "stray_is_clear": flag("stray", "whether it is much more like that speaker than like the next"),
        "stray_score": real("stray", "evidence that it is under the wrong id; likeliest first"),
        "stray_flagged": flag("stray", "whether the score passes the corpus's threshold"),
        "stray_utterance": index("stray", "position of the take in features"),
        "stray_own_utterance": index("stray", "position of a typical take of the id that it is under"),
        "stray_match_utterance": index("stray", "position of a take of the speaker whom it is most like"),
        "stray_threshold": real("", "score above which a take is flagged"),
        "mixed_speaker": text("mixed", "id that may hold two people"),
        "mixed_score": real("mixed", "how unlike its two voices are, from about 0 to 1; likeliest first"),
        "mixed_flagged": flag("mixed", "whether the score passes the corpus's threshold"),
        "mixed_takes": index("mixed", "takes under the id"),
        "mixed_second_takes": index("mixed", "those of them in the second voice"),
        "mixed_utterance": index("mixed", "position in features of a take in the first voice"),
        "mixed_second_utterance": index("mixed", "position of a take in the second voice"),
        "mixed_threshold": real("", "score above which an id is flagged"),
        "second_voice_utterance": index("second_voice", "position of each take in a flagged second voice"),
        "copy_take": text("copy", "take that is a copy of another"),
        "copy_speaker": text("copy", "id that it is under"),
        "copy_of_take": text("copy", "take that is held to be the original"),
        "copy_of_speaker": text("copy", "id that the original is under"),
        "copy_score": real("copy", "correlation of their fine detail; likeliest first"),
        "copy_flagged": flag("copy", "true unless a person has refused to drop it"),
        "copy_utterance": index("copy", "position of the copy in features"),
        "copy_of_utterance": index("copy", "position of the original"),
    },
}
