"""Improve a list by swapping one member at a time (Resende and Werneck's fast interchange, made eager)."""

import numpy as np

from voicespace.acoustics.arrays import Floats, Integers, Mask, kernel, subkernel
from voicespace.selection.constraints import Constraints
from voicespace.selection.neighbours import Graph

# A swap that mends a broken constraint is the best among so many places of the list.
_MENDING_PLACES = 64


def polished(graph: Graph, constraints: Constraints, members: Integers) -> tuple[float, Integers]:
    """The cost and the members of a list that no swap improves.

    The cost is infinite if no swaps led to a list that meets the constraints.
    """
    members = members.astype(np.int64)
    rules = constraints.required, constraints.allowed, *constraints.groups, *constraints.spending
    speakers = len(constraints.allowed)
    chosen, counts = np.zeros(speakers, bool), np.zeros(len(constraints.groups.low), np.int64)
    ranks, savings = np.zeros((2, len(graph.order)), np.int64), np.zeros((2, speakers))
    refunded = np.empty(speakers, np.int64)
    return _interchange(members, graph, *rules, chosen, counts, ranks, savings, refunded), members


@kernel
def _interchange(
    members: Integers,
    graph: Graph,
    required: Mask,
    allowed: Mask,
    group: Integers,
    low: Integers,
    high: Integers,
    fee: Floats,
    limit: float,
    least: float,
    chosen: Mask,
    counts: Integers,
    ranks: Integers,
    savings: Floats,
    refunded: Integers,
) -> float:
    """Give each member in turn their best swap, until none helps. Broken constraints are mended first.

    Swapping j in for a member changes the cost by loss − gain[j] − refund[j]. The loss is that of the rows
    which the member serves, and the refund is for a j that is nearer to them than their second member.
    """
    order, cost, weight, entries, starts = graph
    (rows, depth), speakers = order.shape, len(allowed)
    for member in members:
        chosen[member] = True
        for g in group[member]:
            counts[g] += 1
    # The ranks of each row's two nearest members, and what each speaker would save by joining the list.
    first, second = ranks[0], ranks[1]
    gain, refund = savings[0], savings[1]
    total, peak, place = 0.0, np.inf, 0
    while True:
        if total < 1e-3 * peak:
            # At the start, and whenever the rounding of much larger sums could hide what is left.
            first[:], gain[:] = 0, 0
            for i in range(rows):
                _update(graph, i, chosen, first, second, gain)
            total = peak = _cost(graph, first)
        spent, miscounted, top = 0.0, False, -np.inf
        for j in range(speakers):
            top = max(top, gain[j])
        for member in members:
            spent += fee[member]
        for g in range(len(low)):
            miscounted |= not low[g] <= counts[g] <= high[g]
        excess = max(spent - limit, least - spent, 0.0)
        broken, swapped, left, real = miscounted or excess > 0, False, -1, 0.0

        best, leaving, entering = np.inf if broken else -1e-9 * total, -1, -1
        for seen in range(1, len(members) + 1):
            member, loss, count = members[place], 0.0, 0
            for entry in entries[starts[member] : starts[member + 1 - required[member]]]:
                i, rank = divmod(np.int64(entry), depth)
                if rank == first[i] and weight[i]:
                    next_best = np.float64(cost[i, second[i]])
                    loss += weight[i] * (next_best - cost[i, rank])
                    for k in range(second[i]):
                        near, amount = np.uint32(order[i, k]), weight[i] * (next_best - cost[i, max(k, rank)])
                        refunded[count] = near
                        count += (amount > 0) & (refund[near] == 0) & (near != member)
                        refund[near] += amount
            # A speaker with no refund can help only if the largest gain outweighs the loss.
            try_all = (broken or loss - top < best) and not required[member]
            for t in range(speakers if try_all else count):
                j = t if try_all else refunded[t]
                change = loss - gain[j] - refund[j]
                if not broken and change >= best:
                    continue
                after = spent - fee[member] + fee[j]
                saved = excess - max(after - limit, least - after if least > 0 else 0.0, 0.0)
                if broken and saved < 1e-12 * spent:
                    # Rounding can make a swap of equal fees seem to save, and so be made over and over.
                    saved = 0.0
                if broken and not miscounted and saved > 0:
                    # Outside the budget, take the swap that loses least for each coin that it saves.
                    change /= saved
                if change < best and allowed[j] and not chosen[j]:
                    harm = 0
                    for c in range(group.shape[1]):
                        old, new = group[member, c], group[j, c]
                        if old != new:
                            harm += int(counts[old] <= low[old]) - int(counts[old] > high[old])
                            harm += int(counts[new] >= high[new]) - int(counts[new] < low[new])
                    if harm < 0 or (harm == 0 and not miscounted and (saved > 0 if broken else saved == 0)):
                        best, leaving, entering = change, place, j
            refund[member] = 0
            for j in refunded[:count]:
                refund[j] = 0
            place = (place + 1) % len(members)
            if leaving >= 0 and (not broken or seen >= min(_MENDING_PLACES, len(members))):
                left = members[leaving]
                real = _swap(graph, left, entering, chosen, first, second, gain)
                if broken or real < -1e-12 * total:
                    swapped = True
                    break
                # Among distances of very different sizes, rounding made this swap look like a gain.
                _swap(graph, entering, left, chosen, first, second, gain)
                best, leaving = -1e-9 * total, -1
        if not swapped:
            return np.inf if broken else _cost(graph, first)
        for c in range(group.shape[1]):
            counts[group[left, c]] -= 1
            counts[group[entering, c]] += 1
        members[leaving] = entering
        total += real
        if total > peak:
            peak = total


@subkernel
def _cost(graph: Graph, first: Integers) -> float:
    total = 0.0
    for i in range(len(first)):
        total += graph.weight[i] * graph.cost[i, first[i]]
    return total


@subkernel
def _swap(
    graph: Graph, leaving: int, entering: int, chosen: Mask, first: Integers, second: Integers, gain: Floats
) -> float:
    """Update the rows that either speaker is near enough to, and return the change in the cost."""
    chosen[leaving], chosen[entering], change = False, True, 0.0
    for speaker in (leaving, entering):
        for entry in graph.entries[graph.starts[speaker] : graph.starts[speaker + 1]]:
            i, rank = divmod(np.int64(entry), graph.order.shape[1])
            if rank <= second[i]:
                change += _update(graph, i, chosen, first, second, gain)
    return change


@subkernel
def _update(graph: Graph, i: int, chosen: Mask, first: Integers, second: Integers, gain: Floats) -> float:
    """Find a row's two nearest members, mend the gains, and return the change in its cost."""
    order, cost, weight, last = graph.order, graph.cost, graph.weight[i], graph.order.shape[1] - 1
    if not weight:
        return 0.0
    a = 0
    while a < last and not chosen[np.uint32(order[i, a])]:
        a += 1
    b = min(a + 1, last)
    while b < last and not chosen[np.uint32(order[i, b])]:
        b += 1
    before, after = np.float64(cost[i, first[i]]), np.float64(cost[i, a])
    for k in range(max(a, first[i]) if after != before else 0):
        gain[np.uint32(order[i, k])] += weight * (max(after, cost[i, k]) - max(before, cost[i, k]))
    first[i], second[i] = a, b
    return float(weight * (after - before))
