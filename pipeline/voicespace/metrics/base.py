"""What all metrics share: their input, their tuned constants and their interface.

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

# Sample sizes that bound the work on a large corpus. Each was chosen for its cost.
BACKGROUND_SPEAKERS = 128
RELIABILITY_SPEAKERS = 48
# In a corpus too large for a full matrix, a speaker's neighbours are sought among this many others.
LANDMARKS = 2000

# dtw averages this many frames into one. Chosen on 143 readers of the Speech Accent Archive.
DTW_STEP = 2
# DTW costs differ between pairs by a few per cent, and other metrics by tens. Raised to this power, they
# influence a selection in proportion to their weight. Chosen on rooms.
DTW_POWER = 4
# A prompt with this many frames of speech is cut into groups. Single sentences have fewer, and lose little.
LONG_PROMPT = 500
# The number of takes that are averaged into a long prompt's template. Chosen for its cost.
TEMPLATE_TAKES = 16


# The feature normalisations. `Speech.frames` maps each to its function in `acoustics.normalising`.
Treatment = Literal["normalised", "rebanded", "narrowed", "centred", "none"]

# What a metric needs besides the frames: nothing, shared prompts, phone labels, or embeddings.
Need = Literal["speech", "units", "phones", "embeddings"]


def _no_integers() -> Integers:
    """Return an empty integer array."""
    return np.empty(0, np.int64)


@dataclass(frozen=True)
class Speech:
    """One speaker's utterances, concatenated. Fields that the metric does not need are left empty.

    Attributes:
        cepstra: c0 to c13, as stored. Shape (frames, coefficients).
        is_speech: Whether each frame is speech.
        lengths: The number of frames in each utterance.
        rate: The sample rate of the analysis.
        treatment: The normalisation that turns `cepstra` into `frames`.
        phone: For each frame, its index in the phone names, or -1.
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
        """The normalised features that the metrics compare. Shape (frames, coefficients).

        `treatment` selects `normalise` ("normalised"), `normalise_on_16k_bands` ("rebanded"), `band_limit`
        ("narrowed") or `centre` ("centred"). With "none", the frames are c1 to c13 unchanged.
        """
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
    """Return the concatenated frame indices of the spans with these starts and lengths."""
    return np.repeat(starts - starts_of(counts), counts) + np.arange(counts.sum())


class Unavailable(Exception):
    """A metric cannot be computed on this corpus. The message gives the reason."""


@dataclass(frozen=True)
class Settings:
    """What the metrics know of the user's options and of the corpus as a whole.

    Attributes:
        published: Whether to follow the Neologos paper's definitions to the letter.
        screen: Whether to set aside takes that do not match their prompt.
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
    """A warning for the user. The first few `names` replace the `{}` in `text`."""

    text: str
    names: Sequence[str] = ()


class Diagnostics(NamedTuple):
    """A metric's extra variables for the `distances` result, and its warnings for the user."""

    variables: Mapping[str, Any] = {}
    notices: Sequence[MetricWarning] = ()


@dataclass(frozen=True)
class Metric(ABC):
    """A distance between speakers, in three steps: a background, a model of each speaker, and comparisons.

    A speaker's model may depend only on their speech and the background, and a distance only on two
    models and the background. So a corpus can grow without recomputing its old speakers.
    """

    settings: Settings = field(default_factory=Settings)

    needs: ClassVar[Need] = "speech"
    # The default feature normalisation. "normalised" is the most robust to rooms. "narrowed" keeps more of
    # what makes a voice typical or rare.
    treatment: ClassVar[Treatment] = "normalised"
    # The strength of the hub correction. See `corrections`.
    hub_exponent: ClassVar[float] = corrections.PARTIAL
    # The options of `distances` that change this metric and no other.
    own_options: ClassVar[tuple[str, ...]] = ()
    # What `compare` returns for each pair beside `distance`.
    pair_counts: ClassVar[tuple[str, ...]] = ()
    # The number of blocks of speakers on each side of one comparison. A cheap metric should use more.
    blocks_a_tile: ClassVar[int] = 1

    def check(self) -> None:  # noqa: B027
        """Raise `Unavailable` if the settings rule this metric out.

        By default nothing is ruled out.
        """

    def background(self, sample: Sequence[Speech], rng: np.random.Generator) -> Arrays:
        """Fit the background model that all speakers share, from a sample of speakers who have data.

        By default there is no background, and the result is empty.
        """
        return {}

    @abstractmethod
    def model(self, speech: Speech, background: Arrays) -> Arrays:
        """Return one speaker's model, including `usable_frames` of shape (1,).

        It is stored, so keep it small.
        """

    def models(self, speeches: Iterable[Speech], background: Arrays) -> list[Arrays]:
        """Return the model of each speaker in a block."""
        return [self.model(speech, background) for speech in speeches]

    def block(self, models: Sequence[Arrays], speeches: Sequence[Speech]) -> Arrays:
        """Join several speakers' models along the first axis, into the block that `compare` takes.

        `speeches` have their frames but no labels or units, and are read only if used.
        """
        return join(models)

    @abstractmethod
    def compare(self, a: Arrays, b: Arrays, background: Arrays) -> Arrays:
        """Return `distance`, of shape (a, b), between two blocks of speakers.

        For the same block, `a is b`.
        """

    def diagnostics(self, everyone: Arrays, background: Arrays, speakers: Sequence[str]) -> Diagnostics:
        """Return extra result variables and warnings, given the joined models of all speakers.

        By default there are none.
        """
        return Diagnostics()


class VectorMetric(Metric):
    """A metric that represents each speaker by one vector, as in `Vectors`. It scales to any corpus size."""

    # 1 for a squared Euclidean distance or a cosine, and ½ for a Euclidean one.
    power: ClassVar[float] = 1.0

    @abstractmethod
    def vector(self, speech: Speech, background: Arrays) -> Floats:
        """Return one speaker's vector. It must be finite even if the speaker has no speech."""

    def model(self, speech: Speech, background: Arrays) -> Arrays:
        """Return the speaker's vector and number of speech frames."""
        vector = self.vector(speech, background).astype(np.float32)
        return {"vector": vector[None], "usable_frames": speech.is_speech.sum(keepdims=True)}

    def compare(self, a: Arrays, b: Arrays, background: Arrays) -> Arrays:
        """Return half the squared Euclidean distance between each pair of vectors, raised to `power`."""
        return {"distance": exact_distances(a["vector"], b["vector"], self.power)}
