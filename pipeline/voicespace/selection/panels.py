"""Panels that share no speaker, chosen together so that each mirrors the pool."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from voicespace.acoustics.arrays import Floats, Integers, Mask, starts_of
from voicespace.selection.constraints import Constraints
from voicespace.selection.energy import Energy
from voicespace.selection.quality import SpeakerPool

# Times the squared relative error in a panel's speech per speaker, this is added to its energy distance.
_HOURS_WEIGHT = 20.0
_READS, _MOST_STARTS = 5e7, 30


@dataclass(frozen=True)
class Division:
    """Which ways of dividing the pool are allowed. A way is each speaker's panel, or -1 for none.

    Attributes:
        panels: Each one's size, pinned speakers and bounds. All have the same groups, and allow the same.
        together: Disjoint sets of speakers who share a panel, or are in none. None of them is pinned.
    """

    panels: Sequence[Constraints]
    together: Sequence[Integers] = ()

    @cached_property
    def can_be_met(self) -> bool:
        return self.some_way(np.random.default_rng(0)) is not None

    @cached_property
    def fixed(self) -> Mask:
        """Those whom a swap may not move."""
        fixed = np.any([panel.required for panel in self.panels], axis=0)
        fixed[np.concatenate([np.zeros(0, int), *self.together])] = True
        return np.asarray(fixed)

    def some_way(self, rng: np.random.Generator) -> Integers | None:
        """An allowed way that differs little from a random one; None if there is none."""
        from scipy.optimize import Bounds, LinearConstraint, milp
        from scipy.sparse import coo_array, eye_array, hstack, kron

        allowed, (group, low, _) = self.panels[0].allowed, self.panels[0].groups
        way = np.full(len(allowed), -1)
        for number, panel in enumerate(self.panels):
            if (panel.required & ((way >= 0) | ~allowed)).any():
                return None
            way[panel.required] = number

        # A kind is a cell of like speakers, who are placed one by one, or a set that is placed whole.
        singles = np.flatnonzero(allowed & ~self.fixed)
        _, first, cell = np.unique(group[singles], axis=0, return_index=True, return_inverse=True)
        if not (samples := [*singles[first, None], *self.together]):
            meets = (panel.met_by(np.flatnonzero(panel.required)) for panel in self.panels)
            return way if all(meets) else None
        kind = np.concatenate([cell.ravel(), len(first) + np.arange(len(self.together))])
        available = np.bincount(kind)
        # What one of each kind adds to a panel: its count of each group, and then its size.
        rows = [np.append(group[sample], np.full(len(sample), len(low))) for sample in samples]
        places = np.concatenate(rows), np.arange(len(rows)).repeat([len(row) for row in rows])
        adds = coo_array((np.ones(len(places[0])), places), shape=(len(low) + 1, len(rows)))

        wanted = np.array([panel.n - panel.required.sum() for panel in self.panels])
        luck = rng.permutation(len(kind)) * (allowed & (way < 0)).sum() / len(kind)
        random_panel = np.searchsorted(wanted.cumsum(), luck, side="right")
        target = np.bincount(random_panel * len(rows) + kind, minlength=(len(wanted) + 1) * len(rows))
        target = target[: -len(rows)]
        left = np.array([p.groups[1:] - p.counts(np.flatnonzero(p.required)) for p in self.panels])
        least, most = (np.column_stack([left[:, end], wanted]).ravel() for end in (0, 1))
        # Each count is a part up to the random way's, which is rewarded, and a part beyond it.
        by_panel = kron(eye_array(len(wanted)), adds)
        by_kind = kron(np.ones((1, len(wanted))), eye_array(len(rows)))
        solution = milp(
            np.repeat([-1.0, 0.0], len(target)),
            constraints=[
                LinearConstraint(hstack([by_panel, by_panel]), least, most),
                LinearConstraint(hstack([by_kind, by_kind]), 0, available),
            ],
            integrality=1,
            bounds=Bounds(0, np.concatenate([target, np.tile(available, len(wanted))])),
            options={"mip_rel_gap": 0.1},
        )
        if not solution.success:
            return None
        counts = np.rint(solution.x).reshape(2, len(wanted), -1).sum(axis=0)

        shuffled = np.lexsort((rng.random(len(kind)), kind))
        place = np.empty(len(kind), int)
        place[shuffled] = np.arange(len(kind)) - starts_of(available)[kind[shuffled]]
        placed = (place >= counts.cumsum(axis=0)[:, kind]).sum(axis=0)
        placed[placed == len(wanted)] = -1
        way[singles] = placed[: len(singles)]
        for speakers, number in zip(self.together, placed[len(singles) :], strict=True):
            way[speakers] = number
        return way


def divide(
    pool: SpeakerPool,
    metric_weight: Floats,
    division: Division,
    speech: Floats | None,
    rng: np.random.Generator,
) -> Integers:
    """Each speaker's panel, or -1, with the least sum over the panels of size times energy distance.

    With each speaker's amount of `speech`, every panel's mean amount is drawn toward the pool's too.
    """
    energy = Energy.under(pool, metric_weight / metric_weight.sum() / pool.usual)
    if speech is not None and (usual := np.average(speech, weights=pool.weight)) > 0:
        # The energy distance under squared differences is twice the squared difference of the means.
        excess = np.sqrt(_HOURS_WEIGHT / 2) * (speech / usual - 1)
        variance = np.average(excess**2, weights=pool.weight)
        single = excess.astype(np.float32)
        for rows in pool.bands():
            energy.distance[rows] += (single[rows, None] - single) ** 2
        energy = Energy(
            energy.distance, energy.to_pool + excess**2 + variance, energy.within_pool + 2 * variance
        )
    starts = int(np.clip(_READS / energy.distance.size, 1, _MOST_STARTS))
    ways = [way for _ in range(starts) if (way := division.some_way(rng)) is not None]
    return min(ways, key=lambda way: energy.improve(way, division.panels, division.fixed))


def random_mismatch(pool: SpeakerPool, sizes: Integers) -> Floats:
    """The expected energy distance of random panels of these sizes, in closed form: (metrics, panels).

    It holds where those of the pool count alike.
    """
    inside = np.flatnonzero(pool.weight)
    own = [pool.filled(m, (inside, inside), gap).mean(dtype=np.float64) for m, gap in enumerate(pool.usual)]
    return np.outer(pool.usual - own, 1 / sizes - 1 / len(inside))


def share_prompts(speech: Floats, shares: Floats) -> Integers:
    """Give each prompt to one panel, which alone keeps its takes of it.

    `speech[t, p]` is panel p's amount of prompt t. The aim is the greatest sum of share times the log of
    the speech kept. That leaves no panel empty if it can be helped, and drops nothing that one panel alone
    has. Where everyone reads everything, the prompts are divided about as the speakers are.
    """
    floor = 1e-9 * speech.sum() or 1.0
    owner = speech.argmax(axis=1)
    contested = np.flatnonzero((speech > 0).sum(axis=1) > 1)
    kept = np.bincount(owner, speech.max(axis=1), len(shares)) + floor
    # Those that are worth most to another panel, for what their owner loses, are offered first.
    runner_up = np.sort(speech[contested], axis=1)[:, -2:] if len(contested) else np.ones((0, 2))
    contested = contested[np.argsort(-runner_up[:, 0] / runner_up[:, 1], kind="stable")]
    moved = True
    while moved:
        moved = False
        for prompt in contested:
            own, now = speech[prompt], owner[prompt]
            without = kept.copy()
            without[now] = max(kept[now] - own[now], floor)
            gain = shares * np.log1p(own / without)
            if gain.max() > gain[now] * (1 + 1e-9):
                owner[prompt], moved = gain.argmax(), True
                kept = without
                kept[owner[prompt]] += own[owner[prompt]]
    return np.asarray(owner)
