"""`audit`: find one person under two ids, takes under the wrong id, two people under one, and copies."""

import hashlib
import posixpath
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import KW_ONLY
from functools import partial
from typing import Annotated

import numpy as np
import pandas as pd
import xarray as xr
from upath import UPath

from voicespace.acoustics.arrays import Floats, components, unit_length
from voicespace.engine.building import Job, Recipe, build
from voicespace.engine.options import Flag, Force, Location, Options, Seed, WorkspaceFolder, command
from voicespace.identity.strays import score_strays
from voicespace.identity.twins import FEWEST_SPEAKERS, rank_few, rank_pairs
from voicespace.identity.vectors import FEWEST_FRAMES
from voicespace.stages.identity.comparing import choose_readings, twin_evidence
from voicespace.stages.identity.copying import find_copies
from voicespace.stages.identity.describing import Model, describe, divide_ids, fit_model, judge_takes
from voicespace.stages.identity.findings import BEYOND, NamedTakes, SuspectLists, corrections_table
from voicespace.stages.shared.corrections import stored_corrections
from voicespace.stages.shared.voices import is_not_speech
from voicestore.errors import InputError, some
from voicestore.files import locate
from voicestore.ids import Ids, key
from voicestore.inputs.corpus import Utterance
from voicestore.inputs.embeddings import read_rows
from voicestore.outputs.writer import Writer
from voicestore.store import schema
from voicestore.store.results import Result
from voicestore.store.utterances import open_located, utterance_table
from voicestore.store.watching import Watched
from voicestore.store.workspace import Workspace

_MOST_DIMS = 4096


class AuditOptions(Options):
    workspace: WorkspaceFolder
    _: KW_ONLY
    output: Annotated[
        Location | None,
        Flag("Write the suggestions as a .csv or .xlsx table, for ingest --corrections.", "TABLE", path=True),
    ] = None
    embeddings: Annotated[
        Location | None,
        Flag("Your own vector for each utterance, named by its name or path.", "FILE", path=True),
    ] = None
    force: Force = False
    seed: Seed = 0

    def results(self) -> list[str]:
        return ["audit"]


@command(AuditOptions)
def audit(options: AuditOptions) -> xr.Dataset:
    """Rank the ids that may be one person, and the takes that may be under the wrong id. It changes nothing.

    Returns:
        Four lists, likeliest first: `twin`, `stray`, `mixed` (an id that may hold two people) and `copy`.
        In each, `_flagged` marks the entries that pass a threshold set on this corpus.
    """
    workspace = Workspace.open(options.workspace)
    features, corrections = workspace.require("features"), workspace.find("corrections")
    writer = Writer(workspace, [options.embeddings], options.force)
    if options.output:
        writer.check_table(options.output)
    listing = NamedTakes(features, stored_corrections(corrections))
    embeddings = np.empty((len(listing.takes), 0), np.float32)
    if options.embeddings:
        embeddings = take_embeddings(locate(options.embeddings), listing.takes)
    states = {name.partition("/")[2]: workspace.state(name) for name in workspace.names("distances")}
    matrices = {
        name: state.result for name, state in states.items() if state.word == "current" and state.result
    }
    # The matrices decide the key, but are no inputs: when they change, what was found still holds.
    used = {name: matrix.key for name, matrix in matrices.items()}
    recipe = Recipe(
        "audit",
        1,
        options.key(matrices=used, embeddings=hashlib.sha256(embeddings.tobytes()).hexdigest()),
        {"features": features, "corrections": corrections},
        options.seed,
        watched=Watched.of([options.embeddings]),
    )
    stored = build(workspace, recipe, partial(_audit, features, listing, embeddings, matrices))
    result = open_located(stored, features)
    if not options.output:
        return result
    writer.write_table(options.output, corrections_table(result, listing))
    return result.assign_attrs(output=str(options.output))


