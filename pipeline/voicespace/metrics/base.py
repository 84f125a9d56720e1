"""What every metric has in common: the speech that it is given, its tuned constants and its interface.

"Rooms" means CREMA-D in simulated rooms, on other draws than those that the `robustness` benchmark reports.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from voicespace.acoustics.arrays import Arrays, Floats, Integers, Mask, join, starts_of
from voicespace.acoustics.normalising import band_limit, centre, normalise, normalise_on_16k_bands
from voicespace.metrics import corrections
from voicespace.metrics.vectors import exact_distances

# Samples that bound the work on a large pool. Each was chosen for its cost.
BACKGROUND_SPEAKERS, RELIABILITY_SPEAKERS = 128, 48
# In a pool too large for a matrix, a speaker's neighbours are sought among so many others.
LANDMARKS = 2000

# dtw averages so many frames into one. Chosen on 143 readers of the Speech Accent Archive.
DTW_STEP = 2
# Its costs differ between pairs by a few per cent, and other metrics by tens. Raised to this power, they sway
# a selection as much as their weight says. Chosen on rooms.
DTW_POWER = 4
# A prompt with this many frames of speech is cut into groups. Single sentences have fewer, and lose little.
LONG_PROMPT = 500
# The takes that are averaged into its template. Chosen for its cost.
TEMPLATE_TAKES = 16


# The first four are the functions of `acoustics.normalising`.
Treatment = Literal["normalised", "rebanded", "narrowed", "centred", "none"]


def _no_integers() -> Integers:
    return np.empty(0, np.int64)


@dataclass(frozen=True)
class Speech:
    """A speaker's utterances, end to end. What a metric does not say that it needs is left empty.

    Attributes:
        cepstra: c0 to c13, as stored. Shape (frames, coefficients).
        is_speech: For each frame.
        lengths: The number of frames in each utterance.
        rate: The sample rate of the analysis.
        treatment: How `frames` comes from `cepstra`.
        phone: For each frame, its place among the phone names, or -1.
        phone_onset: For each frame, whether a phone starts there.
        unit: The names of the speaker's units: the prompts or breath groups that others have too.
        unit_start: The first frame of each unit.
        unit_count: The number of frames in each unit.
        wrong: The names of the units that the user wants left out.
        embeddings: A pretrained model's vector for each utterance.
    """

    cepstra: Floats
    is_speech: Mask
    lengths: Integers
    rate: int
    treatment: Treatment = "normalised"
    phone: Integers = field(default_factory=_no_integers)
    phone_onset: Mask = field(default_factory=lambda: np.empty(0, bool))
    unit: NDArray[np.str_] = field(default_factory=lambda: np.empty(0, str))
    unit_start: Integers = field(default_factory=_no_integers)
    unit_count: Integers = field(default_factory=_no_integers)
    embeddings: Floats = field(default_factory=lambda: np.empty((0, 0)))
    wrong: Collection[str] = ()

    @cached_property
    def frames(self) -> Floats:
        """What the metrics compare. Shape (frames, coefficients)."""
        if self.treatment == "normalised":
            return normalise(self.cepstra, self.is_speech, self.lengths, self.rate)
        if self.treatment == "rebanded":
            return normalise_on_16k_bands(self.cepstra, self.is_speech, self.lengths, self.rate)
        if self.treatment == "narrowed":
            return band_limit(self.cepstra, self.is_speech, self.rate)
        if self.treatment == "centred":
            return centre(self.cepstra, self.is_speech)
        return np.ascontiguousarray(self.cepstra[:, 1:])

    @property
    def spoken(self) -> Floats:
        """The frames that are speech."""
        return self.frames.compress(self.is_speech, axis=0)


def rows_of(starts: Integers, counts: Integers) -> Integers:
    """The frames of some spans, one span after another."""
    return np.asarray(np.repeat(starts - starts_of(counts), counts) + np.arange(counts.sum()))


# Beside the frames: shared units, phone labels, or a pretrained model's vectors.
Need = Literal["speech", "units", "phones", "embeddings"]


class Unavailable(Exception):
    """The corpus does not allow a metric. The message is the reason."""


@dataclass(frozen=True)
class Settings:
    """What the metrics know of the user's options and of the corpus as a whole.

    Attributes:
        published: Whether to follow the Neologos paper's definitions to the letter.
        screen: Whether to set aside takes that are unlike their unit.
        vowels: For a, i or u, the phones that the user wants counted as it.
        phones: The names of the phones, in the order of `Speech.phone`.
        usual_units: How many units the median speaker has.
        long_prompts: The prompts that have no breath groups, and are long enough to be cut into some.
        half: 0 or 1, to use only that half of each take's units, for measuring reliability.
    """

    published: bool = False
    screen: bool = True
    vowels: Mapping[str, Sequence[str]] = field(default_factory=dict)
    phones: Sequence[str] = ()
    usual_units: int = 0
    long_prompts: Collection[str] = ()
    half: int | None = None


class MetricWarning(NamedTuple):
    """A sentence for the user. The first few `names` are put where it has `{}`."""

    text: str
    names: Sequence[str] = ()


class Diagnostics(NamedTuple):
    """Further variables of the `distances` result, and sentences for the user."""

    variables: Mapping[str, Any] = {}
    notices: Sequence[MetricWarning] = ()


@dataclass(frozen=True)
class Metric(ABC):
    """A distance between speakers, in three steps: a background, a model of each speaker, and comparisons.

    A speaker's model may depend only on their speech and the background, and a distance only on two
    models and the background. That is what lets a pool grow without redoing its old speakers.
    """

    settings: Settings = field(default_factory=Settings)

    needs: ClassVar[Need] = "speech"
    # Its frames by default. Normalised ones hold best under a room; narrowed ones keep more of what
    # makes a voice typical or rare.
    treatment: ClassVar[Treatment] = "normalised"
    # How far its hubs are corrected.
    hub_exponent: ClassVar[float] = corrections.PARTIAL
    # The options of `distances` that change this metric and no other.
    own_options: ClassVar[tuple[str, ...]] = ()
    # What `compare` returns for each pair beside `distance`.
    pair_counts: ClassVar[tuple[str, ...]] = ()
    # How many blocks of speakers go on each side of one comparison. More suit a cheap one.
    blocks_a_tile: ClassVar[int] = 1

    def check(self) -> None:  # noqa: B027
        """Raise `Unavailable` if the settings rule this metric out."""

    def background(self, sample: Sequence[Speech], rng: np.random.Generator) -> Arrays:
        """What all speakers' models share, from a bounded sample of those who have data."""
        return {}

    @abstractmethod
    def model(self, speech: Speech, background: Arrays) -> Arrays:
        """One speaker's arrays, with `usable_frames` of shape (1,). They are stored, so keep them small."""

    def models(self, speeches: Iterable[Speech], background: Arrays) -> list[Arrays]:
        """The models of a block of speakers."""
        return [self.model(speech, background) for speech in speeches]

    def block(self, models: Sequence[Arrays], speeches: Sequence[Speech]) -> Arrays:
        """Some speakers as `compare` takes them: their models' arrays, joined along the first axis.

        `speeches` have their frames but no labels or units, and are read only if used.
        """
        return join(models)

    @abstractmethod
    def compare(self, a: Arrays, b: Arrays, background: Arrays) -> Arrays:
        """`distance`, of shape (a, b), between two blocks. Where they are the same block, `a is b`."""

    def diagnostics(self, everyone: Arrays, background: Arrays, speakers: Sequence[str]) -> Diagnostics:
        """What else there is to say, given the joined models of the whole pool."""
        return Diagnostics()


class VectorMetric(Metric):
    """A metric under which each speaker is one vector, as in `Vectors`. It serves a pool of any size."""

    # 1 for a squared Euclidean distance or a cosine, and ½ for a Euclidean one.
    power: ClassVar[float] = 1.0

    @abstractmethod
    def vector(self, speech: Speech, background: Arrays) -> Floats:
        """One speaker's. It must be finite even if they have no speech."""

    def model(self, speech: Speech, background: Arrays) -> Arrays:
        vector = self.vector(speech, background).astype(np.float32)
        return {"vector": vector[None], "usable_frames": speech.is_speech.sum(keepdims=True)}

    def compare(self, a: Arrays, b: Arrays, background: Arrays) -> Arrays:
        return {"distance": exact_distances(a["vector"], b["vector"], self.power)}
