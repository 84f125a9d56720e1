"""Find and read each speaker's frames, shared prompts and embeddings."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Annotated, Any, NamedTuple, overload

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from voicespace.acoustics.arrays import Floats, Integers, starts_of, stream, unit_length
from voicespace.acoustics.dtw import Takes, dtw_costs
from voicespace.acoustics.mfcc import COEFFICIENTS
from voicespace.acoustics.speech import speech_span
from voicespace.data.corpus import Corpus, one_take_each
from voicespace.data.models import WESPEAKER, ModelName, Pretrained, track_model, x_vector, x_vectors
from voicespace.engine import cluster
from voicespace.engine.building import Chunk, Job, Recipe, Task, build, earlier_result
from voicespace.engine.options import Flag
from voicespace.metrics.base import Speech, Treatment
from voicestore.inputs.audio import Clip, Raw
from voicestore.store import schema
from voicestore.store.results import ROOT, Result, rows_in
from voicestore.store.utterances import CLIP, ChunkCache, FrameReader, clips_of, raw_of, vectors_of
from voicestore.store.workspace import Workspace

MODEL_HELP = (
    f"A trained speaker model: `{WESPEAKER}`, an ONNX file, a folder, or a name on the Hugging Face hub."
)

# The option of a command that can use the workspace's earlier model.
SpeakerModel = Annotated[
    ModelName | None,
    Flag(f"{MODEL_HELP} Default: the one used last; `none` uses none.", "MODEL", keyed=False),
]

_FEWEST_A_CHUNK = 8
_MOST_A_CHUNK = 1024
_CHUNKS = 48

_SPEAKERS = 24
_TRIALS = 200
# For takes over 6 s, only the first 12 s are compared, at a third of the frame rate.
_LONG = 600
_COMPARED = 1200
_STEP = 3
# The fraction of trials in which the same prompt must be the nearer. Chance gives a half.
_LEAST_SHARE = 0.8
# One noisy word is often nearer to another word, so single words need a lower fraction, given enough trials.
_LEAST_SHARE_OF_WORDS = 0.68
_WORD_FRAMES = 100
_ENOUGH_TRIALS = 50


def take_vectors(workspace: Workspace, features: Result, model: Pretrained) -> Result:
    """Return the `embeddings` result: a speaker embedding for each take. Only new takes are embedded."""
    options = {"model": model.weights}
    recipe = Recipe("embeddings", 1, options, {"features": features}, watched=track_model(model))
    return build(workspace, recipe, partial(_compute_embeddings, features, model))


def _compute_embeddings(features: Result, model: Pretrained, job: Job) -> xr.Dataset:
    """Write every take's embedding in parallel chunks, and return the rest of the dataset.

    Embeddings that an earlier result has from the same model are reused.
    """
    corpus = Corpus.as_ingested(job.workspace, features)
    keys = corpus.content_keys
    earlier = earlier_result(job)
    if earlier and earlier.attrs["options"] != job.recipe.options:
        earlier = None
    rows = rows_in(earlier, "content_key", keys.tolist())
    takes = corpus.takes[CLIP]
    dims = earlier.metadata("embedding")["shape"][1] if earlier else len(x_vector(model, np.zeros(1), 16000))
    size = int(np.clip(len(keys) // _CHUNKS + 1, _FEWEST_A_CHUNK, _MOST_A_CHUNK))
    job.declare("embedding", (len(keys), dims), (size, dims))
    tasks = []
    raw = raw_of(features)
    for first in range(0, len(keys), size):
        chunk = ("embedding", (first // size, 0))
        own = rows[first : first + size]
        new = takes.iloc[first + np.flatnonzero(own < 0)]
        tasks.append(Task(partial(_embed_chunk, chunk, model, new, raw, earlier, own, dims), chunks=[chunk]))
    job.run("running the speaker model", tasks)
    return schema.dataset("embeddings", content_key=keys).assign_attrs(model=model.name)


def _embed_chunk(
    chunk: Chunk,
    model: Pretrained,
    new: pd.DataFrame,
    raw: Raw | None,
    earlier: Result | None,
    rows: Integers,
    dims: int,
) -> dict[Chunk, Floats]:
    """Return one chunk of unit-length embeddings (takes, dims), copied from `earlier` or computed.

    `rows` has each take's index in the `earlier` result, or -1 for each of the `new` takes.
    """
    vectors = np.empty((len(rows), dims), np.float32)
    if earlier:
        vectors[rows >= 0] = vectors_of(earlier, rows[rows >= 0])
    if len(new):
        vectors[rows < 0] = unit_length(np.nan_to_num(x_vectors(model, clips_of(new, raw))))
    return {chunk: vectors}


class Plan(NamedTuple):
    """The locations of one speaker's takes and units among the stored frames.

    Attributes:
        utterances: Rows of (first frame in the store, frames).
        unit: The names of their units.
        unit_spans: Rows of (first frame among the speaker's own, frames).
        takes: The utterances' positions in `features`.
        clips: Their audio, where they are only parts of takes and a speaker model must embed them.
        wrong: The units to leave out, for a metric that finds units of its own.
    """

    utterances: Integers
    unit: NDArray[np.str_] = np.empty(0, str)
    unit_spans: Integers = np.empty((0, 2), np.int64)
    takes: Integers = np.empty(0, np.int64)
    clips: Sequence[Clip] = ()
    wrong: Collection[str] = ()


def unit_table(
    utterances: pd.DataFrame, labels: Result | None, wrong: Collection[tuple[str, str]]
) -> pd.DataFrame:
    """Return the stretches of speech (units) that two or more speakers share, a row per speaker and unit.

    Units are breath groups where a take has them, and otherwise whole prompts. The (speaker, unit or prompt)
    pairs in `wrong` are omitted. The index is the take that holds the unit.

    The columns are `speaker`, `prompt`, `unit`, `first_frame` and `frames`. Only one take of each speaker and
    prompt is used. The breath groups come from `labels`, which may be None.
    """
    takes = one_take_each(utterances)
    units = takes[["speaker", "prompt", "first_frame", "frames"]].assign(unit=takes.prompt)
    if labels:
        groups = pd.DataFrame(
            {
                column: labels.read(f"group_{name}")
                for column, name in [("unit", "name"), ("first_frame", "start"), ("frames", "count")]
            },
            index=labels.read("group_utterance"),
        ).join(takes[["speaker", "prompt"]], how="inner")
        if len(groups):
            units = pd.concat([units.drop(groups.index), groups])
    if wrong:
        listed = (
            pd.MultiIndex.from_frame(units[["speaker", name]]).isin(wrong) for name in ("unit", "prompt")
        )
        units = units[~np.logical_or(*listed)]
    units = units.iloc[np.lexsort((units.first_frame, units.index))].drop_duplicates(
        ["speaker", "unit"], keep="last"
    )
    return units[units.duplicated("unit", keep=False)]


def make_plans(
    speakers: Sequence[str], utterances: pd.DataFrame, units: pd.DataFrame | None = None
) -> list[Plan]:
    """Return a `Plan` for each speaker, which locates their takes and, if given, their `units`.

    Without `units`, the plans also carry the utterances' `clip` column, if there is one.
    """
    spans = utterances[["first_frame", "frames"]].to_numpy()
    own_rows = utterances.groupby("speaker").indices
    rows = [own_rows.get(speaker, np.empty(0, int)) for speaker in speakers]
    if units is None:
        clips = utterances["clip"].to_numpy() if "clip" in utterances else None
        takes = utterances.index.to_numpy()
        return [
            Plan(spans[own], takes=takes[own], clips=() if clips is None else [*clips[own]]) for own in rows
        ]
    shift = utterances.groupby("speaker").frames.cumsum() - utterances.frames - utterances.first_frame
    unit_spans = np.column_stack([units.first_frame.to_numpy() + shift[units.index].to_numpy(), units.frames])
    names = units.unit.to_numpy(str)
    own_units = units.groupby("speaker").indices
    unit_rows = [own_units.get(speaker, np.empty(0, int)) for speaker in speakers]
    return [Plan(spans[own], names[at], unit_spans[at]) for own, at in zip(rows, unit_rows, strict=True)]


@dataclass(frozen=True)
class Speeches(Sequence[Speech]):
    """A sequence of speakers' `Speech`, read one at a time, so that memory does not grow with the corpus.

    Phones are read if there are `labels`, and the takes' vectors if there are `embeddings`, from `model`.
    """

    features: Result
    treatment: Treatment
    plans: Sequence[Plan]
    labels: Result | None = None
    model: Pretrained | None = None
    embeddings: Result | None = None
    # So that the passes over a small corpus share one reading of it.
    cache: ChunkCache = field(default_factory=lambda: ChunkCache(2**27))

    def __len__(self) -> int:
        return len(self.plans)

    def of(self, speakers: Integers) -> "Speeches":
        """Return the sequence of only the speakers with these indices."""
        return replace(self, plans=[self.plans[k] for k in speakers])

    @overload
    def __getitem__(self, index: int) -> Speech: ...
    @overload
    def __getitem__(self, index: slice) -> "Speeches": ...
    def __getitem__(self, index: int | slice) -> "Speech | Speeches":
        if isinstance(index, slice):
            return replace(self, plans=self.plans[index])
        plan = self.plans[index]

        def read(result: Result | None, name: str, nothing: NDArray[Any]) -> NDArray[Any]:
            if result is None or not len(plan.utterances):
                return nothing
            return FrameReader(result, name, self.cache).joined(*plan.utterances.T)

        return Speech(
            read(self.features, "mfcc", np.empty((0, COEFFICIENTS), np.float32)),
            read(self.features, "is_speech", np.empty(0, bool)),
            plan.utterances[:, 1],
            self.features.attrs["sample_rate"],
            self.treatment,
            read(self.labels, "phone", np.empty(0, np.int16)),
            read(self.labels, "phone_onset", np.empty(0, bool)),
            plan.unit,
            plan.unit_spans[:, 0],
            plan.unit_spans[:, 1],
            self._vectors(plan),
            plan.wrong,
        )

    def _vectors(self, plan: Plan) -> Floats:
        """Return the embeddings (takes, dims) of a plan's takes, or an empty array if there are none.

        They are computed if the plan has clips, and otherwise read from the stored embeddings.
        """
        if self.model and plan.clips:
            return x_vectors(self.model, plan.clips)
        return vectors_of(self.embeddings, plan.takes, self.cache) if self.embeddings else np.empty((0, 0))


def why_not_parallel(features: Result, takes: pd.DataFrame, seed: int) -> str | None:
    """Return why takes with the same prompt name seem to have different words, or None if they agree.

    On a sample, the DTW cost between takes of one prompt is compared with the cost between two prompts.

    The takes agree if the same prompt is nearer in at least `_LEAST_SHARE` of the trials, or
    `_LEAST_SHARE_OF_WORDS` for single words. The result is also None if no prompt is shared.
    """
    trials = _draw_trials(takes, stream(seed, "parallel"))
    if not trials:
        return None
    used = takes.loc[sorted({take for trial in trials for take in trial})]
    # The speaker's mean is taken off, and not the take's, which in one word is most of its vowel.
    speeches = Speeches(features, "centred", make_plans(sorted(set(used.speaker)), used))
    call = partial(_trial_costs, speeches, used.sort_values("speaker", kind="stable").index.tolist(), trials)
    same, different = cluster.run("checking the prompts", [call], needs=[features.path / ROOT])[0].T
    words = used.speech_frames.median() < _WORD_FRAMES and len(set(trials)) >= _ENOUGH_TRIALS
    if (share := np.mean(same < different)) >= (_LEAST_SHARE_OF_WORDS if words else _LEAST_SHARE):
        return None
    return (
        "takes with the same prompt name do not seem to say the same words: their DTW cost is "
        f"{same.mean():.2f}, against {different.mean():.2f} between different prompts, and the lower in "
        f"only {share:.0%} of {len(trials)} trials"
    )


def _draw_trials(takes: pd.DataFrame, rng: np.random.Generator) -> list[tuple[int, int, int]]:
    """Draw random triples of take indices, to test whether takes of one prompt have the same words.

    A triple is a take, a second speaker's take of that prompt, and another take by the second speaker. If
    that speaker has no other take, the third index repeats the second.

    There are `_TRIALS` triples, among at most `_SPEAKERS` speakers, or none if no prompt is shared.
    """
    shared = takes[takes.duplicated("prompt", keep=False)]
    names = shared.speaker.to_numpy()
    readers = [names[rows] for rows in shared.groupby("prompt").indices.values()]
    # Few speakers, so that few chunks are read.
    sample: set[str] = set()
    for k in rng.integers(len(readers), size=_SPEAKERS // 2) if readers else []:
        sample.update(rng.choice(readers[k], 2, replace=False).tolist())
    takes = takes[takes.speaker.isin(sample)]
    speaker = takes.speaker.to_numpy()
    index = takes.index.tolist()
    prompts = [rows for rows in takes.groupby("prompt").indices.values() if len(rows) > 1]
    own = takes.groupby("speaker").indices
    trials: list[tuple[int, int, int]] = []
    while prompts and len(trials) < _TRIALS:
        first, second = rng.choice(prompts[rng.integers(len(prompts))], 2, replace=False)
        others = np.setdiff1d(own[str(speaker[second])], second, assume_unique=True)
        trials.append((index[first], index[second], index[rng.choice(others) if len(others) else second]))
    return trials


def _trial_costs(speeches: Speeches, takes: Sequence[int], trials: Sequence[tuple[int, int, int]]) -> Floats:
    """Return each trial's DTW cost to the same prompt and to the other take, with shape (trials, 2).

    `takes` has the indices of the takes of `speeches`, in order.

    Silence at the ends of a take is trimmed. If the first take has over `_LONG` frames, only the starts are
    compared, at a lower frame rate. Where the third take repeats the second, it is reversed.
    """
    spans = (
        speech.frames[first:][speech_span(speech.is_speech[first : first + count])]
        for speech in speeches
        for first, count in zip(starts_of(speech.lengths), speech.lengths, strict=True)
    )
    frames = dict(zip(takes, spans, strict=True))
    costs = []
    for first, second, third in trials:
        # If the speaker has only one take, the reversed take stands in for other words.
        other = frames[third] if third != second else frames[second][::-1]
        three = [frames[first], frames[second], other]
        if len(frames[first]) > _LONG:
            three = [take[:_COMPARED:_STEP] for take in three]
        costs.append(dtw_costs(Takes.of(three[:1]), Takes.of(three[1:]))[0])
    return np.array(costs)
