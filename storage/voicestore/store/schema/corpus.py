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
        "audio_path": text("utterance", "audio file"),
        "audio_channel": count("utterance", "channel of the file, from 0"),
        "audio_start": real("utterance", "start within the file", "s"),
        "audio_end": real("utterance", "end within the file; NaN for its end", "s"),
        "audio_stamp": text("utterance", "size and time of change of the file"),
        "rejected_path": text("rejected", "audio file left out"),
        "rejected_reason": text("rejected", "why it was left out"),
    },
    "speakers": SPEAKER,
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
        "problem_path": text("problem", "audio file whose labels could not be read or aligned"),
        "problem_reason": text("problem", "what went wrong"),
    },
}
