"""Whether scores are higher in a group than chance would make them, given all the groups that are tried."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse, special

from voicespace.acoustics.arrays import Floats
from voicespace.diagnosis.means import Scores

# A corrected p-value up to this is a finding. It keeps the chance of any false one safely under 5%.
LEVEL = 0.03
# How that chance is shared: among speakers, within speakers, and whether voices matter at all.
_BETWEEN, _WITHIN, _OVERALL = 0.6, 0.2, 0.2
_SHUFFLES, _CELLS_AT_ONCE = 2999, 2**22
# One speaker's score counts for at most so many standard deviations.
_FURTHEST = 3.0
# A column is compared among speakers only if they account for this share of its variance.
_LEAST_BETWEEN = 0.1


class Contrasts(NamedTuple):
    """What the tests need of some columns of the rows, such as groups' memberships or a trait's ranks.

    Attributes:
        shares: Each speaker's mean of each column. Shape (speakers, columns).
        between: Whether a column differs among speakers.
        within: The z-score of its bearing on each speaker's own scores. NaN if it does not vary there.
    """

    shares: Floats
    between: np.ndarray
    within: Floats


def contrasts(scores: Scores, columns: sparse.csc_array) -> Contrasts:
    totals = scores.totals
    shares = scores.sums(columns) / totals[:, None]
    own = (scores.sums(columns.power(2)) - totals[:, None] * shares**2).clip(0)
    among = totals @ (shares - totals @ shares / totals.sum()) ** 2
    varies = own.sum(axis=0) > 1e-9 * totals.sum()
    gains = scores.sums(columns, scores.residuals)
    squares = np.bincount(scores.speaker, scores.weight * scores.residuals**2)
    spreads = squares / (np.bincount(scores.speaker) - 1).clip(1)
    # The first holds where speakers differ in their gains, and the second where errors are rare.
    variance = np.maximum(np.square(gains).sum(axis=0), spreads @ own)
    z = gains.sum(axis=0) / np.sqrt(variance + 1e-12 * scores.weight @ scores.value**2 + 1e-300)
    return Contrasts(
        shares, among > _LEAST_BETWEEN * (among + own.sum(axis=0)) + 1e-9, np.where(varies, z, np.nan)
    )


def corrected_p(
    scores: Scores, tried: Contrasts, blocks: Sequence[Floats], rng: np.random.Generator
) -> tuple[Floats, Floats, float]:
    """Test whether the scores rise with each column, and whether they depend on any block at all.

    Speakers' means are shuffled, and a column is set against the best of all columns in each shuffle
    (Westfall and Young, 1993). What varies within speakers is tested there too, with Bonferroni's correction.

    Args:
        blocks: Features of the speakers, each of shape (speakers, features).

    Returns:
        Each column's corrected p-value and its largest z-score, and the corrected p-value of the blocks.
    """
    precision = 1 / scores.variances
    design = np.hstack([tried.shares[:, tried.between], *blocks])
    design = ((design - precision @ design / precision.sum()) * np.sqrt(precision)[:, None]).astype(
        np.float32
    )
    edges = np.cumsum([tried.between.sum(), *(block.shape[1] for block in blocks)])
    design[:, : edges[0]] /= np.linalg.norm(design[:, : edges[0]], axis=0)
    deviations = (scores.means - precision @ scores.means / precision.sum()) * np.sqrt(precision)
    deviations = deviations.clip(-_FURTHEST, _FURTHEST).astype(np.float32)

    batches = np.array_split(
        np.arange(_SHUFFLES), min(_SHUFFLES, _SHUFFLES * len(design) // _CELLS_AT_ONCE + 1)
    )
    shuffled = (rng.permuted(np.tile(deviations, (len(batch), 1)), axis=1) @ design for batch in batches)
    singly, *jointly = np.split(np.vstack([deviations @ design, *shuffled]), edges[:-1], axis=1)

    p, z = np.ones(len(tried.between)), np.full(len(tried.between), -np.inf)
    z[tried.between] = singly[0]
    p[tried.between] = _share_reaching(singly.max(axis=1, initial=0), singly[0]) / _BETWEEN
    within = special.ndtr(-tried.within) * np.isfinite(tried.within).sum() / _WITHIN
    strengths = [np.square(block).sum(axis=1) for block in jointly]
    overall = min(
        (_share_reaching(each, each[:1])[0] * len(blocks) / _OVERALL for each in strengths), default=1
    )
    return np.fmin(p, within).clip(max=1), np.fmax(z, tried.within), min(1.0, float(overall))


def _share_reaching(values: Floats, bars: Floats) -> Floats:
    """A value that falls short only by rounding reaches the bar."""
    return np.asarray((values[:, None] >= bars - 1e-4 * np.abs(bars)).mean(axis=0))
