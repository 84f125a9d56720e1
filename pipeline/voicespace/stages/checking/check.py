"""`check`: one list of the takes to record again."""

import logging
from dataclasses import KW_ONLY
from functools import partial
from typing import Annotated

import numpy as np
import pandas as pd
import xarray as xr
from pydantic import Field, FiniteFloat

from voicespace.checking import tuning
from voicespace.engine.building import Job, Recipe, build
from voicespace.engine.options import Flag, Force, Location, Options, WorkspaceFolder, command
from voicespace.reporting.tables.check import retake_table
from voicespace.stages.checking.delivery import takes_to_check
from voicespace.stages.checking.findings import Limits, faults, readers_differ
from voicespace.stages.checking.hearing import hear, heard_in
from voicespace.stages.checking.inspecting import evidence_of, inspect
from voicespace.stages.checking.overruling import Overruling
from voicespace.stages.checking.retakes import COLUMNS, MISSING, listed
from voicespace.stages.shared.corpus import (
    Corpus,
)
from voicespace.stages.shared.model_choice import chosen_model
from voicespace.stages.shared.pretrained import ModelName
from voicestore.errors import InputError
from voicestore.store import schema
from voicestore.store.results import Result
from voicestore.store.utterances import open_located
from voicestore.store.workspace import Workspace

log = logging.getLogger("voicespace")

_VERSION = 2

Level = Annotated[FiniteFloat, Field(le=0)]
Positive = Annotated[FiniteFloat, Field(gt=0)]


class CheckOptions(Options):
    workspace: WorkspaceFolder
    _: KW_ONLY
    min_snr: Annotated[
        FiniteFloat | None, Flag("The lowest signal-to-noise ratio. Default: judged by the corpus.", "DB")
    ] = None
    min_level: Annotated[
        Level | None, Flag("The lowest level of speech, such as -35. Default: judged by the corpus.", "DBFS")
    ] = None
    max_level: Annotated[Level | None, Flag("The highest level of speech.", "DBFS")] = None
    min_duration: Annotated[Positive | None, Flag("The shortest take.", "SECONDS")] = None
    max_duration: Annotated[Positive | None, Flag("The longest take.", "SECONDS")] = None
    min_bandwidth: Annotated[
        Positive | None, Flag("The narrowest band. Default: judged by the corpus.", "HZ")
    ] = None
    recogniser: Annotated[
        ModelName | None,
        Flag(
            "A Whisper or CTC model, on the hub or in a folder, for texts that have under three readers. "
            "Default: the one given last; `none` uses none.",
            "NAME",
            keyed=False,
        ),
    ] = None
    language: Annotated[
        str | None, Flag("For Whisper, such as fr. Default: the one that it hears most.", "L", keyed=False)
    ] = None
    output: Annotated[
        Location | None,
        Flag(
            "Write the list as a .csv or .xlsx table. Rows overruled in it are read first.",
            "TABLE",
            path=True,
        ),
    ] = None
    force: Force = False

    def check(self) -> None:
        for name in ("level", "duration"):
            least, most = getattr(self, f"min_{name}"), getattr(self, f"max_{name}")
            if None not in (least, most) and least > most:
                raise InputError(f"--min-{name} is {least:g}, which is above --max-{name}, {most:g}.")

    def results(self) -> list[str]:
        return ["check"]