def _audit(
    features: Result, listing: NamedTakes, embeddings: Floats, matrices: Mapping[str, Result], job: Job
) -> xr.Dataset:
    ids = features.read("speaker").tolist()
    takes = _takes(features, listing, ids)
    readings = choose_readings(job, features, takes)
    takes["share"] = readings.share.reindex(takes.index, fill_value=0)
    described = describe(job, features, takes, embeddings[takes.utterance])
    (fitted,) = job.parts("fitting", [partial(fit_model, described, len(ids))])
    model = Model.load(fitted)

    sources = ["the takes' spectra"]
    if takes.number.nunique() < FEWEST_SPEAKERS:
        job.notice(f"Among fewer than {FEWEST_SPEAKERS} speakers, only the plainest twins are flagged.")
        pairs = rank_few(model.projected, BEYOND)
    else:
        pairs = rank_pairs(twin_evidence(job, described, model, readings, [*matrices.values()], ids), BEYOND)
        sources += [*["readings of shared prompts"] * bool(len(readings)), *matrices]
    cleared = listing.cleared_pairs()
    doubted = [{ids[a], ids[b]} not in cleared for a, b in zip(pairs.first, pairs.second, strict=True)]
    flagged = (pairs.scores > pairs.threshold) & np.array(doubted, bool)

    fit = judge_takes(
        job, described, fitted, components(len(ids), pairs.first[flagged], pairs.second[flagged])
    )
    findings = SuspectLists(pd.Index(ids), takes, fit, score_strays(fit))
    variables = {
        **findings.of_twins(pairs, flagged),
        **findings.of_strays(),
        **findings.of_mixed(divide_ids(job, described, fitted, takes)),
        **findings.of_copies(find_copies(job, features, described, takes)),
    }
    if embeddings.size:
        sources.append(f"your embeddings ({model.spaces.share:.0%} of a take's score)")
        if missing := np.count_nonzero(~embeddings[takes.utterance].any(axis=1)):
            job.notice(f"No embedding was found for {missing} of the takes, which are judged without one.")
    return schema.dataset("audit", **variables).assign_attrs(
        speaker_count=len(ids),
        take_count=len(listing.takes),
        judged_count=int(np.isfinite(findings.strays.scores).sum()),
        evidence=sources,
    )


def _takes(features: Result, listing: NamedTakes, ids: list[str]) -> pd.DataFrame:
    """The takes that say something of their speaker, in the order of their frames."""
    takes = utterance_table(features).assign(path=features.read("audio_path"))
    takes = takes[(takes.speech >= FEWEST_FRAMES) & ~is_not_speech(takes)]
    if takes.empty:
        raise InputError(
            "No speech was found in the recordings, so there is nothing to audit. Listen to them."
        )
    takes = takes.sort_values("start").reset_index(names="utterance")
    return takes.assign(
        number=pd.Index(ids).get_indexer(pd.Index(takes.speaker)),
        label=list(map(listing.label, takes.utterance)),
        cleared=takes.utterance.isin(listing.cleared_takes()),
    )


def take_embeddings(path: UPath, takes: Sequence[Utterance]) -> Floats:
    """A unit vector for each take, and zeros for those that the file does not name.

    A take may be named by its own name, after its speaker's id or not, or by the end of its path.
    Several vectors of one take are averaged.
    """
    rows = read_rows(path, whole_names=True)
    if rows.values.shape[1] > _MOST_DIMS:
        raise InputError(
            f"{path}: vectors of {rows.values.shape[1]} numbers are over the limit of {_MOST_DIMS}."
        )
    if not (finite := np.isfinite(rows.values).all(axis=1)).all():
        broken = some(np.array(rows.ids)[~finite])
        raise InputError(
            f"{path}: the vectors of {broken} hold NaN or infinity. Mend them, or leave them out."
        )
    bearers: defaultdict[str, set[int]] = defaultdict(set)
    for k, take in enumerate(takes):
        for name in (take.name, *(f"{take.speaker}{joint}{take.name}" for joint in "/-_"), *_ends(take.path)):
            bearers[key(name)].add(k)
    vectors = np.zeros((len(takes), rows.values.shape[1]), np.float32)
    for name, values in zip(rows.ids, rows.values, strict=True):
        found = next((bearers[end] for end in map(key, _ends(name)) if end in bearers), set())
        if len(found) == 1:
            exact = values.astype(np.float64)
            vectors[min(found)] += unit_length(exact / (np.abs(exact).max() or 1))
    if 2 * np.count_nonzero(vectors.any(axis=1)) < len(takes):
        of_speakers = all(map(Ids(take.speaker for take in takes), rows.ids))
        raise InputError(
            f"{path}: its ids ({some(rows.ids, 3)}) name {'speakers, and ' * of_speakers}fewer than half of "
            f"the takes. Give a vector for each take, under a name such as {takes[0].path}."
        )
    return unit_length(vectors)


def _ends(path: str) -> Iterator[str]:
    """A path and its ever shorter ends, each with and without its extension."""
    parts = path.replace("\\", "/").split("/")
    for end in ("/".join(parts[k:]) for k in range(len(parts))):
        yield from (end, posixpath.splitext(end)[0])
