"""What `similar` returns, which is not stored, and the vectors that it keeps for the next question."""

from voicestore.store.schema.variable import SPEAKER, index, real, single, text

POSITION = 31
MADE_BY = {"voiceprints": "similar"}

KINDS = {
    "similar": {
        "distance": real("speaker", "cosine distance from the voice that was asked about; nearest first"),
        "own_as_far": real("speaker", "share of people whose own takes are at least as far apart"),
        "strangers_as_near": real("speaker", "share of pairs of different people who are at least as near"),
        "pitch_difference": real("speaker", "the speaker's pitch above that of the voice", "semitones"),
        "rate_difference": real(
            "speaker", "the speaker's rate above that of the voice", "syllables a second"
        ),
        "own_distance": real("", "median distance between one person's takes; NaN if it cannot be measured"),
        "stranger_distance": real("", "the same between different people's"),
        "voice": text("", "the speaker or file that was asked about"),
        **SPEAKER,
    },
    "voiceprints": {
        "vector": single("speaker dimension", "mean direction of the speaker's takes"),
        "speech": index("speaker", "speech in those takes", "frames"),
        "centre": real("dimension", "what is subtracted from a take's vector"),
        "whitening": real("spectral whitened", "what its spectral part is then multiplied by"),
        "sample_vector": single("sample dimension", "direction of a take of a sample of the speakers"),
        "sample_speaker": index("sample", "position of its speaker"),
        "sample_speech": index("sample", "its speech", "frames"),
        **SPEAKER,
    },
}
