"""The results of `ingest`."""

from voicestore.store.schema.variable import (
    RAGGED,
    SPEAKER,
    Variable,
    count,
    flag,
    index,
    real,
    short,
    single,
    text,
)

POSITION = 10
MADE_BY = dict.fromkeys(("features", "speakers", "columns", "labels"), "ingest")
ROWS = {"features": "utterance_name"}
TAKE = {"take": text("take", "id of the take, from its audio's content and its span")}

KINDS: dict[str, dict[str, Variable]] = {
    "features": {
        "mfcc": single("frame coefficient", "mel-frequency cepstrum; NaN between utterances"),
        **RAGGED,
        **SPEAKER,
        "utterance_name": text("utterance", "name of the utterance in its corpus"),
        "utterance_speaker": text("utterance", "speaker of the utterance"),
        "speech_frames": index("utterance", "speech in the utterance", "frames"),
        "snr": real("utterance", "level of the speech above the noise floor", "dB"),
        "flag": text("utterance", "what the audit doubts; empty if nothing"),
        "audio_path": text(
            "utterance", "audio file, relative to the corpus; `open_result` makes it absolute"
        ),
        "audio_channel": count("utterance", "channel of the file, from 0"),
        "audio_start": real("utterance", "start within the file", "s"),
        "audio_end": real("utterance", "end within the file; NaN for its end", "s"),
        "audio_seconds": real("utterance", "length of the utterance's audio", "s"),
        "audio_stamp": text("utterance", "hash of the file's content"),
        "audio_rate": count("utterance", "sample rate of the file", "Hz"),
        "utterance_text": text("utterance", "what is said; empty if unknown"),
        "several_speak": flag("utterance", "whether other channels of the file hold other speech"),
        "share_at_peak": real("utterance", "share of the samples that are at the peak"),
        "spectrum": real("utterance spectrum_measure", "measure of the spectrum, for the flags"),
        "spectrum_measure": text("spectrum_measure", "name of that measure"),
        "fingerprint": text("utterance", "hash of the decoded samples"),
        "content_key": text("utterance", "hash of all that decides the utterance's frames"),
        "rejected_path": text("rejected", "audio file left out"),
        "rejected_reason": text("rejected", "why it was left out"),
    },
    "speakers": SPEAKER,
    "columns": TAKE,
    "labels": {
        "phone": short("frame", "position in phone_name; -1 for silence or no label"),
        "phone_onset": flag("frame", "whether a phone starts at the frame"),
        "phone_name": text("phone_id", "name of the phone"),
        "phone_source": text("utterance", "origin of the phones: given, aligned, carried or none"),
        "group_source": text("utterance", "origin of the breath groups: given, aligned, carried or none"),
        "group_speaker": text("breath_group", "speaker of the breath group"),
        "group_name": text("breath_group", "name of the breath group, as PROMPT/GROUP"),
        "group_utterance": index("breath_group", "utterance that holds the breath group"),
        "group_start": index("breath_group", "first frame of the breath group", "frames"),
        "group_count": index("breath_group", "length of the breath group", "frames"),
        "label_frames": index("utterance", "length of the utterance", "frames"),
        "source_key": text("utterance", "hash of the utterance's audio, text and label files"),
        "content_key": text("utterance", "the same, with those of the takes that labels are carried from"),
        "problem_utterance": index("problem", "utterance whose labels could not be read or aligned"),
        "problem_path": text("problem", "its audio file"),
        "problem_reason": text("problem", "what went wrong"),
    },
}
