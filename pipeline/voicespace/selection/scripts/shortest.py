"""The cheapest sentences that hold each unit as often as it is needed: a weighted set multi-cover.

Each unit is given a price, and a sentence's net cost is its cost less the prices of its units. At any
prices, the needs' worth plus all the negative net costs is a lower bound on the cost of a cover. The prices
are raised on a core of promising sentences, and the search for a cover keeps to such a core too.
"""

from itertools import islice
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from voicespace.acoustics.arrays import Floats, Integers, Mask, kernel
from voicespace.selection.scripts import tuning
from voicespace.selection.scripts.exchanges import ScriptState, swap
from voicespace.selection.scripts.units import Sparse, toward
from voicespace.selection.volume import ROUNDING, Point, ascend


class SetCover(NamedTuple):
    chosen: Mask
    # No cover costs less.
    bound: float


def shortest_cover(holds: csr_array, need: Integers, cost: Floats, rng: np.random.Generator) -> SetCover:
    """Cover each unit's need, or take all that the sentences hold of it.

    Args:
        holds: How often each sentence holds each unit, (sentences, units).
        cost: Each sentence's, above zero.
    """
    holds, need = toward(holds, np.minimum(need, holds.sum(axis=0)))
    # A sentence is forced if the others together fall short of some need.
    spare = holds.sum(axis=0) - need
    chosen = np.zeros(len(cost), bool)
    chosen[holds.tocoo().row[holds.data > spare[holds.indices]]] = True
    bound, rest = cost[chosen].sum(), np.flatnonzero(~chosen)
    holds, need = toward(holds[rest], need - holds[chosen].sum(axis=0))
    if len(need):
        useful = np.diff(holds.indptr) > 0
        cover = _search(holds[useful], need, cost[rest[useful]], rng)
        chosen[rest[useful][cover.chosen]] = True
        bound += cover.bound
    return SetCover(chosen, float(min(bound, cost[chosen].sum())))


def _search(holds: csr_array, need: Integers, cost: Floats, rng: np.random.Generator) -> SetCover:
    point, share = _priced(holds, need, cost)
    # Where costs are whole, so is the cheapest cover's.
    grain = float((cost == cost.round()).all())
    bound = np.ceil(point.bound) if grain else point.bound
    order, rows = np.lexsort([point.net_cost, -share.round(2)]), Sparse.of(holds)
    chosen = _rounded(holds, need, order)
    for depth, scale in tuning.SWAP_ROUNDS:
        if (gap := cost[chosen].sum() - grain - point.bound) < 0:
            break
        # A sentence whose net cost is over the gap is in no cheaper cover.
        core = chosen | (_core(rows, need + depth, order) & (point.net_cost <= gap))
        weight = np.ceil(scale * (point.multipliers / point.multipliers.mean() + tuning.LEAST_WEIGHT))
        work = min(tuning.SWAP_WORK, tuning.SWAP_WORK_AN_ENTRY * holds[core].nnz)
        search = ScriptState.of(holds[core], need, weight)
        chosen[core] = swap(search, chosen[core], cost[core], bound, work, rng)
    return SetCover(chosen, bound)


class _Prices:
    """The relaxed problem, for `ascend`."""

    def __init__(self, holds: csr_array, need: Integers, cost: Floats, prices: Floats) -> None:
        self.holds, self.need, self.cost = Sparse.of(holds), need.astype(np.float64), cost
        self.best = self.at(prices)
        self.share: Floats = np.zeros(len(cost))

    def at(self, multipliers: Floats) -> Point:
        net_cost, shortfall = _net_costs(self.holds, self.need, self.cost, multipliers)
        members = np.flatnonzero(net_cost < 0)
        worth, gain = float(self.need @ multipliers), -float(net_cost[members].sum())
        return Point(multipliers, worth - gain - ROUNDING * (worth + gain), net_cost, members, shortfall)

    def stepped(self, usage: Floats, length: float) -> Floats:
        prices = self.best.multipliers
        direction = np.where((prices > 0) | (usage > 0), usage, 0)
        norm = direction @ direction
        return np.maximum(prices + length / norm * direction, 0) if norm else prices[:0]


def _priced(holds: csr_array, need: Integers, cost: Floats) -> tuple[Point, Floats]:
    """The best prices found, and an estimate of each sentence's share in the linear programme's solution."""
    by_unit = Sparse.of(holds.T)
    prices = np.minimum.reduceat((cost / holds.sum(axis=1))[by_unit.column], by_unit.start[:-1])
    whole = _Prices(holds, need, cost, prices)
    latest, core = whole.best, np.zeros(len(cost), bool)
    for _ in range(tuning.PRICING_ROUNDS):
        order = latest.net_cost.argsort(kind="stable")
        core = _core(whole.holds, need + tuning.PRICING_DEPTH, order) | core & (latest.net_cost < cost / 10)
        part = _Prices(holds[core], need, cost[core], latest.multipliers)
        target = cost[_rounded(holds, need, order)].sum()
        for _ in islice(ascend(part, target.item, tuning.FIRST_STEP), tuning.PRICING_STEPS):
            pass
        # Only the whole pool's value is a bound.
        latest, before = whole.at(part.best.multipliers), whole.best.bound
        if latest.bound > before:
            whole.best, whole.share[:] = latest, 0
            whole.share[core] = part.share
        if part.best.bound - before < tuning.SETTLED * before:
            break
    return whole.best, whole.share


@kernel
def _net_costs(holds: Sparse, need: Floats, cost: Floats, prices: Floats) -> tuple[Floats, Floats]:
    """Each sentence's net cost, and how far those of negative net cost fall short of each need."""
    net_cost, shortfall = np.empty(len(cost)), need.copy()
    for sentence in range(len(cost)):
        net, entries = cost[sentence], range(holds.start[sentence], holds.start[sentence + 1])
        for k in entries:
            net -= holds.times[k] * prices[holds.column[k]]
        net_cost[sentence] = net
        if net < 0:
            for k in entries:
                shortfall[holds.column[k]] -= holds.times[k]
    return net_cost, shortfall


@kernel
def _core(holds: Sparse, depth: Integers, order: Integers) -> Mask:
    """For each unit, the first sentences in this order that hold it, until they do so `depth` times."""
    taken, left = np.zeros(len(order), np.bool_), depth.copy()
    for sentence in order:
        for k in range(holds.start[sentence], holds.start[sentence + 1]):
            taken[sentence] |= left[holds.column[k]] > 0
            left[holds.column[k]] -= holds.times[k]
    return taken


def _rounded(holds: csr_array, need: Integers, order: Integers) -> Mask:
    """A cover: each sentence in this order that adds to it, less those that later ones make redundant."""
    taken = _core(Sparse.of(holds), need, order)
    spare = holds[taken].sum(axis=0) - need
    for sentence in order[taken[order]][::-1]:
        entries = slice(holds.indptr[sentence], holds.indptr[sentence + 1])
        if (spare[holds.indices[entries]] >= holds.data[entries]).all():
            taken[sentence] = False
            spare[holds.indices[entries]] -= holds.data[entries]
    return taken
