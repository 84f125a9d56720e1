"""Choose the sentences that cover a language's sounds: the fewest for all, or the most within a length.

A unit is a phone, diphone or triphone. `holds` counts the units in each sentence, with shape
(sentences, units), and `need` says how often each unit is needed.

The lower bound is Lagrangian. Each unit has a multiplier, and a sentence's net cost is its cost less the
multipliers of its units. At any multipliers, need @ multipliers plus all negative net costs bounds the cost
of a cover. The multipliers are optimised on a core of promising sentences, and the search for a cover uses
such a core too.

The searches' settings were chosen on Common Voice's English and Russian sentences, and on six of the
OR-Library's instances. Work is counted in matrix entries read, about 5e8 a second.
"""

from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.sparse import csr_array, vstack

from voicespace.acoustics.arrays import Floats, Integers, Mask, kernel
from voicespace.selection.volume import ROUNDING, Point, ascend

# Pricing, which optimises the multipliers. Ten times as many steps raise the bound by 0.01%.
PRICING_ROUNDS = 25
PRICING_STEPS = 400
FIRST_STEP = 0.1
# A core has this many sentences for each unit beyond its need.
PRICING_DEPTH = 4
# Pricing ends when a core would raise the bound by less than this fraction.
SETTLED = 2e-5

# For each round of swaps: the depth of its core, and the initial weight of a unit with the mean multiplier.
# Texts gain most from shallow cores and weights that stay near the multipliers. Random instances gain most
# from the opposite.
SWAP_ROUNDS = ((1, 300), (2, 1000), (4, 300), (10, 30), (30, 10))
# The initial weight of a unit whose multiplier is 0, as a fraction of that weight.
LEAST_WEIGHT = 0.3
# The work of a round: at most, and for each entry of a small core.
SWAP_WORK = 5e8
SWAP_WORK_AN_ENTRY = 3e4

# Each round of annealing accepts a loss of this many units about one time in three.
HEATS = (1.6, 1.4, 1.2, 1.0, 0.8, 0.6, 0.4, 0.2)
ANNEALING_CORE = 3000
ANNEALING_WORK = 1e8
ANNEALING_WORK_AN_ENTRY = 2e3
# In choosing the annealing core, the weight of a unit whose need is met with none to spare.
BARELY = 0.3
# If annealing meets this fraction of the needs, a full cover is tried.
NEARLY_FULL = 0.97
# In a script of a given size, the penalty in units for each phone of rare-word charges, and for each phone
# too many or too few.
UNITS_A_CHARGE = 0.02
UNITS_AN_EXCESS = 0.22
# A cover is balanced at this total variation from the pool's phones.
BALANCED = 0.02

# What can be read aloud. These were chosen by reading the English and French scripts that they give.
FEWEST_WORDS = 5
MOST_WORDS = 15
# A unit is trusted if `FEWEST_HOLDERS` sentences contain it. A small pool needs only one more for every
# `SENTENCES_A_HOLDER` sentences.
FEWEST_HOLDERS = 5
SENTENCES_A_HOLDER = 2000
# A word that at most `RARE_USES` sentences use costs as much as `CHARGE` phones.
RARE_USES = 2
CHARGE = 20
# A fault that this fraction of the sentences have is the pool's style, and is ignored.
STYLE = 2 / 3
# An alphabet is the pool's own if it has this share of the letters.
USUAL_WRITING = 0.05
# A sentence is foreign if another language is likelier by this many nats. Under 0.2% of the English, French
# and Russian sentences are, and over 90% of them when taken for Catalan, Ukrainian or Bulgarian.
FOREIGN = 15


# How many phones in a row make each unit.
UNITS = {"phone": 1, "diphone": 2, "triphone": 3}

# Units are counted in blocks of this many sentences, which bounds the memory.
_SENTENCES_AT_ONCE = 20_000

# One sentence is assumed to improve the balance by no more than this many units.
_MOST_BALANCE = 2.0


