"""How unsure a speech recogniser is of each speaker."""

from voicestore.store.schema.corpus import TAKE
from voicestore.store.schema.variable import Variable, real

POSITION = 16
MADE_BY = {"uncertainty": "distances"}

KINDS: dict[str, dict[str, Variable]] = {
    "uncertainty": {
        "uncertainty": real("take", "recogniser's entropy for each letter; NaN if it was not heard", "bits"),
        **TAKE,
    },
}
