"""Statistics of a model's scores: means by group, their significance, and predictions for other speakers."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse, special

from voicespace.acoustics.arrays import Floats, Integers

# A group's variance is blended with the overall variance, which counts as this many speakers. Otherwise five
# speakers who happen to agree would get an interval of no width.
_PRIOR_SPEAKERS = 3

# A corrected p-value up to this is a finding. It keeps the chance of any false one safely under 5%.
LEVEL = 0.03
# How that chance is divided among the tests: between speakers, within speakers, and of any effect of voice.
_BETWEEN = 0.6
_WITHIN = 0.2
_OVERALL = 0.2
_SHUFFLES = 2999
_CELLS_AT_ONCE = 2**22
# One speaker's score is clipped to this many standard deviations.
_FURTHEST = 3.0
# A column is compared among speakers only if they account for this share of its variance.
_LEAST_BETWEEN = 0.1

_FOLDS = 10
# Candidate prior variances for a block of features, as multiples of the residual variance.
_STRENGTHS = (0.0, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0)
_MOST_AXES = 128
_SPEAKERS_PER_REGION = 15
_MOST_REGIONS = 12


@dataclass(frozen=True)
class Scores:
    """A score and a positive weight for each row. `speaker` counts from 0, and each number has a row."""

    value: Floats
    weight: Floats
    speaker: Integers

    @cached_property
    def totals(self) -> Floats:
        """The sum of each speaker's weights."""
        return np.asarray(np.bincount(self.speaker, self.weight), np.float64)

    @cached_property
    def means(self) -> Floats:
        """Each speaker's weighted mean score."""
        return np.bincount(self.speaker, self.weight * self.value) / self.totals

    @cached_property
    def residuals(self) -> Floats:
        """Each row's score less its speaker's mean."""
        return self.value - self.means[self.speaker]

    @cached_property
    def within(self) -> float:
        """The variance of a row of weight 1 about its speaker's true mean. It is 0 with one row each."""
        return float(self.weight @ self.residuals**2) / max(1, len(self.value) - len(self.totals))

    @cached_property
    def between(self) -> float:
        """The variance of the speakers' true means (DerSimonian and Laird, 1986)."""
        totals = self.totals
        spread = totals @ (self.means - np.average(self.means, weights=totals)) ** 2
        excess = spread - (len(totals) - 1) * self.within
        return max(0.0, float(excess / (totals.sum() - totals @ totals / totals.sum())))

    @cached_property
    def variances(self) -> Floats:
        """The variance of each speaker's mean score, which is larger for speakers with few rows.

        It is `between` + `within` / the speaker's total weight. If that is 0 for anyone, every variance is 1.
        """
        variances = self.between + self.within / self.totals
        return variances if variances.all() else np.ones(len(variances))

    def sums(self, columns: sparse.csc_array, factor: Floats | float = 1.0) -> Floats:
        """Return each speaker's sum of weight × factor × column. Shape (speakers, columns)."""
        rows = np.arange(len(self.value))
        by_speaker = sparse.csr_array((self.weight * factor, (self.speaker, rows)))
        return np.asarray((by_speaker @ columns).toarray())


def intervals(scores: Scores, inside: sparse.csc_array) -> Floats:
    """Return each group's mean score, and the low and high ends of its 95% interval. Shape (3, groups).

    The standard error comes from a jackknife over speakers. The interval is Student's, for the group's
    effective number of speakers, and reaches further on the side of the longer tail (Johnson, 1978).

    Means are weighted by the rows' weights. If no score is negative, the intervals stop at 0. If the highest
    score is also exactly 1, they stop at 1.

    Args:
        inside: 1 where a row is in a group. Shape (rows, groups). Each has rows of two speakers or more.
    """
    weights = scores.sums(inside)
    sums = scores.sums(inside, scores.value)
    total = weights.sum(axis=0)
    count = np.count_nonzero(weights, axis=0)
    mean = sums.sum(axis=0) / total
    influence = (sums - weights * mean) / (total - weights)
    squares = np.square(influence).sum(axis=0)
    worth = total**2 / np.square(weights).sum(axis=0)
    expected = scores.between / worth + scores.within / total
    freedom = worth - 1 + _PRIOR_SPEAKERS
    variance = ((worth - 1) * squares * (count - 1) / count + _PRIOR_SPEAKERS * expected) / freedom
    t = special.stdtrit(np.minimum(freedom, len(weights) - 1), 0.975)
    # A small group often lacks the rare scores, so everyone's skew counts too.
    skews = (
        _skew(influence),
        _skew((scores.means - scores.means.mean())[:, None]) * np.sqrt(len(weights) / worth),
    )
    shifts = np.stack(skews).clip(-1, 1) * (2 * t**2 + 1) / 6
    low, high = mean + np.sqrt(variance) * [
        shifts.min(axis=0).clip(max=0) / 2 - t,
        shifts.max(axis=0).clip(0) / 2 + t,
    ]
    # Scores that are never negative, or are shares, keep their intervals within that range.
    least = 0 if scores.value.min() >= 0 else -np.inf
    most = 1 if least == 0 and scores.value.max() == 1 else np.inf
    return np.array([mean, low, high]).clip(least, most)