class Sparse(NamedTuple):
    """A matrix of counts by rows, for kernels. Row r has the entries from `start[r]` to `start[r + 1]`."""

    start: Integers
    column: Integers
    times: Integers

    @classmethod
    def of(cls, matrix: csr_array) -> "Sparse":
        """Convert a SciPy sparse matrix of counts."""
        rows = matrix.tocsr()
        # Numba checks a signed index for counting from the end, which doubles the time of these loops.
        start, column = (
            each.astype(np.int32, copy=False).view(np.uint32) for each in (rows.indptr, rows.indices)
        )
        return cls(start, column, rows.data.astype(np.int32, copy=False))


def count_units(phones: Sequence[str], size: int) -> tuple[list[str], csr_array]:
    """Return the sorted names of all runs of `size` phones, and their counts, of shape (sentences, runs).

    Each string holds one sentence's phones, separated by spaces. A run may cross words, but not sentences.
    """
    columns: dict[str, int] = {}
    blocks = []
    for start in range(0, len(phones), _SENTENCES_AT_ONCE):
        block = phones[start : start + _SENTENCES_AT_ONCE]
        split = pc.split_pattern(pa.array([each or None for each in block], pa.string()), " ")
        sentence = pc.list_parent_indices(split).to_numpy().astype(np.int32)
        first = np.flatnonzero(sentence[: max(0, len(sentence) - size + 1)] == sentence[size - 1 :])
        runs = pc.binary_join_element_wise(*(split.flatten().take(first + k) for k in range(size)), " ")
        runs = runs.dictionary_encode()
        column = np.array(
            [columns.setdefault(run, len(columns)) for run in runs.dictionary.to_pylist()], np.int32
        )
        entries = np.ones(len(first), np.int32), (sentence[first], column[runs.indices.to_numpy()])
        blocks.append(csr_array(entries, shape=(len(block), len(columns))))
    for each in blocks:
        each.resize(each.shape[0], len(columns))
    names = sorted(columns, key=str.split)
    counts = vstack(blocks, "csr")[:, [columns[name] for name in names]]
    counts.sort_indices()
    return names, counts


def remaining_needs(holds: csr_array, need: Integers) -> tuple[csr_array, Integers]:
    """Return `holds` and `need` for only the units with a positive need, with counts capped at the need."""
    holds = holds[:, need > 0]
    need = need[need > 0]
    np.minimum(holds.data, need.astype(holds.dtype)[holds.indices], out=holds.data)
    return holds, need


class ScriptState(NamedTuple):
    """A script under search, and each sentence's value to it. Kernels change it in place."""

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
        """Return the state of an empty script. `holds` and `need` must come from `remaining_needs`."""
        whole = weight.astype(np.int64)
        most = holds.max(axis=0).toarray().ravel().astype(np.int64)
        chosen = np.zeros(holds.shape[0], bool)
        return cls(
            Sparse.of(holds), Sparse.of(holds.T), whole, need.astype(np.int64), most, chosen, holds @ whole
        )


