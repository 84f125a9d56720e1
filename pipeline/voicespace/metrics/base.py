"""What a metric is given, and what it must provide."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np

from voicespace.acoustics.arrays import Arrays, Floats, join
from voicespace.metrics import hubs
from voicespace.metrics.speech import Speech, Treatment
from voicespace.metrics.vectors import exact_distances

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


class Notice(NamedTuple):
    """A sentence for the user. The first few `names` are put where it has `{}`."""

    text: str
    names: Sequence[str] = ()


class Diagnostics(NamedTuple):
    """Further variables of the `distances` result, and sentences for the user."""

    variables: Mapping[str, Any] = {}
    notices: Sequence[Notice] = ()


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
    hub_exponent: ClassVar[float] = hubs.PARTIAL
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
