"""Keep Python's cycle collector from going over a whole corpus again and again.

By default it runs after every 700 new objects. Stages make a few for each utterance, and hardly any cycles.
"""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_OBJECTS_BETWEEN_RUNS = 100_000


@contextmanager
def seldom_collecting() -> Iterator[None]:
    before = gc.get_threshold()
    gc.set_threshold(max(before[0], _OBJECTS_BETWEEN_RUNS) if before[0] else 0)
    try:
        yield
    finally:
        gc.set_threshold(*before)