@kernel
def _flip(search: ScriptState, sentence: int) -> int:
    """Add or remove a sentence, update the other sentences' worth, and return the work done."""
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
    """Return the cheapest cover that a weighted local search finds from the cover `start`.

    The script's cost is kept below the best so far. Each step adds a sentence for a missing unit, and makes
    room by dropping the sentences that are worth least for their cost. Units that are then missing gain
    weight. The search ends after `budget` work, or when the cost reaches `bound`. It returns a mask of
    sentences. `search` must be that of an empty script, and is changed in place.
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
            position, least = 0, np.inf
            for m in range(size):
                other = members[m]
                merit = worth[other] * per_cost[other]
                if (
                    merit <= least
                    and moved[other] < step
                    and (merit < least or moved[other] < moved[members[position]])
                ):
                    position, least = m, merit
            pick = members[position]
            work += size + _flip(search, pick)
            size, total, moved[pick] = size - 1, total - cost[pick], step
            members[position] = members[size]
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
    """Each sentence's size, and its penalties, measured in covered units."""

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
    """Return the best script that simulated annealing finds from `start`, with a total size within `room`.

    A script's value is the units that it covers, less its penalties. Each step drops up to three sentences
    and refills the room greedily. A loss is accepted with probability exp(-loss / heat). `excess` is the
    phone imbalance of the sentences that are in the script in any case, and `budget` limits the work.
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
    """Add or remove a sentence, and return the gain. Update `excess`, and the room and work in `tally`."""
    sign = -1 if search.chosen[sentence] else 1
    excess += sign * terms.excess[sentence]
    tally[0] -= sign * terms.size[sentence]
    tally[1] += _flip(search, sentence)
    return float(sign * (search.worth[sentence] - terms.charge[sentence]))


@kernel
def _best_addition(search: ScriptState, terms: Terms, room: int, excess: Floats, barred: int) -> int:
    """Return the sentence that gains most for its size, among those that fit and add a unit, or -1.

    Sentences that are already chosen, and the sentence `barred`, are skipped. The gain includes the charge
    and the change in balance, and may be negative.
    """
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


class SetCover(NamedTuple):
    """A mask of the chosen sentences, and a lower bound on the cost of any cover."""

    chosen: Mask
    bound: float


def shortest_cover(holds: csr_array, need: Integers, cost: Floats, rng: np.random.Generator) -> SetCover:
    """Return the cheapest set of sentences found that meets each unit's need, with a lower bound.

    A need is capped at what all the sentences together contain.

    Args:
        holds: How often each sentence contains each unit, of shape (sentences, units).
        cost: Each sentence's cost, above zero.
    """
    holds, need = remaining_needs(holds, np.minimum(need, holds.sum(axis=0)))
    # A sentence is forced if the others together fall short of some need.
    spare = (holds.sum(axis=0) - need).astype(holds.dtype)
    forcing = np.flatnonzero(holds.data > spare[holds.indices])
    chosen = np.zeros(len(cost), bool)
    chosen[holds.indptr.searchsorted(forcing, "right") - 1] = True
    bound = cost[chosen].sum()
    holds, need = remaining_needs(holds, need - holds[chosen].sum(axis=0))
    if len(need):
        useful = ~chosen & (np.diff(holds.indptr) > 0)
        holds = holds[useful]
        cover = _search(holds, need, cost[useful], rng)
        chosen[useful] = cover.chosen
        bound += cover.bound
    return SetCover(chosen, float(min(bound, cost[chosen].sum())))


def _search(holds: csr_array, need: Integers, cost: Floats, rng: np.random.Generator) -> SetCover:
    """Return a cheap cover and its Lagrangian bound. A greedy cover is improved by rounds of swaps."""
    point, share = _optimise_multipliers(holds, need, cost)
    # If all costs are integers, so is the cost of the cheapest cover.
    grain = float((cost == cost.round()).all())
    bound = np.ceil(point.bound) if grain else point.bound
    order = np.lexsort([point.net_cost, -share.round(2)])
    rows = Sparse.of(holds)
    chosen = _greedy_cover(holds, need, order)
    for depth, scale in SWAP_ROUNDS:
        if (gap := cost[chosen].sum() - grain - point.bound) < 0:
            break
        # A sentence whose net cost is over the gap is in no cheaper cover.
        core = chosen | (_core(rows, need + depth, order) & (point.net_cost <= gap))
        weight = np.ceil(scale * (point.multipliers / point.multipliers.mean() + LEAST_WEIGHT))
        work = min(SWAP_WORK, SWAP_WORK_AN_ENTRY * holds[core].nnz)
        search = ScriptState.of(holds[core], need, weight)
        chosen[core] = swap(search, chosen[core], cost[core], bound, work, rng)
    return SetCover(chosen, bound)


class _Relaxation:
    """The Lagrangian relaxation of the set cover problem, for `ascend`."""

    def __init__(self, holds: csr_array, need: Integers, cost: Floats, multipliers: Floats) -> None:
        self.holds = Sparse.of(holds)
        self.need = need.astype(np.float64)
        self.cost = cost
        self.best = self.at(multipliers)
        self.share: Floats = np.zeros(len(cost))

    def at(self, multipliers: Floats) -> Point:
        """Solve the relaxation at these multipliers, by taking every sentence of negative net cost."""
        net_cost, shortfall = _net_costs(self.holds, self.need, self.cost, multipliers)
        members = np.flatnonzero(net_cost < 0)
        worth = float(self.need @ multipliers)
        gain = -float(net_cost[members].sum())
        return Point(multipliers, worth - gain - ROUNDING * (worth + gain), net_cost, members, shortfall)

    def take_step(self, usage: Floats, length: float) -> Floats:
        """Return the best multipliers after a subgradient step, or an empty array if they cannot move."""
        multipliers = self.best.multipliers
        direction = np.where((multipliers > 0) | (usage > 0), usage, 0)
        norm = direction @ direction
        return np.maximum(multipliers + length / norm * direction, 0) if norm else multipliers[:0]


def _optimise_multipliers(holds: csr_array, need: Integers, cost: Floats) -> tuple[Point, Floats]:
    """Return the relaxation at the best multipliers found, and an estimate of the LP's solution.

    The estimate gives each sentence a value from 0 to 1.
    """
    by_unit = Sparse.of(holds.T)
    multipliers = np.minimum.reduceat((cost / holds.sum(axis=1))[by_unit.column], by_unit.start[:-1])
    whole = _Relaxation(holds, need, cost, multipliers)
    latest = whole.best
    core = np.zeros(len(cost), bool)
    for _ in range(PRICING_ROUNDS):
        order = latest.net_cost.argsort(kind="stable")
        core = _core(whole.holds, need + PRICING_DEPTH, order) | core & (latest.net_cost < cost / 10)
        part = _Relaxation(holds[core], need, cost[core], latest.multipliers)
        target = cost[_greedy_cover(holds, need, order)].sum()
        for _ in islice(ascend(part, target.item, FIRST_STEP), PRICING_STEPS):
            pass
        # Only the whole pool's value is a bound.
        latest = whole.at(part.best.multipliers)
        before = whole.best.bound
        if latest.bound > before:
            whole.best = latest
            whole.share[:] = 0
            whole.share[core] = part.share
        if part.best.bound - before < SETTLED * before:
            break
    return whole.best, whole.share


@kernel
def _net_costs(holds: Sparse, need: Floats, cost: Floats, multipliers: Floats) -> tuple[Floats, Floats]:
    """Return each sentence's net cost, and how far the sentences of negative net cost miss each need."""
    net_cost, shortfall = np.empty(len(cost)), need.copy()
    for sentence in range(len(cost)):
        net, entries = cost[sentence], range(holds.start[sentence], holds.start[sentence + 1])
        for k in entries:
            net -= holds.times[k] * multipliers[holds.column[k]]
        net_cost[sentence] = net
        if net < 0:
            for k in entries:
                shortfall[holds.column[k]] -= holds.times[k]
    return net_cost, shortfall


