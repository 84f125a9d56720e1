"""A corpus on disk, in any layout, as one table of takes."""

from voicestore.inputs.corpus.layouts import LAYOUTS
from voicestore.inputs.corpus.reading import read_corpora
from voicestore.inputs.corpus.utterances import TAKE_COLUMNS, Listing, take_frame

__all__ = ["LAYOUTS", "TAKE_COLUMNS", "Listing", "read_corpora", "take_frame"]
