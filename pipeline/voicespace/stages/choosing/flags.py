"""The words of the flags that take more than a plain value."""

import os
import re
from typing import Any

from voicestore.errors import InputError


def match(entries: list[str]) -> dict[str, list[float]]:
    return dict(map(_bands, entries))


def _bands(entry: str) -> tuple[str, list[float]]:
    column, _, edges = entry.partition("=")
    try:
        return column, [float(edge) for edge in edges.split(",") if edge]
    except ValueError:
        raise InputError(f"--match {entry}: give a column, or its band edges as in Age=30,45,60.") from None


def quotas(entries: list[str]) -> dict[str, dict[str, Any]]:
    quotas: dict[str, dict[str, Any]] = {}
    for entry in entries:
        if not (found := re.fullmatch(r"([^=]+)=(.+):(?=-?\d)(\d*)(-?)(\d*)", entry)):
            raise InputError(
                f"--quota {entry}: write it as in Sex=Female:90-110, Sex=Female:90- or Sex=Female:100."
            )
        column, value, least, dash, most = found.groups()
        quotas.setdefault(column, {})[value] = (
            (int(least or 0), int(most) if most else None) if dash else int(least)
        )
    return quotas


def by_name(entries: list[str]) -> dict[str, str]:
    named = {}
    for entry in entries:
        name, _, file = entry.partition("=")
        if not file or os.path.exists(entry):
            name, file = os.path.splitext(os.path.basename(entry.rstrip("/")))[0], entry
        if name in named:
            raise InputError(f"Two metrics would be called {name}. Name each, as NAME=FILE.")
        named[name] = file
    return named
