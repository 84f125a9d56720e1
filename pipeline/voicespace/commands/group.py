"""`group`: assign speaker ids to takes that have none, by clustering a speaker model's embeddings."""

import logging
import tempfile
from contextlib import ExitStack
from dataclasses import KW_ONLY, replace
from functools import partial
from itertools import count, islice
from typing import Annotated, Any

import numpy as np
import pandas as pd
import xarray as xr

from voicespace.acoustics.arrays import Integers
from voicespace.commands.ingest.audio import AudioFiles
from voicespace.commands.ingest.command import ingest
from voicespace.commands.ingest.features import Extraction, store_measures
from voicespace.commands.ingest.options import Corpora, IngestOptions
from voicespace.data.corpus import Corpus
from voicespace.data.models import WESPEAKER, ModelName, Pretrained
from voicespace.data.speech import MODEL_HELP, take_vectors
from voicespace.engine import cluster
from voicespace.engine.options import Flag, Force, Location, Names, Options, command, listed, option
from voicespace.identity.grouping import assign_to_ids, find_people
from voicestore.errors import InputError
from voicestore.files import locate
from voicestore.ids import Ids
from voicestore.inputs.corpus import LAYOUTS, TAKE_COLUMNS, Listing, read_corpora
from voicestore.inputs.corpus.source import posix_path
from voicestore.outputs.writer import Writer
from voicestore.store import schema
from voicestore.store.results import ROOT, Result
from voicestore.store.utterances import column, vectors_of
from voicestore.store.workspace import Workspace

log = logging.getLogger("voicespace")

# Time grows with the square of the number of takes. At this limit, clustering takes as long as embedding.
MOST_TAKES = 1_000_000


class GroupOptions(Options):
    """The options of `group`."""

    corpus: Annotated[
        Corpora,
        Flag("A folder of audio, a listing or RTTM files.", "CORPUS...", positional=True, path=True),
    ]
    _: KW_ONLY
    model: ModelName = option(WESPEAKER, MODEL_HELP, "MODEL")
    output: Location | None = option(
        None, "Write the takes with their ids, as a manifest for ingest.", "TABLE"
    )
    workspace: Location | None = option(
        None,
        "Also ingest them here. It keeps the model's vectors, and lets a stopped run go on.",
        "WORKSPACE",
    )
    layout: str | None = option(None, "The corpus's layout. Default: detected.", "NAME", choices=LAYOUTS)
    pattern: str | None = option(None, "The fields in each path, as in '{prompt}/*'.", "PATTERN")
    ignore: Names = option((), "Leave out the files and folders that match.", "GLOB...")
    force: Force = False


@command(GroupOptions)
def group(options: GroupOptions) -> xr.Dataset:
    """Find who speaks in each take, and how many people there are. Unclear cases are given one id.

    An RTTM file's ids are linked across recordings. If only some takes have ids, those ids are kept. If all
    takes have ids, they are assumed to be wrong, and are replaced.

    Returns:
        `path(take)` and `speaker(take)`.

    Examples:
        >>> takes = vs.group("corpus", model="model.onnx", output="manifest.csv")
        >>> takes.sizes["take"], str(takes.speaker.values[0])
        (215, 'speaker001')
    """
    given: list[Any] = listed(options.corpus)
    sources = [each if isinstance(each, pd.DataFrame) else locate(each) for each in given]
    writer = Writer(None, [each for each in sources if not isinstance(each, pd.DataFrame)], options.force)
    if options.output:
        writer.check_table(options.output)
    elif not options.workspace:
        logging.getLogger("voicespace.progress").info("Without --output or --workspace, no file is written.")
    corpus = read_corpora(
        sources, pattern=options.pattern, layout=options.layout, ignore=options.ignore, need_speakers=False
    )
    if len(corpus.takes) > MOST_TAKES:
        raise InputError(f"The corpus has {len(corpus.takes):,} takes, over the limit of {MOST_TAKES:,}.")
    for notice in corpus.notices:
        log.warning("%s", notice)
    listed_ids = corpus.takes.speaker
    is_diarised = "RTTM" in corpus.layout
    keeps_ids = not is_diarised and (listed_ids == "").nunique() == 2
    if not keeps_ids and not is_diarised and (listed_ids != "").any():
        log.warning("Every take has an id already. They are replaced, and kept under listed_speaker.")

    model = Pretrained.find(options.model)
    with ExitStack() as stack:
        folder = options.workspace or stack.enter_context(tempfile.TemporaryDirectory(prefix="voicespace-"))
        workspace = Workspace.create(folder).as_filed
        features, vectors = _embed_takes(corpus, workspace, model)
        analysed = Corpus.as_ingested(workspace, features).takes.set_axis(features.read("listed_row"))
        known = listed_ids[analysed.index]
        speaker = _assign_speakers(
            vectors, analysed, known if is_diarised or keeps_ids else known.str[:0], keeps_ids
        )
        rejected = pd.DataFrame({name: column(features, f"rejected_{name}") for name in ("path", "reason")})
    takes = corpus.takes.loc[speaker.index].assign(speaker=speaker)
    if not keeps_ids and (known != "").any():
        takes["listed_speaker"] = known
    if options.output:
        writer.write_table(
            options.output, _make_manifest(takes, posix_path(locate(options.output).parent) + "/")
        )
    if options.workspace:
        ingest(options.output or _make_manifest(takes, ""), options.workspace)
        workspace = Workspace.open(options.workspace)
        take_vectors(workspace, workspace.require("features"), model)
    silent = analysed.drop(speaker.index)
    return schema.dataset(
        "group",
        **{name: takes[name] for name in ("path", "speaker", "start", "end", "channel")},
        listed_speaker=known[takes.index],
        duration=analysed.duration[takes.index],
        ungrouped_path=pd.concat([rejected.path, silent.path]),
        ungrouped_reason=pd.concat([rejected.reason, silent.unused]),
    ).assign_attrs(
        kind="group", layout=corpus.layout, output=str(options.output or ""), ingested=bool(options.workspace)
    )


