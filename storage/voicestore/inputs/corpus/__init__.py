"""Read a corpus in any layout as one table of takes."""

from voicestore.inputs.corpus.listing import TAKE_COLUMNS, Listing, take_frame
from voicestore.inputs.corpus.reading import LAYOUTS, read_corpora

__all__ = ["LAYOUTS", "TAKE_COLUMNS", "Listing", "read_corpora", "take_frame"]
