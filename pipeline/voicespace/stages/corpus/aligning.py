"""Forced alignment of English, with PocketSphinx."""

import re
import unicodedata
from typing import Any

import numpy as np

from voicespace.acoustics.arrays import Floats
from voicestore.errors import require, some
from voicestore.inputs.labels import BadLabels, Interval, Tiers
from voicestore.inputs.labels.tiers import is_marked, spoken

RATE = 16000
MAX_SECONDS = 180

_FRAME_SECONDS = 0.01
# The default beams are set for recognition, and lose the right path through accented or narrow-band speech.
# Looking ahead only serves to prune, so it is switched off.
_SEARCH = {"beam": 1e-100, "pbeam": 1e-100, "wbeam": 1e-80, "pl_window": 0, "bestpath": False}


class Aligner:
    def __init__(self) -> None:
        sphinx = require("pocketsphinx", extra="align")
        self._decoder = sphinx.Decoder(samprate=RATE, lm=None, loglevel="FATAL", **_SEARCH)

    def __call__(self, samples: Floats, text: str) -> Tiers:
        """Words and ARPAbet phones, for samples at `RATE`."""
        if len(samples) > MAX_SECONDS * RATE:
            raise BadLabels(f"too long to align: over {MAX_SECONDS} s")
        plain = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", text.lower().replace("’", "'")))
        words = re.findall(r"[^\W_]+(?:'[^\W_]+)*", plain)
        if unknown := [word for word in words if self._decoder.lookup_word(word) is None]:
            raise BadLabels(f"not in the dictionary: {some(unknown)}")
        pcm = (samples * (30000 / np.abs(samples).max())).astype(np.int16).tobytes()
        try:
            # The first pass places the words, and the second the phones within them.
            self._decoder.set_align_text(" ".join(words))
            self._decode(pcm)
            self._decoder.set_alignment()
            self._decode(pcm)
        except RuntimeError as error:
            raise BadLabels("did not align with its text") from error
        alignment = self._decoder.get_alignment()
        phones = spoken(list(map(_interval, alignment.phones())))
        said = [word for word in map(_interval, alignment.words()) if not is_marked(word.label)]
        if len(said) != len(words) or not phones:
            raise BadLabels("did not align with its text")
        return Tiers(phones, said)

    def _decode(self, pcm: bytes) -> None:
        self._decoder.start_utt()
        self._decoder.process_raw(pcm, full_utt=True)
        self._decoder.end_utt()


def _interval(entry: Any) -> Interval:
    """A word's second pronunciation is named as in `the(2)`."""
    end = entry.start + entry.duration
    return Interval(entry.start * _FRAME_SECONDS, end * _FRAME_SECONDS, entry.name.partition("(")[0])
