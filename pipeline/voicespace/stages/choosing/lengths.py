"""A list's size given as a length of audio, as in `-n 10h`."""

from dataclasses import replace

import numpy as np

from voicespace.acoustics.arrays import Floats
from voicespace.selection.constraints import Budget
from voicespace.stages.choosing.panel_rules import LENGTH_TOLERANCE
from voicespace.stages.choosing.panel_sizes import seconds_in
from voicespace.stages.choosing.rules import Rules
from voicestore.errors import InputError

# The tolerance doubles until whole speakers can meet it.
_TOLERANCES = LENGTH_TOLERANCE * 2.0 ** np.arange(6)
# The sizes that are tried, by how far they are from the natural one.
_STEPS = (0, *(sign * round(1.5**k) for k in (0, *range(2, 29)) for sign in (1, -1)))


def of_length(rules: Rules, length: str, seconds: Floats) -> tuple[Rules, int]:
    """The rules for a list whose speakers' `seconds` add up to a length, and the size of that list.

    It is the size at which speakers of the mean length would fill it, or the nearest that the rules allow.
    So a list is not made of those who said least, or most.
    """
    asked, open_to = seconds_in(length) or 0.0, rules.at(len(seconds)).allowed
    if seconds[open_to].sum() < asked * (1 - LENGTH_TOLERANCE):
        raise InputError(
            f"-n is {length}, and those who may be chosen have {seconds[open_to].sum() / 60:,.1f} minutes of "
            "audio in all. Ask for less."
        )
    staying = open_to & (rules.required if rules.kept is None else rules.required | rules.kept)
    usual = rules.at(1).allowed & ~staying
    # What each further place adds: first those who stay, and last those with too little data.
    adds = [np.full(each.sum(), seconds[each].sum() / max(each.sum(), 1)) for each in (staying, usual)]
    expected = np.concatenate([*adds, -np.sort(-seconds[open_to & ~staying & ~usual])]).cumsum()
    natural = int(np.abs(expected - asked).argmin()) + 1
    if rules.kept is not None and abs(seconds[staying].sum() / asked - 1) <= LENGTH_TOLERANCE:
        natural = int(staying.sum())
    sizes = [natural + step for step in _STEPS if 1 <= natural + step <= len(expected)]
    kept_counts = [0] if rules.kept is None else [int((rules.kept & open_to).sum()), 0]
    for tolerance in _TOLERANCES:
        timed = replace(rules, budget=Budget(seconds, asked * (1 + tolerance), asked * (1 - tolerance)))
        for least_kept in kept_counts:
            for n in sizes:
                if replace(timed, least_kept=least_kept).at(n).can_be_met:
                    return timed, n
    rules.check(natural)
    raise InputError(
        f"-n is {length}, and no list of whole speakers that meets the rules comes near to that."
    )
