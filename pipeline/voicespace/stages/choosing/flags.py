"""The words of the flags that take more than a plain value."""

import os
import re
from collections.abc import Mapping
from typing import Any

from voicespace.engine.checks import several
from voicestore.errors import InputError


def match(entries: list[str]) -> dict[str, list[float]]:
    """A column that is named twice gets the band edges of both."""
    bands: dict[str, list[float]] = {}
    for column, edges in map(_bands, entries):
        bands.setdefault(column, []).extend(edges)
    return bands


def _bands(entry: str) -> tuple[str, list[float]]:
    column, _, edges = entry.partition("=")
    try:
        return column, [float(edge) for edge in edges.split(",") if edge]
    except ValueError:
        raise InputError(f"--match {entry}: give a column, or its band edges as in Age=30,45,60.") from None


def quotas(entries: list[str]) -> dict[str, dict[str, tuple[int, int | None]]]:
    """Two quotas for one value both hold."""
    quotas: dict[str, dict[str, tuple[int, int | None]]] = {}
    for entry in entries:
        if not (found := re.fullmatch(r"([^=]+)=(.+):(?=-?\d)(\d*)(-?)(\d*)", entry)):
            raise InputError(
                f"--quota {entry}: write it as in Sex=Female:90-110, Sex=Female:90- or Sex=Female:100."
            )
        column, value, least, dash, most = found.groups()
        low, high = quotas.setdefault(column, {}).get(value, (0, None))
        highs = [int(each) for each in (high, most if dash else least) if each not in (None, "")]
        low, high = max(low, int(least or 0)), min(highs, default=None)
        if high is not None and low > high:
            raise InputError(f"--quota {column}={value}: no list has at least {low} and at most {high}.")
        quotas[column][value] = low, high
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


def pairs(entries: list[str]) -> dict[str, str]:
    """The panels of a split, as in `train=67`."""
    named = {}
    for entry in entries:
        name, _, size = entry.rpartition("=")
        if not name or name in named:
            raise InputError(
                f"{entry}: give each panel once, with its size, as in train=80% dev=10% test=10%."
            )
        named[name] = size
    return named


def pins(entries: list[str]) -> dict[str, list[str]]:
    pinned: dict[str, list[str]] = {}
    for entry in entries:
        panel, _, speakers = entry.partition("=")
        if not speakers:
            raise InputError(f"--pin {entry}: write it as in test=1001,1002 or test=ids.txt.")
        pinned.setdefault(panel, []).append(speakers)
    return pinned


def conditions(value: Any) -> list[str]:
    """COLUMN=VALUE, several of them, or a dict of each column's value or values."""
    if isinstance(value, Mapping):
        return [f"{column}={each}" for column, values in value.items() for each in several(values)]
    if odd := [entry for entry in several(value) if not all(entry.partition("="))]:
        raise ValueError(f"Write {odd[0]} as COLUMN=VALUE, such as corpus=vctk or Age=60.")
    return several(value)


def plain_name(name: str) -> str:
    """A name for a result or a panel, which may become a folder's."""
    if not re.fullmatch(r"\w[\w .+-]{0,59}", name) or name[-1] in " .":
        raise ValueError("A name has up to 60 letters, digits, spaces and - + . _, and starts with no sign")
    return name
