"""A corpus on disk, in any layout, as one table of utterances."""

from voicestore.inputs.corpus.reading import read_corpora
from voicestore.inputs.corpus.utterances import Corpus, Utterance

__all__ = ["Corpus", "Utterance", "read_corpora"]
