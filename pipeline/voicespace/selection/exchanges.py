"""The local search behind `mirror` and `split`: exchanges between panels, within one batch of units."""

import numpy as np

from voicespace.acoustics.arrays import Floats, Integers, Mask, kernel, subkernel

_MOST_SWEEPS = 30
# A smaller change in the breach of the bounds is rounding.
_NO_BREACH = 1e-6


def exchange(
    panel: Integers,
    gram: Floats,
    pull: Floats,
    curve: Floats,
    adds: Floats,
    held: Floats,
    limits: Floats,
    least_gain: float,
) -> None:
    """Give each unit in turn its best exchange, until none helps. `panel`, `pull` and `held` are updated.

    An exchange helps if it lowers the breach of the bounds, or leaves that as it is and lowers the sum over
    the panels of `curve[p]` × the total of `gram` over all pairs of p's members. The last units, one for
    each panel, are empty places which stay where they are: to exchange with one is to move.

    Args:
        pull: (panels, units): the total of `gram` between a unit and a panel's members, in the batch or not.
        adds: (units, amounts): what a unit adds to each amount that its panel has `held`.
        limits: (panels, amounts, 3): the least and the most to hold, and the cost of a breach of 1.
    """
    own, is_broken = gram.diagonal().astype(np.float64), np.empty(len(curve), bool)
    # Every exchange has a side outside the largest panel, so its members need no turn.
    _exchange(panel, gram, pull, curve, adds, held, limits, least_gain, own, is_broken, int(curve.argmin()))


@kernel
def _exchange(
    panel: Integers,
    gram: Floats,
    pull: Floats,
    curve: Floats,
    adds: Floats,
    held: Floats,
    limits: Floats,
    least_gain: float,
    own: Floats,
    is_broken: Mask,
    largest: int,
) -> None:
    units = len(panel) - len(curve)
    for p in range(len(curve)):
        is_broken[p] = _is_broken(held, limits, p)
    for _ in range(_MOST_SWEEPS):
        changed = False
        for i in range(len(panel)):
            p = panel[i]
            if p == largest and i < units:
                continue
            partner, best, least_breach = -1, -least_gain, 0.0
            for j in range(len(panel) if i < units else units):
                q = panel[j]
                change = 2 * (curve[p] * (pull[p, j] - pull[p, i]) + curve[q] * (pull[q, i] - pull[q, j]))
                change += (curve[p] + curve[q]) * (own[i] + own[j] - 2.0 * gram[i, j])
                may_mend = is_broken[p] or is_broken[q]
                if q == p or not (change < best or may_mend):
                    continue
                breach = 0.0
                for k in range(adds.shape[1]):
                    step = adds[j, k] - adds[i, k]
                    if step != 0:
                        breach += _breach(held, limits, p, k, step) + _breach(held, limits, q, k, -step)
                        if breach > _NO_BREACH and not may_mend:
                            break
                if breach < least_breach + (_NO_BREACH if change < best else -_NO_BREACH):
                    partner, best, least_breach = j, change, breach
            if partner >= 0:
                changed, q = True, panel[partner]
                for r, leaving, joining in ((p, i, partner), (q, partner, i)):
                    if joining < units:
                        panel[joining] = r
                    for k in range(adds.shape[1]):
                        held[r, k] += adds[joining, k] - adds[leaving, k]
                    is_broken[r] = _is_broken(held, limits, r)
                    for j in range(len(panel)):
                        pull[r, j] += np.float64(gram[joining, j]) - gram[leaving, j]
        if not changed:
            break


@subkernel
def _breach(held: Floats, limits: Floats, p: int, k: int, step: float) -> float:
    """The change in the cost of panel p's breach, if its amount k takes a step."""
    under, over = limits[p, k, 0] - held[p, k], held[p, k] - limits[p, k, 1]
    return float(limits[p, k, 2] * (max(under - step, over + step, 0.0) - max(under, over, 0.0)))


@subkernel
def _is_broken(held: Floats, limits: Floats, p: int) -> bool:
    outside = False
    for k in range(held.shape[1]):
        outside |= held[p, k] < limits[p, k, 0] or held[p, k] > limits[p, k, 1]
    return outside