@command(CheckOptions)
def check(options: CheckOptions) -> xr.Dataset:
    """List the takes to record again, and those that are missing. Only new takes are listened to.

    Returns:
        `retake_speaker`, `retake_prompt`, `retake_text`, `retake_path`, `retake_reason` and `retake_new` for
        each take to record, and each speaker's `completeness`.

    Examples:
        >>> found = vs.check("study")
        >>> found.sizes["speaker"], "retake_reason" in found
        (36, True)
    """
    workspace = Workspace.open(options.workspace)
    features, measures = workspace.require("features"), workspace.require("measures")
    state = workspace.state("check")
    last = None if state.word == "damaged" else state.result
    model = (
        None if options.recogniser == "none" else chosen_model(workspace, "transcripts", options.recogniser)
    )
    if options.language and not model:
        raise InputError("--language is for a recogniser. Give --recogniser too.")
    overruling = Overruling(workspace, options.output, options.force)

    takes = takes_to_check(Corpus.as_ingested(workspace, features), measures)
    inspection = inspect(workspace, features, takes)
    takes = takes.join(evidence_of(inspection))
    takes["is_compared"] = takes.order.notna() & ~readers_differ(takes)
    transcripts = None
    if model is None:
        workspace.forget("transcripts")
    elif (takes.text == "").all():
        raise InputError(
            "--recogniser needs the takes' texts. Give them to `voicespace ingest` with --prompts."
        )
    else:
        alone = takes[~takes.is_compared & (takes.text != "") & takes.used]
        transcripts = hear(workspace, features, alone, model, options.language)

    inputs = {"inspection": inspection, "transcripts": transcripts, "overruled": overruling.result}
    recipe = Recipe("check", _VERSION, options.key(), {"features": features, **inputs})
    takes = takes.join(heard_in(takes, transcripts))
    stored = build(workspace, recipe, partial(_check, features, inspection, overruling.result, takes, last))
    result = open_located(stored, features)
    if last and last.key != stored.key:
        # The same result may have been made before, after another check than the last.
        result["retake_new"] = result.retake_new.copy(data=~np.isin(result.retake_id, last.read("retake_id")))
        result.attrs |= _since(last, result.retake_id.values, result.sizes["take"])
        for name, limit in last.attrs["options"].items():
            if limit is not None and getattr(options, name) is None:
                log.warning(
                    "The last check had --%s %g, and this one has not.", name.replace("_", "-"), limit
                )
    overruling.finish(retake_table(result).frame)
    return result.assign_attrs(
        output=str(options.output or ""), unchanged=bool(last and last.key == stored.key)
    )


def _check(
    features: Result,
    inspection: Result,
    overruled: Result,
    takes: pd.DataFrame,
    last: Result | None,
    job: Job,
) -> xr.Dataset:
    if takes.support.quantile(0.75) < tuning.LEAST_SUPPORT:
        job.notice(
            "The recogniser hears few of the texts, so it was not heeded. Check that it knows their "
            "--language, and that the texts belong to these takes."
        )
        takes = takes.assign(support=np.nan)
    if not job.recipe.options["min_bandwidth"] and (takes.cliff < 0.55 * takes.rate / 2).mean() > 0.5:
        job.notice(
            f"Most takes end at about {takes.cliff.median():.0f} Hz, and seem to be upsampled. "
            "To list them, give --min-bandwidth."
        )
    takes = takes.join(faults(takes, inspection.read("copy_pair"), Limits(**job.recipe.options)))
    takes, rows = listed(takes, features, set(overruled.read("id")))
    rows["new"] = ~rows.id.isin(last.read("retake_id") if last else []) & ~rows.is_overruled
    asked = rows[~rows.is_overruled]
    is_missing = asked.reason.str.startswith(MISSING)
    counted = {"good": takes[takes.flag == ""], "faulty": asked[~is_missing], "missing": asked[is_missing]}
    speakers = pd.Index(pd.concat([takes.speaker, rows.speaker]).unique()).sort_values()
    counts = {
        name: own.speaker.value_counts().reindex(speakers, fill_value=0) for name, own in counted.items()
    }
    return schema.dataset(
        "check",
        **{f"retake_{name}": asked[name] for name in (*COLUMNS, "new")},
        **{f"overruled_{name}": rows[name][rows.is_overruled] for name in (*COLUMNS, "new")},
        retake_path=asked.file,
        speaker=speakers,
        **counts,
        completeness=(counts["good"] / sum(counts.values())).fillna(1),
        take=takes["take"],
        take_flag=takes.flag,
        unused=takes.unused,
    ).assign_attrs(
        unread=int((~takes.is_compared & takes.support.isna() & takes.used).sum()),
        has_texts=bool((takes.text != "").any()),
        usual={name: float(np.nan_to_num(takes[name].median())) for name in ("level", "snr")},
        **_since(last, asked.id.to_numpy(), len(takes)),
    )


def _since(last: Result | None, ids: np.ndarray, takes: int) -> dict[str, object]:
    if last is None:
        return {"since": None}
    gone = int((~np.isin(last.read("retake_id"), ids)).sum())
    return {"since": {"settled": gone, "more_takes": takes - len(last.read("take"))}}
