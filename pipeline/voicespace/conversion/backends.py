"""Convert a voice: its pitch, and its spectrum by a Gaussian mixture or by nearest neighbours.

Without `--backend`, the first entry of `BACKENDS` that can use the given options is chosen.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Self

import numpy as np

from voicespace.acoustics import world
from voicespace.acoustics.arrays import Floats, Mask, pieces, unit_length
from voicespace.acoustics.mfcc import FRAME_RATE, mel_power
from voicespace.acoustics.speech import detect_speech
from voicespace.acoustics.traits import HIGHEST, LOWEST
from voicespace.acoustics.world import COEFFICIENTS, Analysis
from voicespace.conversion.joint import (
    JointMixture,
    fit_joint,
    generate,
    global_variance,
    most_likely_trajectory,
    restore_variance,
    with_deltas,
)
from voicespace.conversion.pairings import PAIRINGS

_LEAST_DEVIATION = 0.02
# In deviations. An utterance farther than this from the source's mean pitch is not in their usual voice.
_FARTHEST = 2.0

_MOST_COMPONENTS = 32
_PAIRS_PER_COMPONENT = 2500
_MOST_PAIRS = 200_000

_DIMS = 256
_NEIGHBOURS = 8
# Where the target never made a sound, the neighbours miss it. Two linear maps bring part of it back:
# from the frame's encoding, learned on the target; and from its own mel-cepstrum, learned on the utterance.
_ENCODING_SHARE = 0.5
_ENCODING_RIDGE = 3000.0
_OWN_SHARE = 0.3
_OWN_RIDGE = 0.1
# The mean encoding of a short word shows the word as much as the speaker, so less of it is removed.
_PRIOR_FRAMES = 10
_BLOCK = 512


class VoiceFrames(NamedTuple):
    """The WORLD frames of one utterance, and a pretrained encoder's frames if the back end needs them.

    `encoding` has the shape (encoder's frames, dims), and `encoded_at` holds their centres in seconds.
    """

    mcep: Floats
    f0: Floats
    is_speech: Mask
    encoding: Floats = np.empty((0, 0))
    encoded_at: Floats = np.empty(0)


class TrainingData(NamedTuple):
    """The input to `Backend.learn`. With a parallel pairing, both sides list the same sentences."""

    source: Sequence[VoiceFrames]
    target: Sequence[VoiceFrames]
    pairing: str
    components: int | None
    rng: np.random.Generator


@dataclass(frozen=True)
class Backend(ABC):
    """A trained model. Its fields are the variables of the stored result, as the schema declares them.

    Attributes:
        needs_source: Whether it learns from paired frames of two speakers, and not from the target alone.
        layers: The layers of a pretrained encoder that it needs, if any.
        most_seconds: It gains nothing from more of a speaker's audio than this.
        version: Raised whenever training gives other values.
    """

    needs_source: ClassVar[bool]
    layers: ClassVar[tuple[int, ...]] = ()
    most_seconds: ClassVar[float] = np.inf
    version: ClassVar[int] = 1

    @classmethod
    @abstractmethod
    def learn(cls, training: TrainingData) -> Self:
        """Train a conversion model on the speakers' utterances."""

    @abstractmethod
    def convert(self, utterance: VoiceFrames) -> Analysis:
        """Return the F0 and mel-cepstrum of an utterance, converted to the target's voice."""


def log_f0_moments(tracks: Sequence[Floats]) -> tuple[float, float]:
    """Return the mean and standard deviation of log F0 over the voiced frames. There must be some.

    All the tracks are pooled, and the deviation is floored at `_LEAST_DEVIATION`.
    """
    f0 = np.concatenate(tracks, dtype=np.float64)
    logs = np.log(f0[f0 > 0])
    return float(logs.mean()), max(float(logs.std()), _LEAST_DEVIATION)


def convert_f0(f0: Floats, mean: Floats, deviation: Floats) -> Floats:
    """Map an F0 track from the source's log-F0 mean and deviation (index 0) to the target's (index 1).

    An utterance far outside the source's range lands at the edge of the target's, and no farther out.

    The edge is `_FARTHEST` deviations from the mean. Unvoiced frames stay 0, and a track with no voiced frame
    is returned unchanged.
    """
    if not f0.any():
        return f0
    own = log_f0_moments([f0])[0]
    offset = np.clip((own - mean[0]) / deviation[0], -_FARTHEST, _FARTHEST)
    return _transform_f0(f0, own, mean[1] + offset * deviation[1], deviation[1] / deviation[0])


def shift_f0(f0: Floats, mean: float) -> Floats:
    """Transpose an utterance to this mean of log F0, and keep its intervals.

    Unvoiced frames stay 0, and the others are clipped to the range `LOWEST` to `HIGHEST`. A track with no
    voiced frame is returned unchanged.
    """
    return _transform_f0(f0, log_f0_moments([f0])[0], mean, 1.0) if f0.any() else f0


def _transform_f0(f0: Floats, old: float, new: float, scale: float) -> Floats:
    """Map log F0 to new + scale × (log F0 − old), clipped to the pitch range. Unvoiced frames stay 0."""
    logs = new + scale * (np.log(np.maximum(f0, 1)) - old)
    return np.where(f0 > 0, np.exp(np.clip(logs, np.log(LOWEST), np.log(HIGHEST))), 0.0)


@dataclass(frozen=True)
class MixtureBackend(Backend):
    """Conversion by a joint Gaussian mixture of paired source and target frames."""

    needs_source = True

    weight: Floats
    mean: Floats
    covariance: Floats
    global_variance: Floats
    log_f0_mean: Floats
    log_f0_deviation: Floats

    @classmethod
    def learn(cls, training: TrainingData) -> Self:
        """Pair the two speakers' frames, and fit the joint mixture, global variance and pitch statistics.

        Without `components`, their number grows with the amount of speech.

        That is one component per `_PAIRS_PER_COMPONENT` pairs, up to `_MOST_COMPONENTS`. Only speech frames
        are paired, and at most `_MOST_PAIRS` random pairs are used.
        """
        sides = training.source, training.target
        # Deltas come first, so that none spans a pause that is cut out.
        frames = [[with_deltas(u.mcep[:, 1:])[u.is_speech] for u in side] for side in sides]
        source, target = ([own[:, : COEFFICIENTS - 1] for own in side] for side in frames)
        pairs = PAIRINGS[training.pairing](source, target, training.rng)
        sample = training.rng.permutation(len(pairs.source))[:_MOST_PAIRS]
        x, y = (np.concatenate(side)[rows[sample]] for side, rows in zip(frames, pairs, strict=True))
        components = training.components or int(
            np.clip(len(sample) // _PAIRS_PER_COMPONENT, 1, _MOST_COMPONENTS)
        )
        joint = fit_joint(x, y, components, training.rng, rounds=30, tolerance=0.01)
        mean, deviation = np.transpose([log_f0_moments([u.f0[u.is_speech] for u in side]) for side in sides])
        return cls(joint.weights, joint.means, joint.covariances, global_variance(target), mean, deviation)

    def convert(self, utterance: VoiceFrames) -> Analysis:
        """Convert the envelope with the mixture, restore its variance, and map F0 to the target's range.

        The utterance keeps its own c0 and its timing.
        """
        smooth = generate(JointMixture(self.weight, self.mean, self.covariance), utterance.mcep[:, 1:])
        frames = restore_variance(smooth, utterance.is_speech, self.global_variance)
        f0 = convert_f0(utterance.f0, self.log_f0_mean, self.log_f0_deviation)
        return Analysis(f0, np.hstack([utterance.mcep[:, :1], frames]))


@dataclass(frozen=True)
class NeighboursBackend(Backend):
    """Conversion that replaces each frame by the mean of the target's nearest frames.

    As in kNN-VC (Baas et al., 2023), frames are matched by a self-supervised encoder. Here WORLD's frames are
    averaged, so that no neural vocoder is needed.
    """

    needs_source = False
    layers = (2, 4)
    most_seconds = 900

    encoding_mean: Floats
    projection: Floats
    bank_encoding: Floats
    bank_mcep: Floats
    slope: Floats
    global_variance: Floats
    target_log_f0: Floats

    @classmethod
    def learn(cls, training: TrainingData) -> Self:
        """Store the target's frames, including pauses, indexed by their encodings' principal components.

        The target's global variance, mean log F0, and a ridge regression from encodings to mel-cepstra are
        stored too. The source's utterances are not used.
        """
        target = training.target
        rows = [np.minimum(np.rint(u.encoded_at * FRAME_RATE).astype(int), len(u.f0) - 1) for u in target]
        mcep = np.concatenate([with_deltas(u.mcep[:, 1:])[at] for u, at in zip(target, rows, strict=True)])
        is_speech = np.concatenate([u.is_speech[at] for u, at in zip(target, rows, strict=True)])
        encoding = np.concatenate([u.encoding for u in target], dtype=np.float32)
        mean, projection = _principal_components(encoding[is_speech])
        encoding -= mean
        bank = encoding @ projection
        return cls(
            mean,
            projection,
            bank,
            mcep,
            _ridge(bank, mcep - mcep.mean(axis=0), _ENCODING_RIDGE),
            global_variance([u.mcep[u.is_speech, 1:] for u in target]),
            np.array(log_f0_moments([u.f0[u.is_speech] for u in target])[0]),
        )

    def convert(self, utterance: VoiceFrames) -> Analysis:
        """Replace the envelope by a smoothed track of the target's nearest frames, and transpose F0.

        The track is stretched to the target's global variance. The utterance keeps its own c0, timing and
        pitch intervals.
        """
        speech = utterance.is_speech
        projected = (utterance.encoding - self.encoding_mean) @ self.projection
        times = np.arange(len(speech)) / FRAME_RATE
        queries = np.column_stack([np.interp(times, utterance.encoded_at, column) for column in projected.T])
        queries -= queries[speech].sum(axis=0) / (speech.sum() + _PRIOR_FRAMES)
        means = self._look_up(queries.astype(np.float32))
        means += _OWN_SHARE * (_predict(with_deltas(utterance.mcep[:, 1:]), means, speech) - means)
        variances = np.broadcast_to(self.bank_mcep.var(axis=0) + 1e-8, means.shape)
        frames = restore_variance(most_likely_trajectory(means, variances), speech, self.global_variance)
        f0 = shift_f0(utterance.f0, float(self.target_log_f0))
        return Analysis(f0, np.hstack([utterance.mcep[:, :1], frames]))

    def _look_up(self, queries: Floats) -> Floats:
        """Return the mean mel-cepstrum of each query's nearest target frames by cosine.

        A linear map corrects for part of the difference between the query and its neighbours.

        Up to `_NEIGHBOURS` frames are averaged, and the result includes their deltas.
        """
        bank = self.bank_encoding
        directions = unit_length(bank)
        residuals = self.bank_mcep - _ENCODING_SHARE * bank @ self.slope
        count = min(_NEIGHBOURS, len(bank))
        nearest = ((some @ directions.T).argpartition(-count)[:, -count:] for some in pieces(queries, _BLOCK))
        means = np.concatenate([residuals[rows].mean(axis=1) for rows in nearest], dtype=np.float64)
        return means + _ENCODING_SHARE * queries @ self.slope


def _principal_components(frames: Floats) -> tuple[Floats, Floats]:
    """Return the frames' mean, and the matrix that standardises them and projects on their main axes.

    At most `_DIMS` axes are kept.
    """
    mean = frames.mean(axis=0)
    deviation = np.maximum(frames.std(axis=0), 1e-6)
    standard = (frames - mean) / deviation
    axes = np.linalg.eigh(standard.T @ standard)[1][:, ::-1][:, :_DIMS]
    return mean, axes / deviation[:, None]


def _predict(own: Floats, wanted: Floats, speech: Mask) -> Floats:
    """Return the ridge-regression prediction of `wanted` from `own`, fitted on the speech frames.

    Every frame is predicted. With fewer than two speech frames, `wanted` is returned unchanged.
    """
    if speech.sum() < 2:
        return wanted
    standard = (own - own[speech].mean(axis=0)) / np.maximum(own[speech].std(axis=0), 1e-6)
    mean = wanted[speech].mean(axis=0)
    return np.asarray(
        mean + standard @ _ridge(standard[speech], wanted[speech] - mean, _OWN_RIDGE * speech.sum())
    )


def _ridge(x: Floats, y: Floats, penalty: float) -> Floats:
    """Return the coefficients of a ridge regression of `y` on `x`, with no intercept."""
    return np.linalg.solve(x.T @ x + penalty * np.eye(x.shape[1]), x.T @ y)


BACKENDS: dict[str, type[Backend]] = {"mixture": MixtureBackend, "neighbours": NeighboursBackend}


def analyse(samples: Floats, rate: int, *, level_top: bool = False) -> VoiceFrames:
    """Return the WORLD mel-cepstrum, F0 and speech mask of a waveform.

    See `world.analyse` for `level_top`.
    """
    f0, mcep = world.analyse(samples, rate, level_top=level_top)
    # A frame of band powers is centred a frame and a half later than WORLD's of the same number.
    is_speech = np.pad(detect_speech(mel_power(samples, rate)).mask, (1, len(f0)))[: len(f0)]
    return VoiceFrames(mcep, f0, is_speech)
