"""Each take's vector from a trained speaker model."""

from voicestore.store.schema.variable import Variable, single, text

POSITION = 15
MADE_BY = {"embeddings": "distances"}

KINDS: dict[str, dict[str, Variable]] = {
    "embeddings": {
        "embedding": single("utterance dimension", "the take's speaker vector, of unit length"),
        "content_key": text("utterance", "the take's key in features, by which its vector is used again"),
    },
}
