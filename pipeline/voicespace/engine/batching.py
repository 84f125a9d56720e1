"""Cut work into tasks. The cuts never depend on the number of workers, so neither do the results."""

from typing import Any, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

Items = TypeVar("Items", list[Any], pd.DataFrame, np.ndarray)

_FEWEST_BATCHES = 16


def batches(
    items: Items,
    size: float,
    *,
    least: float | None = None,
    work: ArrayLike = 1,
    together: ArrayLike | None = None,
) -> list[Items]:
    """Cut items into batches that each hold about `size` of work. The items of a batch keep their order.

    Args:
        least: The size may fall to this, so that a small job is still shared among the workers.
        work: The work of each item. By default `size` counts items.
        together: Items with the same value stay in one batch, such as the takes of one file.
    """
    amounts = np.broadcast_to(work, len(items))
    if least is not None:
        size = np.clip(amounts.sum() // _FEWEST_BATCHES, least, size)
    number = pd.Series((np.cumsum(amounts) - amounts) // size)
    if together is not None:
        number = number.groupby(pd.Series(together).reset_index(drop=True)).transform("min")
    rows = number.groupby(number).indices.values()
    if isinstance(items, list):
        return [[items[row] for row in own] for own in rows]
    return [items.take(np.asarray(own), axis=0) for own in rows]
