"""Local searches that take sentences in and out of a script. Each stops after a fixed amount of work."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from voicespace.acoustics.arrays import Floats, Integers, Mask, kernel
from voicespace.selection.scripts.units import Sparse

# One sentence is taken to mend the balance by no more than this many units.
_MOST_BALANCE = 2.0


class ScriptState(NamedTuple):
    """A script, and what each sentence is worth to it. Kernels change it in place."""

    units_of: Sparse
    sentences_of: Sparse
    # For each unit: what an occurrence is worth, how many are lacking (negative if some are to spare), and
    # the most that one sentence holds.
    weight: Integers
    lacking: Integers
    most: Integers
    chosen: Mask
    # The weight that a sentence would add if it is out of the script, or take away if it is in.
    worth: Integers

    @classmethod
    def of(cls, holds: csr_array, need: Integers, weight: Floats) -> "ScriptState":
        """An empty script. `holds` and `need` are as `toward` gives them."""
        whole, most = weight.astype(np.int64), holds.max(axis=0).toarray().ravel().astype(np.int64)
        chosen = np.zeros(holds.shape[0], bool)
        return cls(
            Sparse.of(holds), Sparse.of(holds.T), whole, need.astype(np.int64), most, chosen, holds @ whole
        )


@kernel
def _flip(search: ScriptState, sentence: int) -> int:
    """Take a sentence in or out, and return the work done. Its own worth stays as it is."""
    units, holders, chosen, worth = search.units_of, search.sentences_of, search.chosen, search.worth
    own, work = worth[sentence], 0
    for k in range(units.start[sentence], units.start[sentence + 1]):
        unit = units.column[k]
        before = search.lacking[unit]
        after = search.lacking[unit] = before + (units.times[k] if chosen[sentence] else -units.times[k])
        work += 1
        if max(before, after) > -search.most[unit]:
            weight = search.weight[unit]
            work += holders.start[unit + 1] - holders.start[unit]
            for h in range(holders.start[unit], holders.start[unit + 1]):
                other, count = holders.column[h], holders.times[h]
                given = count * chosen[other]
                worth[other] += weight * (
                    min(count, max(0, after + given)) - min(count, max(0, before + given))
                )
    chosen[sentence], worth[sentence] = not chosen[sentence], own
    return work


@kernel
def swap(
    search: ScriptState, start: Mask, cost: Floats, bound: float, budget: float, rng: np.random.Generator
) -> Mask:
    """The cheapest cover found from `start`, which is one.

    The script is held under the best cost so far. Each step takes in a sentence for a unit that is lacking,
    and makes room by dropping those worth least for their cost. Units that are then lacking gain weight.
    """
    units, holders, chosen, worth, lacking = (
        search.units_of,
        search.sentences_of,
        search.chosen,
        search.worth,
        search.lacking,
    )
    members, size = np.empty(len(cost), np.uint32), 0
    total, per_cost = 0.0, np.empty(len(cost))
    for sentence in range(len(cost)):
        per_cost[sentence] = 1 / cost[sentence]
        if start[sentence]:
            _flip(search, sentence)
            members[size], size, total = sentence, size + 1, total + cost[sentence]
    best, lowest, moved = start.copy(), total, np.zeros(len(cost), np.int64)
    wanting, wanted, listed = np.empty(len(lacking), np.int64), 0, np.zeros(len(lacking), np.bool_)
    work, step = 0, 10
    while work < budget and lowest > bound:
        step += 1
        if wanted:
            unit, pick, top = wanting[int(rng.random() * wanted)], -1, -1.0
            rest = 1 + int(rng.random() * 3)
            for h in range(holders.start[unit], holders.start[unit + 1]):
                other = holders.column[h]
                merit = worth[other] * per_cost[other] if step - moved[other] > rest else 0.0
                if not chosen[other] and (merit > top or (merit == top and moved[other] < moved[pick])):
                    pick, top = other, merit
            work += _flip(search, pick)
            members[size], size, total, moved[pick] = pick, size + 1, total + cost[pick], step
        while size and total > lowest * (1 - 1e-9):
            place, least = 0, np.inf
            for m in range(size):
                other = members[m]
                merit = worth[other] * per_cost[other]
                if (
                    merit <= least
                    and moved[other] < step
                    and (merit < least or moved[other] < moved[members[place]])
                ):
                    place, least = m, merit
            pick = members[place]
            work += size + _flip(search, pick)
            size, total, moved[pick] = size - 1, total - cost[pick], step
            members[place] = members[size]
            for unit in units.column[units.start[pick] : units.start[pick + 1]]:
                if lacking[unit] > 0 and not listed[unit]:
                    wanting[wanted], wanted, listed[unit] = unit, wanted + 1, True
        for w in range(wanted - 1, -1, -1):
            unit = wanting[w]
            if lacking[unit] <= 0:
                wanted, listed[unit] = wanted - 1, False
                wanting[w] = wanting[wanted]
                continue
            search.weight[unit] += 1
            work += holders.start[unit + 1] - holders.start[unit]
            for h in range(holders.start[unit], holders.start[unit + 1]):
                other, count = holders.column[h], holders.times[h]
                worth[other] += count if chosen[other] else min(count, lacking[unit])
        if not wanted:
            best, lowest = chosen.copy(), total
    return best


class Terms(NamedTuple):
    """For each sentence: the room that it takes, and what counts against it, in units."""

    size: Integers
    charge: Floats
    # How far its phones are from the pool's proportions, (sentences, phones). These add up over a script,
    # which is charged the sum of their magnitudes.
    excess: Floats


@kernel
def anneal(
    search: ScriptState,
    start: Mask,
    terms: Terms,
    room: int,
    excess: Floats,
    heat: float,
    budget: float,
    rng: np.random.Generator,
) -> Mask:
    """The most valuable script found within `room`: the units that it holds, less what counts against it.

    Each step drops up to three sentences and fills the room greedily. A loss is accepted with a chance that
    falls off as exp(-loss / heat). `excess` is that of the sentences that are in the script in any case.
    """
    chosen, excess, gained = search.chosen, excess.copy(), 0.0
    barred, tally = -1, np.array([room, 0])
    for sentence in np.flatnonzero(start):
        gained += _move(search, terms, int(sentence), excess, tally)
    best, accepted, value, highest = start.copy(), start.copy(), -np.inf, -np.inf
    while True:
        pick = _best_addition(search, terms, tally[0], excess, barred)
        tally[1] += len(start)
        if pick >= 0:
            gained += _move(search, terms, pick, excess, tally)
            continue
        proposed = gained - np.abs(excess).sum()
        if proposed - value >= heat * np.log(rng.random()):
            accepted, value = chosen.copy(), proposed
        else:
            for sentence in np.flatnonzero(chosen != accepted):
                gained += _move(search, terms, int(sentence), excess, tally)
        if value > highest:
            best, highest = chosen.copy(), value
        members = np.flatnonzero(chosen)
        if tally[1] >= budget or not len(members):
            return best
        for _ in range(1 + int(3 * rng.random())):
            # The last one drawn may not come straight back.
            barred = members[int(rng.random() * len(members))]
            if chosen[barred]:
                gained += _move(search, terms, barred, excess, tally)


@kernel
def _move(search: ScriptState, terms: Terms, sentence: int, excess: Floats, tally: Integers) -> float:
    """Take a sentence in or out, and return the gain. `tally` holds the room left and the work done."""
    sign = -1 if search.chosen[sentence] else 1
    excess += sign * terms.excess[sentence]
    tally[0] -= sign * terms.size[sentence]
    tally[1] += _flip(search, sentence)
    return float(sign * (search.worth[sentence] - terms.charge[sentence]))


@kernel
def _best_addition(search: ScriptState, terms: Terms, room: int, excess: Floats, barred: int) -> int:
    """The sentence that adds most for its size, of those that fit and add a unit; -1 if there is none."""
    pick, top, before = -1, -np.inf, np.abs(excess).sum()
    for sentence in range(len(terms.size) if room else 0):
        gain, size = search.worth[sentence] - terms.charge[sentence], terms.size[sentence]
        # Few sentences come near enough to the best for their balance to be worked out.
        if gain + _MOST_BALANCE * (before > 0) <= top * size or size > room:
            continue
        if search.chosen[sentence] or sentence == barred or not search.worth[sentence]:
            continue
        gain += before
        for phone in range(len(excess)):
            gain -= abs(excess[phone] + terms.excess[sentence, phone])
        if gain > top * size:
            pick, top = sentence, gain / size
    return pick
