"""What an earlier `labels` result holds for the utterances that have not changed since."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from voicespace.acoustics.arrays import Arrays
from voicestore.store.frames import Packing
from voicestore.store.results import Result, rows_in

_OWN = ("given", "aligned")


class EarlierLabels:
    """What the earlier result holds for the utterances whose keys it has. `rows` is -1 for the others."""

    def __init__(self, result: Result | None, keys: Sequence[str], variable: str = "source_key") -> None:
        self.result = result
        self.rows = rows_in(result, variable, keys)
        self._starts = Packing.of(result.read("label_frames")).starts if result else np.empty(0, np.int64)

    def start(self, utterance: int) -> int:
        return int(self._starts[self.rows[utterance]])

    def own_origin(self, tier: str) -> np.ndarray:
        origin = self.result.read(f"{tier}_source")[self.rows] if self.result else np.full(len(self.rows), "")
        return np.where(np.isin(origin, _OWN), origin, "none").astype(object)

    def groups(self, wanted: np.ndarray) -> pd.DataFrame:
        if not self.result:
            return group_table({"groups": np.empty((0, 3), np.int64), "group_names": np.empty(0, str)})
        row, start, count, name = (
            self.result.read(f"group_{x}") for x in ("utterance", "start", "count", "name")
        )
        table = pd.DataFrame({"row": row, "first": start - self._starts[row], "count": count, "name": name})
        return self._by_utterance(table, wanted)

    def problems(self) -> pd.DataFrame | None:
        if not self.result:
            return None
        table = pd.DataFrame(
            {"row": self.result.read("problem_utterance"), "reason": self.result.read("problem_reason")}
        )
        return self._by_utterance(table, self.rows >= 0)

    def _by_utterance(self, table: pd.DataFrame, wanted: np.ndarray) -> pd.DataFrame:
        now = pd.DataFrame({"utterance": np.flatnonzero(wanted), "row": self.rows[wanted]})
        return now.merge(table, on="row").drop(columns="row")


def group_table(found: Arrays) -> pd.DataFrame:
    """Breath groups: each one's `utterance`, its `first` frame within that, its `count` and its `name`."""
    table = pd.DataFrame(found["groups"], columns=["utterance", "first", "count"])
    return table.assign(name=found["group_names"].astype(object))
