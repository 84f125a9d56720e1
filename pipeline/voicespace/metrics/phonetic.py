"""The metrics that need phone labels: `cv` and `hmm`."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from voicespace.acoustics.arrays import (
    Arrays,
    Floats,
    Integers,
    Mask,
    group_sums,
    join_columns,
    kernel,
    starts_of,
)
from voicespace.acoustics.gaussians import adapt_means, shrinkage, symmetric_kl
from voicespace.acoustics.phones import VOWELS, cardinal_vowels
from voicespace.metrics.base import Diagnostics, Metric, MetricWarning, Speech, Unavailable, rows_of
from voicespace.metrics.vectors import squared_distances
from voicespace.papers.neologos_hmm_clusters import pool_tree

PRIOR_FRAMES = 16

STATES = 3

_BACKGROUND_FRAMES = 250_000
_ROUNDS = 4


class CanonicalVowels(Metric):
    """The sum over /a/, /i/ and /u/ of the symmetric KL between two speakers' Gaussians of that vowel."""

    needs = "phones"
    treatment = "narrowed"
    own_options = ("vowels",)
    blocks_a_tile = 2

    def check(self) -> None:
        """Raise `Unavailable` if none of the three vowels is among the phones."""
        if not any(self._phones):
            raise Unavailable(f"/a/, /i/ and /u/ are not {self._cure}")

    def background(self, sample: Sequence[Speech], rng: np.random.Generator) -> Arrays:
        """Return each vowel's moments over all the sampled speakers, as a prior."""
        total = np.sum([self._moments(speech) for speech in sample], axis=0)
        # A little of the identity keeps a vowel that few have said from being singular.
        total += 0.01 * np.eye(total.shape[1])
        return {"moments": total / total[:, :1, :1]}

    def model(self, speech: Speech, background: Arrays) -> Arrays:
        """Return the speaker's mean, covariance and frame count for each vowel, smoothed toward the prior.

        The prior counts as `PRIOR_FRAMES` frames, so a vowel that the speaker never said gets the corpus's
        Gaussian. The frame counts are the speaker's own, and `usable_frames` is their sum.
        """
        own = self._moments(speech)
        moments = own + PRIOR_FRAMES * background["moments"]
        moments /= moments[:, :1, :1]
        mean = moments[:, 0, 1:]
        covariance = moments[:, 1:, 1:] - mean[:, :, None] * mean[:, None, :]
        frames = own[None, :, 0, 0].astype(np.int64)
        return {
            "mean": mean[None],
            "covariance": covariance[None],
            "vowel_frames": frames,
            "usable_frames": frames.sum(axis=1),
        }

    def compare(self, a: Arrays, b: Arrays, background: Arrays) -> Arrays:
        """Return the symmetric KL between each pair of speakers, summed over the vowels."""
        divergences = [
            symmetric_kl(a["mean"][:, v], a["covariance"][:, v], b["mean"][:, v], b["covariance"][:, v])
            for v in range(len(VOWELS))
        ]
        return {"distance": np.maximum(np.sum(divergences, axis=0), 0)}

    def diagnostics(self, everyone: Arrays, background: Arrays, speakers: Sequence[str]) -> Diagnostics:
        """Report the frames of each vowel, and warn of vowels that the corpus or a speaker lacks.

        A speaker lacks a vowel if they have at most a quarter of `PRIOR_FRAMES` frames of it.
        """
        notices = []
        for vowel, phones, frames in zip(VOWELS, self._phones, everyone["vowel_frames"].T, strict=True):
            if not phones:
                notices.append(MetricWarning(f"cv does not use /{vowel}/, which is not {self._cure}."))
            elif few := [speakers[k] for k in np.flatnonzero(frames <= PRIOR_FRAMES // 4).tolist()]:
                notices.append(
                    MetricWarning(
                        f"cv: little or no /{vowel}/ from {{}}; the corpus average is used instead.", few
                    )
                )
        return Diagnostics({"vowel": VOWELS, "vowel_frames": everyone["vowel_frames"]}, notices)

    @cached_property
    def _phones(self) -> list[list[int]]:
        """For each vowel, the indices of the phones that count as that vowel.

        The order is a, i, u. Phones that the user named for a vowel replace those of `cardinal_vowels`.
        """
        names = self.settings.phones
        found = {**cardinal_vowels(names), **self.settings.vowels}
        return [[names.index(name) for name in found[vowel]] for vowel in VOWELS]

    @property
    def _cure(self) -> str:
        """The end of the message about a missing vowel, which lists the phones and suggests `--vowel`."""
        return f"among the phones ({' '.join(self.settings.phones[:60])}); name them as in --vowel a=NAME"

    def _moments(self, speech: Speech) -> Floats:
        """Return Σ zzᵀ over each vowel's frames, with z = (1, frame): the count, sum and second moment."""
        chosen = (speech.frames[np.isin(speech.phone, phones)] for phones in self._phones)
        extended = (np.column_stack([np.ones(len(frames)), frames]) for frames in chosen)
        return np.stack([z.T @ z for z in extended])


class PhoneHmms(Metric):
    """The occupancy-weighted symmetric KL between two speakers' adapted three-state phone HMMs."""

    needs = "phones"
    treatment = "narrowed"
    blocks_a_tile = 4

    def background(self, sample: Sequence[Speech], rng: np.random.Generator) -> Arrays:
        """Train speaker-independent phone HMMs by Viterbi training, starting from states of equal length.

        The result has each state's `mean`, `variance`, `stay` and `occupancy`. Training uses a random sample
        of about `_BACKGROUND_FRAMES` frames.
        """
        pieces = [_segments(speech, _BACKGROUND_FRAMES // len(sample), rng) for speech in sample]
        frames, lengths, phone = join_columns(pieces)
        position = np.arange(len(frames)) - np.repeat(starts_of(lengths), lengths)
        state = np.repeat(phone * STATES, lengths) + position * STATES // np.repeat(lengths, lengths)
        visits = np.repeat(np.bincount(phone, minlength=len(self.settings.phones)), STATES)
        for _ in range(_ROUNDS):
            hmms = _estimate(frames, state, visits)
            state, _ = viterbi(frames, lengths, phone, hmms["mean"], hmms["variance"], hmms["stay"])
        return _estimate(frames, state, visits)

    def model(self, speech: Speech, background: Arrays) -> Arrays:
        """Align the speaker's phones to HMM states, and return the MAP shift of each state's mean.

        The counts, sums and log-likelihood for `pool_tree` are included. Shifts and sums are in units of each
        state's standard deviation.

        Segments of under three frames are ignored. Unless `published` is set, the shifts are corrected for
        `shrinkage`.
        """
        frames, lengths, phone = _segments(speech)
        mean = background["mean"]
        deviation = np.sqrt(background["variance"])
        state, likelihood = viterbi(frames, lengths, phone, mean, background["variance"], background["stay"])
        counts = np.bincount(state, minlength=len(mean))
        sums = (group_sums(frames.astype(float), state, len(mean)) - counts[:, None] * mean) / deviation
        shift = adapt_means(np.zeros_like(sums), counts.astype(float), sums)
        if not self.settings.published:
            shift /= shrinkage(counts.astype(float), background["occupancy"])
        return {
            "shift": shift[None].astype(np.float32),
            "counts": counts[None].astype(np.float32),
            "sums": sums[None].astype(np.float32),
            "log_likelihood": np.array([likelihood]),
            "usable_frames": np.array([len(frames)]),
        }

    def compare(self, a: Arrays, b: Arrays, background: Arrays) -> Arrays:
        """Return the occupancy-weighted squared distance between two speakers' state means.

        This is the states' symmetric KL, since both speakers share the variances.
        """
        weight = np.sqrt(background["occupancy"])[:, None]
        x, y = ((block["shift"] * weight).reshape(len(block["shift"]), -1) for block in (a, b))
        return {"distance": squared_distances(x, y)}

    def diagnostics(self, everyone: Arrays, background: Arrays, speakers: Sequence[str]) -> Diagnostics:
        """Cluster the speakers hierarchically by likelihood, and return the merge tree.

        The variables are each merge's `pool_children`, its `pool_loss`, and the id of its reference speaker,
        `pool_reference`.
        """
        children, loss, reference = pool_tree(
            everyone["counts"], everyone["sums"], everyone["log_likelihood"]
        )
        references = np.array(speakers)[reference]
        return Diagnostics({"pool_children": children, "pool_loss": loss, "pool_reference": references})


def _segments(
    speech: Speech, most_frames: int = 0, rng: np.random.Generator | None = None
) -> tuple[Floats, Integers, Integers]:
    """Return the frames, lengths and phones of the labelled segments that have at least three frames.

    With `rng`, return a random sample of the segments that has about `most_frames` frames.
    """
    starts = np.flatnonzero(speech.phone_onset | (np.diff(speech.phone, prepend=-2) != 0))
    lengths = np.diff(starts, append=len(speech.phone))
    chosen = np.flatnonzero((speech.phone[starts] >= 0) & (lengths >= STATES))
    if rng:
        chosen = rng.permutation(chosen)
        chosen = chosen[starts_of(lengths[chosen]) < most_frames]
    starts, lengths = starts[chosen], lengths[chosen]
    return (
        speech.frames.take(rows_of(starts, lengths), axis=0),
        lengths,
        speech.phone[starts].astype(np.int64),
    )


def _estimate(frames: Floats, state: Integers, visits: Integers) -> Arrays:
    """Estimate each HMM state's mean, variance, self-loop probability and occupancy from an alignment.

    `visits` counts the segments that pass through each state. Each state gets one frame's worth of the
    overall statistics, so that a rare phone has valid estimates.
    """
    counts = np.bincount(state, minlength=len(visits))
    prior_mean = frames.sum(axis=0, dtype=np.float64) / max(len(frames), 1)
    prior_square = (np.square(frames).sum(axis=0, dtype=np.float64) + 1) / max(len(frames), 1)
    mean = (group_sums(frames.astype(float), state, len(visits)) + prior_mean) / (counts[:, None] + 1)
    squares = group_sums((frames**2).astype(float), state, len(visits))
    square = (squares + prior_square) / (counts[:, None] + 1)
    return {
        "mean": mean,
        "variance": np.maximum(square - mean**2, 0.01 * (prior_square - prior_mean**2)),
        "stay": (counts - visits + 1) / (counts + 2),
        "occupancy": counts / max(len(frames), 1),
    }


def viterbi(
    frames: Floats, lengths: Integers, phone: Integers, mean: Floats, variance: Floats, stay: Floats
) -> tuple[Integers, float]:
    """Align each phone segment with its left-to-right HMM.

    Return each frame's state, and the total log-likelihood of the best paths.

    `frames` holds concatenated segments, with these `lengths` and `phone` numbers. State s of phone p has the
    number p × `STATES` + s, which indexes `mean`, `variance` and the self-loop probabilities, `stay`.
    """
    state = np.empty(len(frames), np.int64)
    moved = np.empty((len(frames), STATES), bool)
    logs = np.log(2 * np.pi * variance), np.log(stay), np.log(1 - stay)
    return state, _viterbi(frames, lengths, phone, mean, variance, *logs, np.empty(STATES), moved, state)


@kernel
def _viterbi(
    frames: Floats,
    lengths: Integers,
    phone: Integers,
    mean: Floats,
    variance: Floats,
    scale: Floats,
    log_stay: Floats,
    log_move: Floats,
    best: Floats,
    moved: Mask,
    state: Integers,
) -> float:
    """Fill `state` for `viterbi`, and return the total log-likelihood.

    `best` and `moved` are scratch space.
    """
    total, start = 0.0, 0
    for segment, length in enumerate(lengths):
        first = phone[segment] * STATES
        best[:] = -np.inf
        for t in range(start, start + length):
            for s in range(STATES - 1, -1, -1):
                g = first + s
                entering = best[s - 1] + log_move[g - 1] if s else 0.0 if t == start else -np.inf
                moved[t, s] = entering > best[s] + log_stay[g]
                best[s] = max(entering, best[s] + log_stay[g])
                for k in range(frames.shape[1]):
                    best[s] -= 0.5 * (scale[g, k] + (frames[t, k] - mean[g, k]) ** 2 / variance[g, k])
        s = STATES - 1
        total += best[s] + log_move[first + s]
        for t in range(start + length - 1, start - 1, -1):
            state[t] = first + s
            s -= moved[t, s]
        start += length
    return total
