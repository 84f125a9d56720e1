"""Improve a list by swapping one member at a time (Resende and Werneck's fast interchange)."""

import numpy as np

from voicespace.acoustics.arrays import Floats, Integers, Mask, kernel
from voicespace.selection.constraints import Constraints
from voicespace.selection.quality import Rows


class Swapper:
    def __init__(self, rows: Rows, constraints: Constraints) -> None:
        cell = np.unique(constraints.groups.group, axis=0, return_inverse=True)[1].ravel()
        if constraints.budget:
            cell = np.arange(len(cell))
        allowed = constraints.required, constraints.allowed
        self._problem = (*rows, *allowed, cell, *constraints.groups, *constraints.spending)

    def __call__(self, members: Integers) -> tuple[float, Integers]:
        """The cost and the members of a list that no swap improves.

        The cost is infinite if no swaps led to a list that meets the constraints.
        """
        members = members.astype(np.int64)
        return _interchange(members, *self._problem), members


@kernel
def _interchange(
    members: Integers,
    order: Integers,
    cost: Floats,
    weight: Floats,
    required: Mask,
    allowed: Mask,
    cell: Integers,
    group: Integers,
    low: Integers,
    high: Integers,
    fee: Floats,
    limit: float,
) -> float:
    """Make the best swap until none helps. While a constraint is broken, make the best swap that mends it.

    Swapping j in for the member in slot s changes the cost by loss[s] − gain[j] − refund[j], where the
    refund is only for the j that lie nearer than the second member to a row that s serves.
    """
    rows, speakers = order.shape
    slot = np.full(speakers, -1)
    counts = np.zeros(len(low), np.int64)
    for s, member in enumerate(members):
        slot[member] = s
        for g in group[member]:
            counts[g] += 1
    first, second, next_row = np.empty(rows, np.int64), np.empty(rows, np.int64), np.empty(rows, np.int64)
    refund, tried = np.zeros(speakers), np.empty(2 * speakers, np.int64)
    before, leaving, left = np.inf, -1, -1
    while True:
        gain, loss, first_row = np.zeros(speakers), np.zeros(len(members)), np.full(len(members), -1)
        total = 0.0
        for i in range(rows):
            if not weight[i]:
                continue
            a = 0
            while slot[order[i, a]] < 0:
                a += 1
            b = min(a + 1, speakers - 1)
            while b < speakers - 1 and slot[order[i, b]] < 0:
                b += 1
            for k in range(a):
                gain[order[i, k]] += weight[i] * (cost[i, a] - cost[i, k])
            s = slot[order[i, a]]
            first[i], second[i], next_row[i], first_row[s] = a, b, first_row[s], i
            loss[s] += weight[i] * (cost[i, b] - cost[i, a])
            total += weight[i] * cost[i, a]
        if leaving >= 0 and total >= before:
            # Among distances of very different sizes, rounding made the last swap look like a gain.
            members[leaving] = left
            return before

        # Among speakers with no refund, only the one who gains most in each cell can be best.
        best_of_cell = np.full(cell.max() + 1, -1)
        for j in range(speakers):
            rival = best_of_cell[cell[j]]
            if allowed[j] and slot[j] < 0 and (rival < 0 or gain[j] > gain[rival]):
                best_of_cell[cell[j]] = j
        always = 0
        for j in best_of_cell:
            tried[always] = j
            always += j >= 0
        spent, miscounted = 0.0, False
        for member in members:
            spent += fee[member]
        for g in range(len(low)):
            miscounted |= not low[g] <= counts[g] <= high[g]
        broken = miscounted or spent > limit

        best, leaving, entering = np.inf if broken else -1e-9 * total, -1, -1
        for s, member in enumerate(members):
            if required[member]:
                continue
            i, count = first_row[s], always
            while i >= 0:
                for k in range(second[i]):
                    j, amount = order[i, k], weight[i] * (cost[i, second[i]] - cost[i, max(k, first[i])])
                    if amount > 0 and refund[j] == 0:
                        tried[count] = j
                        count += 1
                    refund[j] += amount
                i = next_row[i]
            for j in tried[:count]:
                change = loss[s] - gain[j] - refund[j]
                saved = max(spent, limit) - max(spent - fee[member] + fee[j], limit)
                if broken and not miscounted and saved > 0:
                    # Over budget, take the swap that loses least for each coin that it saves.
                    change /= saved
                if change < best and allowed[j] and slot[j] < 0:
                    harm = 0
                    for c in range(group.shape[1]):
                        old, new = group[member, c], group[j, c]
                        if old != new:
                            harm += int(counts[old] <= low[old]) - int(counts[old] > high[old])
                            harm += int(counts[new] >= high[new]) - int(counts[new] < low[new])
                    if harm < 0 or (harm == 0 and not miscounted and (saved > 0 if broken else saved == 0)):
                        best, leaving, entering = change, s, j
            for j in tried[always:count]:
                refund[j] = 0
        if leaving < 0:
            return np.inf if broken else total
        for c in range(group.shape[1]):
            counts[group[members[leaving], c]] -= 1
            counts[group[entering, c]] += 1
        before, left = np.inf if broken else total, members[leaving]
        slot[left], slot[entering], members[leaving] = -1, leaving, entering