@kernel
def _core(holds: Sparse, depth: Integers, order: Integers) -> Mask:
    """Return a mask of the first sentences in `order` that contain each unit u, until `depth[u]` times."""
    taken, left = np.zeros(len(order), np.bool_), depth.copy()
    for sentence in order:
        for k in range(holds.start[sentence], holds.start[sentence + 1]):
            taken[sentence] |= left[holds.column[k]] > 0
            left[holds.column[k]] -= holds.times[k]
    return taken


def _greedy_cover(holds: csr_array, need: Integers, order: Integers) -> Mask:
    """Return a cover: take each sentence in `order` that adds to it, then drop the redundant ones.

    The cover is a mask of sentences. They are dropped in reverse order.
    """
    taken = _core(Sparse.of(holds), need, order)
    spare = holds[taken].sum(axis=0) - need
    for sentence in order[taken[order]][::-1]:
        entries = slice(holds.indptr[sentence], holds.indptr[sentence + 1])
        if (spare[holds.indices[entries]] >= holds.data[entries]).all():
            taken[sentence] = False
            spare[holds.indices[entries]] -= holds.data[entries]
    return taken


def fullest_script(
    holds: csr_array,
    need: Integers,
    terms: Terms,
    cost: Floats,
    room: int,
    kept: Mask,
    rng: np.random.Generator,
) -> Mask:
    """Return the `kept` sentences plus the sentences that cover most units, within a total size of `room`.

    Sentences are added until no other fits. Once every need is met, all needs are raised, so that the rest of
    the room is not wasted. The result is a mask. The kept sentences count toward `room`, and the penalties in
    `terms` count against a sentence. `cost` is used only if annealing nearly meets every need, to try a full
    cover.
    """
    chosen = kept.copy()
    while True:
        left = room - terms.size[chosen].sum()
        if not (fits := ~chosen & (terms.size <= left) & (np.diff(holds.indptr) > 0)).any():
            return chosen
        rest, lacking = remaining_needs(holds[fits], need - holds[chosen].sum(axis=0))
        if rest.nnz:
            excess = terms.excess[chosen].sum(axis=0)
            own = Terms(*(term[fits] for term in terms))
            added = _anneal_in_rounds(rest, lacking, own, left, excess, rng)
            met, possible = (np.minimum(lacking, each.sum(axis=0)).sum() for each in (rest[added], rest))
            # A full cover may fit where annealing falls just short of one.
            if NEARLY_FULL * possible <= met < possible and not len(excess):
                cover = shortest_cover(rest, lacking, cost[fits], rng).chosen
                added = cover if own.size[cover].sum() <= left else added
            chosen[fits] = added
        need = need + 1 + need // 4


