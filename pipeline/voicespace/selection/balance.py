"""What panels should have in proportion beside their voices: amounts of speech, labels and texts.

The first two are further coordinates for `EmbeddedEnergy`. Their mean over a panel is its relative error.
"""

import numpy as np

from voicespace.acoustics.arrays import Floats, Integers

# Times a squared relative error, these are added to a panel's energy distance. The second was chosen on
# folds of speechocean762, where a larger one gains little balance.
_AMOUNT_WEIGHT, _LABEL_WEIGHT = 20.0, 50.0
# The error in a class that is rarer than this share of the mean class counts as if it were not.
_RARE = 0.25


def amount_points(amount: Floats) -> Floats:
    """From each speaker's amount of something. Shape (speakers, 1)."""
    return np.asarray(np.sqrt(_AMOUNT_WEIGHT) * (amount - amount.mean())[:, None] / (amount.mean() or 1))


def label_points(counts: Floats) -> Floats:
    """From each speaker's count of takes in each class of one column. Shape (speakers, classes)."""
    takes, classes = counts.sum(axis=1), counts.shape[1]
    share = counts.sum(axis=0) / (takes.sum() or 1)
    usual = (takes.mean() or 1) * np.maximum(share, _RARE / classes)
    return np.asarray(np.sqrt(_LABEL_WEIGHT / classes) * (counts - np.outer(takes, share)) / usual)


def share_prompts(speech: Floats, shares: Floats, settled: Integers) -> Integers:
    """Give each prompt to one panel, which alone keeps its takes of it.

    `speech[t, p]` is panel p's amount of prompt t. The aim is the greatest sum of share times the log of
    the speech kept. That leaves no panel empty if it can be helped, and drops nothing that one panel alone
    has. Where everyone reads everything, the prompts are divided about as the speakers are. A prompt
    that is `settled` on a panel, and not -1, stays there.
    """
    floor = 1e-9 * speech.sum() or 1.0
    owner = np.where(settled >= 0, settled, speech.argmax(axis=1))
    contested = np.flatnonzero(((speech > 0).sum(axis=1) > 1) & (settled < 0))
    kept = np.bincount(owner, speech[np.arange(len(owner)), owner], len(shares)) + floor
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
