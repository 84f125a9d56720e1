"""The size of a panel as the user gives it: a count of speakers, a share, a length of audio, or the rest."""

import numbers
import re
from collections.abc import Mapping

import numpy as np

from voicespace.acoustics.arrays import Integers
from voicespace.selection.panels import apportion
from voicespace.stages.choosing import flags
from voicestore.errors import InputError, some
from voicestore.ids import key

REST, MOST_PANELS = "rest", 100

Sizes = Mapping[str, int | float | str]


def checked_sizes(panels: object) -> Sizes:
    """Each panel's size as a count (an int), a share (a float), a length such as `2h`, or `REST`."""
    if not isinstance(panels, Mapping):
        raise ValueError('Give each panel\'s name and size, as in {"train": 0.8, "test": 0.2}')
    sizes = {flags.plain_name(str(name)): _size(name, size) for name, size in panels.items()}
    if len(set(map(key, sizes))) < len(panels) or list(sizes.values()).count(REST) > 1:
        raise InputError(f"The panels are {some(panels)}. Name each once, and give only one the rest.")
    if len(sizes) > MOST_PANELS:
        raise InputError(f"There are {len(sizes)} panels, over the limit of {MOST_PANELS}.")
    if (total := sum(size for size in sizes.values() if isinstance(size, float))) > 1 + 1e-9:
        raise InputError(f"The panels' shares add up to {100 * total:g}%. Give at most 100%.")
    return sizes


def seconds_in(size: object) -> float | None:
    """The seconds of a length such as `2h`, `1.5 hours` or `30min`; None for anything else."""
    found = re.fullmatch(r"(\d*\.?\d+) ?(?:(h|hrs?|hours?)|m|mins?|minutes?)", str(size).strip().casefold())
    return float(found[1]) * (3600 if found[2] else 60) if found else None


def _size(name: str, size: object) -> int | float | str:
    if isinstance(size, str) and (found := re.fullmatch(r"(\d{1,9})|(\d*\.?\d+)(%?)", size.strip())):
        size = int(found[1]) if found[1] else float(found[2]) / (100 if found[3] else 1)
    if isinstance(size, numbers.Integral) and int(size) > 0:
        return int(size)
    if isinstance(size, numbers.Real) and 0 < float(size) <= 1:
        return float(size)
    if isinstance(size, str) and (size.casefold() == REST or seconds_in(size)):
        return size.strip().casefold()
    raise InputError(
        f"The panel {name} has size {size}. "
        f"Give a count, a share such as 0.1 or 10%, a length such as 2h or 30min, or {REST}."
    )


def panel_counts(sizes: Sizes, speakers: int) -> Integers:
    """How many speakers each panel asks for. Those that have the rest share what is left."""
    exact = np.array([size * speakers if isinstance(size, float) else 0.0 for size in sizes.values()])
    counts = apportion(exact, round(exact.sum())) + [s if isinstance(s, int) else 0 for s in sizes.values()]
    has_rest = np.array([size == REST for size in sizes.values()], int)
    return np.asarray(counts + apportion(has_rest, int(max(speakers - counts.sum(), 0) * has_rest.any())))


def stored_sizes(sizes: Sizes, speakers: int) -> list[tuple[str, int | float | str]]:
    """Each panel with the count that it asks for, or with its size as given where lengths decide that."""
    is_timed = any(map(seconds_in, sizes.values()))
    each = zip(sizes.items(), panel_counts(sizes, speakers).tolist(), strict=True)
    return [(name, size if is_timed and isinstance(size, str) else count) for (name, size), count in each]


def are_as_stored(sizes: Sizes, stored: Sizes, speakers: int) -> bool:
    """Whether these sizes are those that a split of so many speakers stored."""
    return sizes.keys() == stored.keys() and all(
        size in (REST, stored[name])
        if not isinstance(size, float)
        else isinstance(before := stored[name], int) and abs(size * speakers - before) < 1
        for name, size in sizes.items()
    )