def _skew(deviations: Floats) -> Floats:
    """Return the skewness of each column's sum, treating its entries as independent deviations from 0."""
    cubed = np.square(deviations).sum(axis=0) ** 1.5
    return np.asarray((deviations**3).sum(axis=0) / np.where(cubed > 0, cubed, 1))


class Contrasts(NamedTuple):
    """Summaries of some columns of the rows, such as group memberships or a trait's ranks, for testing.

    Attributes:
        shares: Each speaker's mean of each column. Shape (speakers, columns).
        between: Whether a column differs among speakers.
        within: The z-score of its association with the scores within speakers. NaN if it does not vary there.
    """

    shares: Floats
    between: np.ndarray
    within: Floats


def contrasts(scores: Scores, columns: sparse.csc_array) -> Contrasts:
    """Summarise each column by its speaker means, and by its association with the scores within speakers.

    A column counts as differing among speakers if they account for over `_LEAST_BETWEEN` of its variance.
    """
    totals = scores.totals
    shares = scores.sums(columns) / totals[:, None]
    own = (scores.sums(columns.power(2)) - totals[:, None] * shares**2).clip(0)
    among = totals @ (shares - totals @ shares / totals.sum()) ** 2
    varies = own.sum(axis=0) > 1e-9 * totals.sum()
    gains = scores.sums(columns, scores.residuals)
    squares = np.bincount(scores.speaker, scores.weight * scores.residuals**2)
    spreads = squares / (np.bincount(scores.speaker) - 1).clip(1)
    # The first estimate is valid if speakers differ in their gains, and the second if errors are rare.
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

    The tests are one-sided, and a column gets the smaller of its two p-values. A column that neither test
    applies to has p = 1 and z = -inf. With no blocks, their p-value is 1.

    Args:
        blocks: Features of the speakers, each of shape (speakers, features).

    Returns:
        Each column's corrected p-value and its largest z-score, and the corrected p-value of the blocks.
    """
    precision = 1 / scores.variances
    design = np.hstack([tried.shares[:, tried.between], *blocks])
    design = design - precision @ design / precision.sum()
    design = (design * np.sqrt(precision)[:, None]).astype(np.float32)
    edges = np.cumsum([tried.between.sum(), *(block.shape[1] for block in blocks)])
    design[:, : edges[0]] /= np.linalg.norm(design[:, : edges[0]], axis=0)
    deviations = (scores.means - precision @ scores.means / precision.sum()) * np.sqrt(precision)
    deviations = deviations.clip(-_FURTHEST, _FURTHEST).astype(np.float32)

    batches = np.array_split(
        np.arange(_SHUFFLES), min(_SHUFFLES, _SHUFFLES * len(design) // _CELLS_AT_ONCE + 1)
    )
    shuffled = (rng.permuted(np.tile(deviations, (len(batch), 1)), axis=1) @ design for batch in batches)
    singly, *jointly = np.split(np.vstack([deviations @ design, *shuffled]), edges[:-1], axis=1)

    p = np.ones(len(tried.between))
    z = np.full(len(tried.between), -np.inf)
    z[tried.between] = singly[0]
    p[tried.between] = _share_reaching(singly.max(axis=1, initial=0), singly[0]) / _BETWEEN
    within = special.ndtr(-tried.within) * np.isfinite(tried.within).sum() / _WITHIN
    strengths = [np.square(block).sum(axis=1) for block in jointly]
    overall = min(
        (_share_reaching(each, each[:1])[0] * len(blocks) / _OVERALL for each in strengths), default=1
    )
    return np.fmin(p, within).clip(max=1), np.fmax(z, tried.within), min(1.0, float(overall))


def _share_reaching(values: Floats, bars: Floats) -> Floats:
    """Return the fraction of `values` that are at least each threshold in `bars`, allowing for rounding."""
    return np.asarray((values[:, None] >= bars - 1e-4 * np.abs(bars)).mean(axis=0))


def standardise(traits: Floats) -> Floats:
    """Convert columns to z-scores clipped to ±3, with 0 where missing. Constant columns are dropped."""
    known = np.ma.masked_invalid(traits)
    scaled = np.ma.filled((known - known.mean(axis=0)) / known.std(axis=0), 0.0).clip(-3, 3)
    return scaled[:, scaled.any(axis=0)]


def main_axes(points: Floats, scored: Integers) -> Floats:
    """Project all points on the principal axes of the `scored` speakers, one axis per three speakers.

    At least 2 axes are kept, if the points have that many, and at most `_MOST_AXES`.
    """
    centred = points - points[scored].mean(axis=0)
    sample = centred[scored[:: len(scored) // 5000 + 1]]
    axes = np.linalg.eigh(sample.T @ sample)[1][:, ::-1]
    return np.asarray(centred @ axes[:, : min(_MOST_AXES, max(2, len(scored) // 3))], np.float64)


def regions(points: Floats, scored: Integers, seed: int) -> Integers:
    """Cluster the scored speakers by k-means, and return the central speaker of each point's cluster.

    There is one cluster per `_SPEAKERS_PER_REGION` scored speakers, from 2 to `_MOST_REGIONS`, but no more
    than there are distinct points. Every point, scored or not, goes to its nearest cluster. The result holds
    row indices of `points`.
    """
    from sklearn.cluster import KMeans

    count = min(
        _MOST_REGIONS, max(2, len(scored) // _SPEAKERS_PER_REGION), len(np.unique(points[scored], axis=0))
    )
    distances = KMeans(count, n_init=3, random_state=seed % 2**32).fit(points[scored]).transform(points)
    return np.asarray(scored[distances[scored].argmin(axis=0)][distances.argmin(axis=1)])


def predict(
    blocks: Sequence[Floats], scored: Integers, means: Floats, variances: Floats, rng: np.random.Generator
) -> tuple[Floats, float]:
    """Predict every speaker's score by cross-validated ridge regression on the `scored` speakers' means.

    Each block of features has its own penalty, which is chosen within each fold by the marginal likelihood.

    Args:
        blocks: Features of all the speakers, each of shape (speakers, features).
        variances: The variance of each mean. Speakers are weighted by its inverse.

    Returns:
        Each speaker's expected score, from a model that was fitted without them, and the share of the scored
        speakers' variance that this accounts for: 0 if it is no help.
    """
    scaled = [block / (np.sqrt(block[scored].var(axis=0).sum()) or 1) for block in blocks]
    features = np.hstack([np.ones((len(blocks[0]), 1)), *scaled])
    block_of = np.repeat(range(len(blocks)), [block.shape[1] for block in blocks])
    weight = 1 / variances / np.mean(1 / variances)
    centre = means.mean()
    table = np.column_stack([features[scored], means - centre]) * np.sqrt(weight)[:, None]
    whole = table.T @ table
    fold = rng.permutation(len(scored)) % _FOLDS

    expected = features @ _ridge(whole, block_of)
    for held in (fold == k for k in np.unique(fold)):
        rest = whole - table[held].T @ table[held]
        expected[scored[held]] = features[scored[held]] @ _ridge(rest, block_of)
    usual = np.average(means, weights=weight)
    left = weight @ (means - centre - expected[scored]) ** 2
    total = weight @ (means - usual) ** 2
    return expected + centre, max(0.0, float(1 - left / total)) if total > 0 else 0.0


def _ridge(products: Floats, block_of: Integers) -> Floats:
    """Return the intercept and slopes of a ridge regression, with the likeliest penalty for each block.

    `products` is the Gram matrix of a column of ones, the features and the score. `block_of` gives each
    feature's block.

    The intercept comes first. Every combination of `_STRENGTHS` is tried, and a strength of 0 drops a block.
    """
    count = products[0, 0]
    means = products[0, 1:] / products[0, 0]
    centred = products[1:, 1:] - count * np.outer(means, means)
    gram = centred[:-1, :-1]
    towards = centred[:-1, -1]
    total = centred[-1, -1]
    least = np.inf
    slopes = np.zeros(len(gram))
    for strengths in product(_STRENGTHS, repeat=block_of[-1] + 1):
        prior = np.sqrt(strengths)[block_of]
        factor = linalg.cho_factor(gram * np.outer(prior, prior) + np.eye(len(gram)), check_finite=False)
        fitted = prior * linalg.cho_solve(factor, prior * towards, check_finite=False)
        left = max(total - towards @ fitted, 1e-300)
        cost = (count - 1) * np.log(left) + 2 * np.log(factor[0].diagonal()).sum()
        if cost < least:
            least = cost
            slopes = fitted
    return np.concatenate([[means[-1] - means[:-1] @ slopes], slopes])
