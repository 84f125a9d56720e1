"""Metrics of how people speak and were recorded, from measures of their takes.

A test panel must mirror these as well as the voices, so they count for `mirror` and `split`. They do not
count for `cover`, where an odd room would pass for a rare voice. A new one is an entry of `MANNER`.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from voicespace.acoustics.arrays import Arrays, Floats

# In standard deviations. Without this limit, one broken recording would outweigh everyone else.
_FARTHEST = 4.0


class Manner(NamedTuple):
    """The Euclidean distance between speakers' standardised measures.

    Attributes:
        kind: The result that adds the measures to the table of takes.
        made_by: What a user runs to get that result.
        least_spread: For each measure, a difference too small to matter. One that hardly varies, as the level
            of a normalised corpus does, is divided by this, so that its noise is not blown up.
        share: Its weight beside all the metrics of voices together, if they are equally reliable.
        octaves: The measures that are compared by their ratio, with `least_spread` in octaves.
        option: The option of `distances` that asks for it, if one does.
    """

    kind: str
    made_by: str
    least_spread: Mapping[str, float]
    share: float
    octaves: tuple[str, ...] = ()
    option: str = ""

    def background(self, speakers: pd.DataFrame) -> Arrays:
        """The `mean` and `spread` of each measure, from a row of measures for each speaker."""
        values = self._values(speakers)
        spread = np.fmax(values.std(ddof=0).to_numpy(), list(self.least_spread.values()))
        return {"mean": values.mean().to_numpy(), "spread": spread}

    def vectors(self, speakers: pd.DataFrame, background: Arrays) -> Floats:
        """Each speaker's standard scores. A missing value is taken to be the mean."""
        scores = (self._values(speakers).to_numpy() - background["mean"]) / background["spread"]
        return np.ascontiguousarray(np.nan_to_num(scores.clip(-_FARTHEST, _FARTHEST)), np.float32)

    def _values(self, speakers: pd.DataFrame) -> pd.DataFrame:
        values = speakers[list(self.least_spread)].astype(float)
        values = values.assign(**{name: np.log2(values[name]) for name in self.octaves})
        return values.where(np.isfinite(values))


# The least spreads are not fitted: each is about the error of its measure.
MANNER = {
    "traits": Manner(
        "measures",
        "`voicespace ingest`",
        {"pitch": 0.04, "pitch_range": 0.5, "rate": 0.15, "pause_share": 0.02, "level": 1.0, "snr": 2.0},
        share=1.0,
        octaves=("pitch",),
    ),
    # It weighs as much as the voices and traits together. That share is not fitted either.
    "uncertainty": Manner(
        "uncertainty", "`distances --recogniser NAME`", {"uncertainty": 0.02}, share=2.0, option="recogniser"
    ),
}
