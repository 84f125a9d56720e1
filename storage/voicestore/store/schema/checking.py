"""The results of `check`."""

from voicestore.store.schema.variable import Variable, count, flag, index, real, single, text

POSITION = 15
MADE_BY = dict.fromkeys(("inspection", "transcripts", "overruled"), "check")
ROWS = {"check": "retake_id"}


def _rows(dimension: str) -> dict[str, Variable]:
    return {
        f"{dimension}_speaker": text(dimension, "who is to record"),
        f"{dimension}_prompt": text(dimension, "the prompt; empty if it has no name"),
        f"{dimension}_text": text(dimension, "its text; empty if unknown"),
        f"{dimension}_file": text(dimension, "the faulty take's audio file, relative to the corpus"),
        f"{dimension}_start": real(dimension, "start of the take within the file", "s"),
        f"{dimension}_reason": text(dimension, "the kind of fault, a colon, and what to listen for"),
        f"{dimension}_new": flag(dimension, "whether the check before did not list it"),
        f"{dimension}_id": text(dimension, "id of the row, by which an answer finds its take"),
        f"{dimension}_decided": text(dimension, "the answer that stands: yes, no, or empty"),
        f"{dimension}_utterance": index(dimension, "position in `features`; -1 if the take is not there"),
        f"{dimension}_model": index(dimension, "that of a good take to hear beside it; -1 if there is none"),
    }


KINDS: dict[str, dict[str, Variable]] = {
    "inspection": {
        "content_key": text("inspected", "that of the take in `features`"),
        "words": text("inspected", "its text in plain form, or else its prompt"),
        "evidence": single("inspected clue", "what was measured, for the rules of `check`"),
        "clue": text("clue", "name of that measure"),
        "rival": text("inspected", "the other words that the take fits best; empty if none were tried"),
        "pattern": single("inspected sketch", "sketch by which copies are sought"),
        "copy_pair": index("copy pair", "positions of two takes that are one recording"),
        "template_words": text("template", "the words that a template is of"),
        "template_takes": text("template", "content keys of the takes that it is the mean of"),
        "template_count": index("template", "its length", "frames of 30 ms"),
        "template_frames": single("template_frame template_coefficient", "the templates, end to end"),
    },
    "transcripts": {
        "pair": text("transcript", "the take's `content_key` in `features`, its own language, and its words"),
        "support": real("transcript", "how much likelier the audio makes them than chance", "nats a token"),
        "language": text("transcript", "the recogniser's code for the language; empty if it used none"),
        "heard": text("transcript", "what the recogniser heard, where the support is weak"),
    },
    "overruled": {"id": text("row", "up to format 3: id of a row that a person has overruled")},
    "check": {
        **_rows("retake"),
        "retake_path": text("retake", "the same file where it is now; empty for a missing take"),
        **_rows("spare"),
        **_rows("overruled"),
        "speaker": text("speaker", "speaker id"),
        "good": count("speaker", "takes that need no retake"),
        "faulty": count("speaker", "takes to record again"),
        "missing": count("speaker", "takes that are owed and have not come"),
        "completeness": real("speaker", "the good takes' share of those three"),
        "take": text("take", "id of the take"),
        "take_flag": text("take", "its fault; empty if it has none, or was overruled"),
        "unused": text(
            "take", "why it is not used: another text, no speech, or replaced by a requested retake"
        ),
    },
}