def _anneal_in_rounds(
    holds: csr_array, need: Integers, terms: Terms, room: int, excess: Floats, rng: np.random.Generator
) -> Mask:
    """Return a script within `room`, built greedily and then annealed at falling temperatures.

    Each round considers the chosen sentences, and those that would add most at its start. The rounds end
    early once every need that can be met is met. `room` limits the sum of the sentences' `terms.size`.
    """
    ones = np.ones(len(need))
    chosen = anneal(
        ScriptState.of(holds, need, ones), np.zeros(holds.shape[0], bool), terms, room, excess, 0.0, 0.0, rng
    )
    for heat in HEATS:
        lacking = np.minimum(need, holds.sum(axis=0)) - holds[chosen].sum(axis=0)
        if (lacking <= 0).all():
            break
        # A unit that the script only just holds may be lacking after the next move.
        merit = (holds @ np.select([lacking > 0, lacking == 0], [1, BARELY]) - terms.charge) / terms.size
        core = chosen.copy()
        core[(-merit).argsort(kind="stable")[: ANNEALING_CORE + 3 * chosen.sum()]] = True
        search = ScriptState.of(holds[core], need, ones)
        own = Terms._make(term[core] for term in terms)
        work = min(ANNEALING_WORK, ANNEALING_WORK_AN_ENTRY * holds[core].nnz)
        chosen[core] = anneal(search, chosen[core], own, room, excess, heat, work, rng)
    return chosen


def excess_of(phones: csr_array, proportions: Floats) -> Floats:
    """Return each sentence's phone counts less those expected from `proportions`: (sentences, phones)."""
    return np.asarray(phones.toarray() - np.outer(phones.sum(axis=1), proportions), np.float32)


def balance_script(chosen: Mask, excess: Floats, length: Integers, cost: Floats) -> Mask:
    """Return the script with sentences added until its phone proportions are close to the pool's.

    It also stops if no sentence brings them closer. `excess` comes from `excess_of`. Close means a total
    variation of at most `BALANCED`. Each step adds the sentence that helps most for its `cost`. `length` is
    in phones, and `chosen` is not changed.
    """
    chosen = chosen.copy()
    own = np.square(excess).sum(axis=1)
    while np.abs(total := excess[chosen].sum(axis=0)).sum() > 2 * BALANCED * length[chosen].sum():
        # The change in the squared excess, for its cost.
        change = np.where(chosen, 0, (2 * (excess @ total) + own) / cost)
        if change.min() >= 0:
            break
        chosen[change.argmin()] = True
    return chosen
