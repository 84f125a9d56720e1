"""`audit`: find one person under two ids, takes under the wrong id, two people under one, and copies."""

import hashlib
import logging
from collections.abc import Mapping
from dataclasses import KW_ONLY
from functools import partial
from typing import Annotated

import numpy as np
import pandas as pd
import xarray as xr

from voicespace.acoustics.arrays import Floats
from voicespace.engine.building import Job, Recipe, build
from voicespace.engine.options import Flag, Force, Location, Options, Seed, WorkspaceFolder, command
from voicespace.identity.strays import score_strays
from voicespace.identity.twins import FEWEST_SPEAKERS, rank_few, rank_pairs
from voicespace.identity.vectors import FEWEST_FRAMES
from voicespace.stages.identity.comparing import choose_readings, twin_evidence
from voicespace.stages.identity.copying import find_copies
from voicespace.stages.identity.describing import describe
from voicespace.stages.identity.embeddings import take_embeddings
from voicespace.stages.identity.findings import BEYOND, Findings, linked
from voicespace.stages.identity.judging import Model, divide_ids, fit_model, judge_takes
from voicespace.stages.identity.suggestions import Listing, corrections_table
from voicespace.stages.shared.corrections import stored_corrections
from voicespace.stages.shared.voices import is_not_speech
from voicestore.errors import InputError
from voicestore.files import locate
from voicestore.outputs.writer import Writer
from voicestore.store import schema
from voicestore.store.results import Result
from voicestore.store.utterances import open_located, utterance_table
from voicestore.store.watching import Watched
from voicestore.store.workspace import Workspace

log = logging.getLogger("voicespace")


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
    listing = Listing(features, stored_corrections(corrections))
    embeddings = np.empty((len(listing.takes), 0), np.float32)
    if options.embeddings:
        embeddings = take_embeddings(locate(options.embeddings), listing.takes)
    matrices = _matrices(workspace)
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


def _matrices(workspace: Workspace) -> dict[str, Result]:
    matrices = {}
    for name in workspace.names("distances"):
        word, cause, result = workspace.state(name)
        if word == "current" and result:
            matrices[name.partition("/")[2]] = result
        else:
            log.info("%s is not used: %s.", name, cause)
    return matrices


def _audit(
    features: Result, listing: Listing, embeddings: Floats, matrices: Mapping[str, Result], job: Job
) -> xr.Dataset:
    ids = features.read("speaker").tolist()
    takes = _takes(features, listing, ids)
    readings = choose_readings(job, features, takes)
    shares = readings.share.reindex(takes.index, fill_value=0).to_numpy()
    described = describe(job, features, takes, shares, embeddings[takes.utterance])
    fitted = fit_model(job, described, len(ids))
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

    fit = judge_takes(job, described, fitted, linked(len(ids), pairs.first[flagged], pairs.second[flagged]))
    findings = Findings(ids, takes, fit, score_strays(fit))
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


def _takes(features: Result, listing: Listing, ids: list[str]) -> pd.DataFrame:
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
