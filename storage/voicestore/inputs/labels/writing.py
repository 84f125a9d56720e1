"""Labels as the text of a TextGrid."""

from collections.abc import Mapping, Sequence

from praatio.utilities.textgrid_io import getTextgridAsStr


def textgrid_text(tiers: Mapping[str, Sequence[tuple[float, float, str]]], duration: float) -> str:
    extent = {"xmin": 0.0, "xmax": duration}
    listed = [
        {"class": "IntervalTier", "name": name, "entries": list(tier), **extent}
        for name, tier in tiers.items()
    ]
    return str(getTextgridAsStr({"tiers": listed, **extent}, "short_textgrid", includeBlankSpaces=True))
