"""The sentences that hold the most units in a given size, and scripts that follow the pool's phones."""

import numpy as np
from scipy.sparse import csr_array

from voicespace.acoustics.arrays import Floats, Integers, Mask
from voicespace.selection.scripts import tuning
from voicespace.selection.scripts.exchanges import ScriptState, Terms, anneal
from voicespace.selection.scripts.shortest import shortest_cover
from voicespace.selection.scripts.units import toward


def fullest_script(
    holds: csr_array,
    need: Integers,
    terms: Terms,
    cost: Floats,
    room: int,
    kept: Mask,
    rng: np.random.Generator,
) -> Mask:
    """Add sentences to the `kept` ones until the sizes of all add up to `room`, or no other fits.

    Once every need is met, all are raised, so that the rest of the room is not wasted.
    """
    chosen = kept.copy()
    while True:
        left = room - terms.size[chosen].sum()
        if not (fits := ~chosen & (terms.size <= left) & (np.diff(holds.indptr) > 0)).any():
            return chosen
        rest, lacking = toward(holds[fits], need - holds[chosen].sum(axis=0))
        if rest.nnz:
            excess, own = terms.excess[chosen].sum(axis=0), Terms(*(term[fits] for term in terms))
            added = _annealed(rest, lacking, own, left, excess, rng)
            met, possible = (np.minimum(lacking, each.sum(axis=0)).sum() for each in (rest[added], rest))
            # A full cover may fit where annealing falls just short of one.
            if tuning.NEARLY_FULL * possible <= met < possible and not len(excess):
                cover = shortest_cover(rest, lacking, cost[fits], rng).chosen
                added = cover if own.size[cover].sum() <= left else added
            chosen[fits] = added
        need = need + 1 + need // 4


def _annealed(
    holds: csr_array, need: Integers, terms: Terms, room: int, excess: Floats, rng: np.random.Generator
) -> Mask:
    """A greedy script, improved in rounds. Each keeps to the sentences that would add most as it starts."""
    ones = np.ones(len(need))
    chosen = anneal(
        ScriptState.of(holds, need, ones), np.zeros(holds.shape[0], bool), terms, room, excess, 0.0, 0.0, rng
    )
    for heat in tuning.HEATS:
        lacking = np.minimum(need, holds.sum(axis=0)) - holds[chosen].sum(axis=0)
        if (lacking <= 0).all():
            break
        # A unit that the script only just holds may be lacking after the next move.
        merit = (
            holds @ np.select([lacking > 0, lacking == 0], [1, tuning.BARELY]) - terms.charge
        ) / terms.size
        core = chosen.copy()
        core[(-merit).argsort(kind="stable")[: tuning.ANNEALING_CORE + 3 * chosen.sum()]] = True
        search, own = ScriptState.of(holds[core], need, ones), Terms._make(term[core] for term in terms)
        work = min(tuning.ANNEALING_WORK, tuning.ANNEALING_WORK_AN_ENTRY * holds[core].nnz)
        chosen[core] = anneal(search, chosen[core], own, room, excess, heat, work, rng)
    return chosen


def excess_of(phones: csr_array, proportions: Floats) -> Floats:
    """Each sentence's count of each phone, less what these proportions give a sentence of its length."""
    return np.asarray(phones.toarray() - np.outer(phones.sum(axis=1), proportions), np.float32)


def balanced(chosen: Mask, excess: Floats, length: Integers, cost: Floats) -> Mask:
    """Add sentences until the script's phones are close to the pool's, or none brings them closer."""
    chosen, own = chosen.copy(), np.square(excess).sum(axis=1)
    while np.abs(total := excess[chosen].sum(axis=0)).sum() > 2 * tuning.BALANCED * length[chosen].sum():
        # The change in the squared excess, for its cost.
        change = np.where(chosen, 0, (2 * (excess @ total) + own) / cost)
        if change.min() >= 0:
            break
        chosen[change.argmin()] = True
    return chosen
