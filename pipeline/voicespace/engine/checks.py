"""Names that a user gives, matched against those that there are."""

import difflib
from collections.abc import Collection, Iterable, Sequence

from voicestore.errors import InputError, some
from voicestore.ids import Ids


def several(value: object) -> list[str]:
    """None, one name or many, as a list of distinct names."""
    return [] if value is None else list(dict.fromkeys(map(str, _listed(value))))


def known(option: str, names: Iterable[str], choices: Sequence[str]) -> list[str]:
    """The choices that the names mean, whatever their case. Any other name is an error."""
    find = Ids(choices)
    found = []
    for name in names:
        if (choice := find(name)) is None:
            raise InputError(f"{option}: {name} is unknown.{suggestion(name, choices)}")
        found.append(choice)
    return found


def suggestion(name: str, choices: Collection[str]) -> str:
    """What to add to a message about an unknown name: the closest choice, and the first few."""
    close = difflib.get_close_matches(name, choices, 1) or difflib.get_close_matches(name.lower(), choices, 1)
    return (f" Did you mean {close[0]}?" if close else "") + f" There are: {some(choices, 20) or 'none'}."


def _listed(value: object) -> list[object]:
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