def _embed_takes(corpus: Listing, workspace: Workspace, model: Pretrained) -> tuple[Result, Result]:
    """Compute and return the takes' features and speaker embeddings.

    Both are stored, so that `ingest` and `distances` can reuse them.

    The results are `features` and the embeddings, in that order. The takes' `measures` are stored too.
    """
    options = IngestOptions(corpus.root, workspace.root)
    files = AudioFiles.of(corpus, workspace.watched("features"))
    extraction = Extraction(corpus, files, options)
    watched = replace(workspace.watched("features"), files=files.seen, folder=files.folder)
    features = extraction.result(workspace, watched)
    store_measures(workspace, features, files, extraction.measured)
    return features, take_vectors(workspace, features, model)


def _assign_speakers(
    vectors: Result, takes: pd.DataFrame, known: "pd.Series[str]", keeps_ids: bool
) -> "pd.Series[str]":
    """Cluster the takes by voice, and return a speaker id for each take that can be given one.

    New ids are `speaker001`, `speaker002` and so on, skipping any kept id. A take that is not in use gets the
    id of the other takes with its `known` id, or is left out if it has none. `InputError` is raised if no
    take is in use.

    Args:
        known: Each take's existing id, or "". Takes that share an id are kept together.
        keeps_ids: Whether the existing ids are kept as names, in which case no two of them are merged.
    """
    if not (has_speech := takes.used).any():
        raise InputError("No speech was found in the recordings. Listen to them.")
    spoken_ids = known[has_speech]
    call = partial(
        _cluster_takes,
        vectors,
        np.flatnonzero(has_speech),
        _number_names(spoken_ids),
        _number_names(takes.prompt[has_speech]),
        keeps_ids,
    )
    person = pd.Series(cluster.run("grouping", [call], needs=[vectors.path / ROOT])[0], spoken_ids.index)
    names = spoken_ids[spoken_ids != ""].groupby(person).first() if keeps_ids else pd.Series(dtype="str")
    new = person[~person.isin(names.index)].unique()
    taken = Ids(known.unique() if keeps_ids else [])
    digits = max(len(str(len(new))), 3)
    free = (name for k in count(1) if not taken.candidates(name := f"speaker{k:0{digits}}"))
    speaker = person.map(pd.concat([names, pd.Series(list(islice(free, len(new))), new, "str")]))
    # A take with no speech follows the others of its id.
    rest = known[~has_speech & (known != "")]
    rest = rest if keeps_ids else rest.map(speaker.groupby(spoken_ids).first()).dropna()
    return pd.Series(pd.concat([speaker, rest]), dtype="str").sort_index()


def _number_names(names: "pd.Series[str]") -> Integers:
    """Return a number for each name, counting from 0. Each blank gets its own negative number.

    Equal names share a number. The numbers rise in order of first appearance, and may have gaps.
    """
    return np.where(names == "", -1 - np.arange(len(names)), pd.factorize(names)[0])


def _cluster_takes(
    vectors: Result, takes: Integers, unit: Integers, prompt: Integers, keeps_ids: bool
) -> Integers:
    """Cluster these takes' embeddings, and return a person number for each take.

    Takes with the same `unit` number stay together. With `keeps_ids`, two existing ids are never merged.

    `takes` are rows of `vectors`. `unit` numbers each take's existing id and `prompt` its prompt, with
    negative numbers for none.
    """
    values = vectors_of(vectors, takes)
    person = find_people(values, pd.factorize(unit)[0], pd.factorize(prompt)[0])
    return assign_to_ids(values, person, unit) if keeps_ids else person


def _make_manifest(takes: pd.DataFrame, folder: str) -> pd.DataFrame:
    """Return the takes as a manifest table that `ingest` can read.

    Paths are made relative to the manifest's `folder` if they are all inside it, so that both can be moved.

    `path` comes first, `name` becomes `utterance`, and `corpus` and `filed_as` are dropped. An unspecified
    channel, and the start of a whole file, are left blank. Wholly blank columns are dropped, unless the takes
    have further columns. An empty `folder` leaves the paths unchanged.
    """
    table = takes.drop(columns=["corpus", "filed_as"]).rename(columns={"name": "utterance"})
    if folder and table.path.str.startswith(folder).all():
        table["path"] = table.path.str.removeprefix(folder)
    table["channel"] = table.channel.astype("Int64").mask(table.channel < 0)
    table["start"] = table.start.mask((table.start == 0) & table.end.isna())
    table.insert(0, "path", table.pop("path"))
    # Blank columns stay if the user has their own columns, so that `ingest` mistakes none for a standard one.
    is_blank = (table.isna() | (table == "")).all() & (len(takes.columns) == len(TAKE_COLUMNS))
    return table.loc[:, ~is_blank]
