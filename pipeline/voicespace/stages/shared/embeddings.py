"""Each take's vector from a trained speaker model: computed once, and kept for all commands."""

from functools import partial
from typing import Annotated

import numpy as np
import pandas as pd
import xarray as xr

from voicespace.acoustics.arrays import Floats, Integers, unit_length
from voicespace.engine.building import Chunk, Job, Recipe, Task, build, earlier_result
from voicespace.engine.options import Flag
from voicespace.stages.shared.corpus import Corpus
from voicespace.stages.shared.model_choice import watching
from voicespace.stages.shared.pretrained import WESPEAKER, ModelName, Pretrained, x_vector, x_vectors
from voicestore.inputs.audio import Raw
from voicestore.store import schema
from voicestore.store.chunks import chunk_shape
from voicestore.store.frames import ChunkCache
from voicestore.store.results import Result, rows_in
from voicestore.store.utterances import CLIP, clips_of, raw_of
from voicestore.store.workspace import Workspace

MODEL_HELP = (
    f"A trained speaker model: `{WESPEAKER}`, an ONNX file, a folder, or a name on the Hugging Face hub."
)

# The option of a command that can use the workspace's earlier model.
SpeakerModel = Annotated[
    ModelName | None,
    Flag(f"{MODEL_HELP} Default: the one used last; `none` uses none.", "MODEL", keyed=False),
]

_FEWEST_A_CHUNK, _MOST_A_CHUNK, _CHUNKS = 8, 1024, 48


def take_vectors(workspace: Workspace, features: Result, model: Pretrained) -> Result:
    """The `embeddings` result. Only the takes that the workspace has no vector for are heard."""
    options = {"model": model.weights}
    recipe = Recipe("embeddings", 1, options, {"features": features}, watched=watching(model))
    return build(workspace, recipe, partial(_compute, features, model))


def vectors_of(
    embeddings: Result, takes: Integers, cache: ChunkCache | None = None, name: str = "embedding"
) -> Floats:
    """Return the rows of the variable `name` for the takes at these positions in `features`."""
    size, dims = chunk_shape(embeddings.metadata(name))
    vectors, cache = np.empty((len(takes), dims), np.float32), cache or ChunkCache()
    chunks, within = np.divmod(takes, size)
    order = np.argsort(chunks, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(chunks[order])) + 1) if len(takes) else ():
        vectors[rows] = cache.chunk(embeddings, name, int(chunks[rows[0]]))[within[rows]]
    return vectors


def _compute(features: Result, model: Pretrained, job: Job) -> xr.Dataset:
    corpus = Corpus.as_ingested(job.workspace, features)
    keys, earlier = corpus.content_keys, earlier_result(job)
    if earlier and earlier.attrs["options"] != job.recipe.options:
        earlier = None
    rows, takes = rows_in(earlier, "content_key", keys.tolist()), corpus.takes[CLIP]
    dims = earlier.metadata("embedding")["shape"][1] if earlier else len(x_vector(model, np.zeros(1), 16000))
    size = int(np.clip(len(keys) // _CHUNKS + 1, _FEWEST_A_CHUNK, _MOST_A_CHUNK))
    job.declare("embedding", (len(keys), dims), (size, dims))
    tasks, raw = [], raw_of(features)
    for first in range(0, len(keys), size):
        chunk, own = ("embedding", (first // size, 0)), rows[first : first + size]
        new = takes.iloc[first + np.flatnonzero(own < 0)]
        tasks.append(Task(partial(_chunk, chunk, model, new, raw, earlier, own, dims), chunks=[chunk]))
    job.run("running the speaker model", tasks)
    return schema.dataset("embeddings", content_key=keys).assign_attrs(model=model.name)


def _chunk(
    chunk: Chunk,
    model: Pretrained,
    new: pd.DataFrame,
    raw: Raw | None,
    earlier: Result | None,
    rows: Integers,
    dims: int,
) -> dict[Chunk, Floats]:
    """`rows` are the takes' places in the `earlier` result, with -1 for each of the `new` ones."""
    vectors = np.empty((len(rows), dims), np.float32)
    if earlier:
        vectors[rows >= 0] = vectors_of(earlier, rows[rows >= 0])
    if len(new):
        vectors[rows < 0] = unit_length(np.nan_to_num(x_vectors(model, clips_of(new, raw))))
    return {chunk: vectors}
