"""`group`: give speakers' ids to takes that have none, by a speaker model's vectors."""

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
from voicespace.data.speech import MODEL_HELP, take_vectors, vectors_of
from voicespace.engine import cluster
from voicespace.engine.options import Flag, Force, Location, Names, Options, command, listed, option
from voicespace.identity.grouping import find_people, nearest_named
from voicestore.errors import InputError
from voicestore.files import locate
from voicestore.ids import Ids
from voicestore.inputs.corpus import LAYOUTS, TAKE_COLUMNS, Listing, read_corpora
from voicestore.inputs.corpus.source import posix_path
from voicestore.outputs.writer import Writer
from voicestore.store import schema
from voicestore.store.results import ROOT, Result
from voicestore.store.utterances import column
from voicestore.store.workspace import Workspace

log = logging.getLogger("voicespace")

# Time grows with the square of the takes. So many take about as long to group as a model takes to hear them.
MOST_TAKES = 1_000_000


class GroupOptions(Options):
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
    layout: str | None = option(None, "The corpus's layout. Default: recognised.", "NAME", choices=LAYOUTS)
    pattern: str | None = option(None, "How paths name things, as in '{prompt}/*'.", "PATTERN")
    ignore: Names = option((), "Leave out the files and folders that match.", "GLOB...")
    force: Force = False


@command(GroupOptions)
def group(options: GroupOptions) -> xr.Dataset:
    """Find who speaks in each take, and how many people there are. In doubt, two people share an id.

    An RTTM file's ids are joined across recordings. Where only some takes have ids, those ids stay. Where
    all have, they are taken to be wrong, and replaced.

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
    how: dict[str, Any] = {"pattern": options.pattern, "layout": options.layout}
    corpus = read_corpora(sources, **how, ignore=options.ignore, need_speakers=False)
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
        place = options.workspace or stack.enter_context(tempfile.TemporaryDirectory(prefix="voicespace-"))
        workspace = Workspace.create(place).as_filed
        features, vectors = _heard(corpus, workspace, model)
        analysed = Corpus.as_ingested(workspace, features).takes.set_axis(features.read("listed_row"))
        known = listed_ids[analysed.index]
        speaker = _speakers(
            vectors, analysed, known if is_diarised or keeps_ids else known.str[:0], keeps_ids
        )
        rejected = pd.DataFrame({name: column(features, f"rejected_{name}") for name in ("path", "reason")})
    takes = corpus.takes.loc[speaker.index].assign(speaker=speaker)
    if not keeps_ids and (known != "").any():
        takes["listed_speaker"] = known
    if options.output:
        writer.write_table(options.output, _manifest(takes, posix_path(locate(options.output).parent) + "/"))
    if options.workspace:
        ingest(options.output or _manifest(takes, ""), options.workspace)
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


def _heard(corpus: Listing, workspace: Workspace, model: Pretrained) -> tuple[Result, Result]:
    """The takes' features and vectors, stored so that `ingest` and `distances` can use them too."""
    options = IngestOptions(corpus.root, workspace.root)
    files = AudioFiles.of(corpus, workspace.watched("features"))
    extraction = Extraction(corpus, files, options)
    watched = replace(workspace.watched("features"), files=files.seen, folder=files.folder)
    features = extraction.result(workspace, watched)
    store_measures(workspace, features, files, extraction.measured)
    return features, take_vectors(workspace, features, model)


def _speakers(
    vectors: Result, takes: pd.DataFrame, known: "pd.Series[str]", keeps_ids: bool
) -> "pd.Series[str]":
    """The id of each take that can be given one.

    Args:
        known: Takes that share one of these are one person's. It is empty for the others.
        keeps_ids: Whether those are the ids to give, and no two of them may be joined.
    """
    if not (has_speech := takes.used).any():
        raise InputError("No speech was found in the recordings. Listen to them.")
    heard = known[has_speech]
    call = partial(
        _people,
        vectors,
        np.flatnonzero(has_speech),
        _numbered(heard),
        _numbered(takes.prompt[has_speech]),
        keeps_ids,
    )
    person = pd.Series(cluster.run("grouping", [call], needs=[vectors.path / ROOT])[0], heard.index)
    names = heard[heard != ""].groupby(person).first() if keeps_ids else pd.Series(dtype="str")
    new = person[~person.isin(names.index)].unique()
    taken, digits = Ids(known.unique() if keeps_ids else []), max(len(str(len(new))), 3)
    free = (name for k in count(1) if not taken.candidates(name := f"speaker{k:0{digits}}"))
    speaker = person.map(pd.concat([names, pd.Series(list(islice(free, len(new))), new, "str")]))
    # A take with no speech follows the others of its id.
    rest = known[~has_speech & (known != "")]
    rest = rest if keeps_ids else rest.map(speaker.groupby(heard).first()).dropna()
    return pd.Series(pd.concat([speaker, rest]), dtype="str").sort_index()


def _numbered(names: "pd.Series[str]") -> Integers:
    """A number from 0 up for each name, and one of its own, below 0, for each blank."""
    return np.where(names == "", -1 - np.arange(len(names)), pd.factorize(names)[0])


def _people(vectors: Result, takes: Integers, unit: Integers, prompt: Integers, keeps_ids: bool) -> Integers:
    values = vectors_of(vectors, takes)
    person = find_people(values, pd.factorize(unit)[0], pd.factorize(prompt)[0])
    return nearest_named(values, person, unit) if keeps_ids else person


def _manifest(takes: pd.DataFrame, folder: str) -> pd.DataFrame:
    """Paths are relative to the manifest's `folder` if they all lie under it, so that both can move."""
    table = takes.drop(columns=["corpus", "filed_as"]).rename(columns={"name": "utterance"})
    if folder and table.path.str.startswith(folder).all():
        table["path"] = table.path.str.removeprefix(folder)
    table["channel"] = table.channel.astype("Int64").mask(table.channel < 0)
    table["start"] = table.start.mask((table.start == 0) & table.end.isna())
    table.insert(0, "path", table.pop("path"))
    # With all of these columns there, `ingest` takes no column of the user's for one of them.
    is_blank = (table.isna() | (table == "")).all() & (len(takes.columns) == len(TAKE_COLUMNS))
    return table.loc[:, ~is_blank]
