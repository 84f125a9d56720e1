"""`check`: one list of the takes to record again."""

import logging
from collections.abc import Iterable, Mapping
from dataclasses import KW_ONLY, replace
from functools import partial
from typing import Annotated, Any

import numpy as np
import pandas as pd
import xarray as xr
from pydantic import Field, FiniteFloat

from voicespace import checking
from voicespace.commands.check.findings import Limits, find_faults, judge_takes, readers_differ
from voicespace.commands.check.measuring import (
    describe_languages,
    inspect_takes,
    read_measurements,
    takes_to_check,
    transcribe_takes,
    transcript_columns,
)
from voicespace.commands.check.retakes import (
    COLUMNS,
    MISSING,
    RetakeFile,
    list_retakes,
    read_own_table,
    remember_cells,
)
from voicespace.data.answers import record_answers
from voicespace.data.copies import find_copies
from voicespace.data.corpus import Corpus, Language
from voicespace.data.models import ModelName, chosen_model, is_whisper
from voicespace.engine.building import Job, Recipe, build
from voicespace.engine.options import Force, Location, Options, WorkspaceFolder, command, option
from voicespace.reporting.check import retake_table
from voicestore.errors import InputError
from voicestore.files import locate
from voicestore.inputs.corrections import read_answers, without_fault
from voicestore.store import schema
from voicestore.store.results import Result
from voicestore.store.utterances import open_located
from voicestore.store.watching import Watched, save_watched
from voicestore.store.workspace import ANSWERED, Workspace

log = logging.getLogger("voicespace")

_VERSION = 5

Level = Annotated[FiniteFloat, Field(le=0)]
Positive = Annotated[FiniteFloat, Field(gt=0)]


class CheckOptions(Options):
    """The options of `check`."""

    workspace: WorkspaceFolder
    _: KW_ONLY
    min_snr: FiniteFloat | None = option(
        None, "The lowest signal-to-noise ratio. Default: relative to the corpus.", "DB"
    )
    min_level: Level | None = option(
        None, "The lowest level of speech, such as -35. Default: relative to the corpus.", "DBFS"
    )
    max_level: Level | None = option(None, "The highest level of speech.", "DBFS")
    min_duration: Positive | None = option(None, "The shortest take.", "SECONDS")
    max_duration: Positive | None = option(None, "The longest take.", "SECONDS")
    min_margin: Positive | None = option(None, "The shortest silence before and after the speech.", "SECONDS")
    max_margin: Positive | None = option(None, "The longest such silence.", "SECONDS")
    min_bandwidth: Positive | None = option(
        None, "The lowest bandwidth. Default: what the analysis rate needs.", "HZ"
    )
    recogniser: ModelName | None = option(
        None,
        "A CTC model, which finds misread words, or a Whisper model, on the hub or in a folder. "
        "Default: the one given last; `none` uses none.",
        "NAME",
        keyed=False,
    )
    language: Language | None = option(
        None, "For Whisper: the language of takes that have none. Default: guessed.", "L", keyed=False
    )
    output: Location | None = option(
        None,
        "Write the list as a .csv or .xlsx table. Answers that it already holds are applied first.",
        "TABLE",
    )
    force: Force = False

    def check(self) -> None:
        """Raise `InputError` if a minimum is above its maximum."""
        for name in ("level", "duration", "margin"):
            least = getattr(self, f"min_{name}")
            most = getattr(self, f"max_{name}")
            if None not in (least, most) and least > most:
                raise InputError(f"--min-{name} is {least:g}, which is above --max-{name}, {most:g}.")

    def remembered(self) -> dict[str, Any]:
        """Return the limits, which are the options to reuse when the check is refreshed."""
        return {name: getattr(self, name) for name in Limits._fields}

    def results(self) -> list[str]:
        """Return the name of the result that this command stores."""
        return ["check"]


@command(CheckOptions)
def check(options: CheckOptions) -> xr.Dataset:
    """List the takes to record again, and those that are missing. Only new takes are analysed.

    Returns:
        `retake_speaker`, `retake_prompt`, `retake_text`, `retake_path`, `retake_reason`, `retake_time` and
        `retake_new` for each fault of a take to record, and each speaker's `completeness`.

    Examples:
        >>> found = vs.check("study")
        >>> found.sizes["speaker"], "retake_reason" in found
        (36, True)
    """
    workspace = Workspace.open(options.workspace, ahead=True)
    workspace.require("features")
    last = workspace.state("check").intact
    if last:
        remember_cells(workspace, retake_table(last.open()).frame)
    watched = _last_check_state(workspace)
    output = RetakeFile(workspace, options.output, options.force) if options.output else None
    _apply_tables(workspace, watched, output)
    stored = _build_check(workspace, options, watched)

    result = open_located(stored, workspace.pointed("features"))
    shown = watched.settings.get("shown")
    # The stored `retake_new` may be relative to an older check, if this result was computed before.
    result["retake_new"] = result.retake_new.copy(data=_are_new(result.retake_id.values, shown))
    result.attrs |= _changes_since(shown, result.retake_id.values, result.sizes["take"])
    for name, limit in last.attrs["options"].items() if last else ():
        if name in Limits._fields and limit is not None and getattr(options, name) is None:
            log.warning("The last check had --%s %g, and this one has not.", name.replace("_", "-"), limit)
    if output:
        output.write(retake_table(result).frame)
        watched = replace(watched, places={"table": [str(output.path)]})
    save_watched(stored, replace(watched, settings={"shown": _record_of(stored)}))
    return result.assign_attrs(
        output=str(options.output or ""), unchanged=bool(shown and shown["key"] == stored.key)
    )


def refresh(workspace: Workspace, options: CheckOptions, name: str) -> None:
    """Check the corpus again. No table is read or written.

    The `check` result is stored, but the list is not recorded as shown to the user. `name` is ignored.
    """
    _build_check(workspace, options, _last_check_state(workspace))


def _last_check_state(workspace: Workspace) -> Watched:
    """Return the path of the table that `check` last wrote, and the list that it last showed to the user.

    They are `places["table"]` and `settings["shown"]`, and either may be absent. If an earlier release
    recorded no list, the stored check counts as shown.
    """
    watched = workspace.watched("check")
    last = workspace.state("check").intact
    if last and not watched.settings:
        return Watched(places=workspace.watched("overruled").places, settings={"shown": _record_of(last)})
    return watched


def _record_of(check: Result) -> dict[str, Any]:
    """Return a record of a check that the user saw: its key, its retake ids and its number of takes."""
    return {"key": check.key, "ids": check.read("retake_id").tolist(), "takes": len(check.read("take"))}


def _apply_tables(workspace: Workspace, watched: Watched, output: RetakeFile | None) -> None:
    """Record the answers in the table that was last written, and in the one that is about to be replaced.

    The answers go to the decision log. A table that is missing, or that this workspace did not write, is
    skipped.
    """
    last = [
        path for path in map(locate, watched.places.get("table", [])) if not output or path != output.path
    ]
    # The last table's name may have been given to another file since.
    tables = [read_answers(path) for path in last if read_own_table(workspace, path) is not None]
    if output and output.earlier is not None:
        tables.append(read_answers(output.path))
    if tables:
        record_answers(workspace, tables, "check")


def _build_check(workspace: Workspace, options: CheckOptions, watched: Watched) -> Result:
    """Return the `check` result for these options, measuring and transcribing takes where needed.

    A recogniser is run on used takes that have a text, but Whisper only on those that lack other readers. The
    retake table's cells are remembered, so that it can be recognised later. `InputError` is raised for
    --language without a recogniser, and for a recogniser without any texts.
    """
    features = workspace.require("features")
    measures = workspace.require("measures")
    model = chosen_model(workspace, ["transcripts"], options.recogniser)
    if options.language and not model:
        raise InputError("--language is for a recogniser. Give --recogniser too.")
    corpus = Corpus.as_ingested(workspace, features)
    takes = takes_to_check(corpus, measures)
    copies = find_copies(corpus)
    inspection = inspect_takes(workspace, features, takes)
    takes = takes.join(read_measurements(inspection))
    takes["has_template"] = takes.order.notna() & ~readers_differ(takes)
    readers = takes.speaker.where(takes.order.notna()).groupby(takes.words).transform("nunique")
    takes["is_compared"] = takes.has_template & (readers >= checking.FEWEST_READERS)
    transcripts = None
    if model and (takes.text == "").all():
        raise InputError(
            "--recogniser needs the takes' texts. Give them to `voicespace ingest` with --prompts."
        )
    if model:
        wanted = takes[(takes.text != "") & takes.used & ~(takes.is_compared & is_whisper(model))]
        transcripts = transcribe_takes(workspace, features, wanted, model, options.language)

    takes = takes.join(transcript_columns(takes, transcripts))
    inputs = {"features": features, "inspection": inspection, "transcripts": transcripts}
    if model:
        inputs["speakers"] = workspace.find("speakers")
    if model or takes.is_struck.any():
        inputs["columns"] = workspace.find("columns")
    key = options.key(
        copies=copies.key,
        answers=workspace.decisions.last_row(ANSWERED["check"]),
        absent=workspace.watched("features").settings.get("absent", []),
    )
    compute = partial(_compute_check, features, copies, takes, watched.settings.get("shown"))
    stored = build(workspace, Recipe("check", _VERSION, key, inputs, watched=watched), compute)
    # The log now holds what an earlier release kept in this result.
    workspace.forget("overruled")
    remember_cells(workspace, retake_table(stored.open()).frame)
    return stored


def _compute_check(
    features: Result, copies: Result, takes: pd.DataFrame, shown: Mapping[str, Any] | None, job: Job
) -> xr.Dataset:
    """Find each take's faults, and return the dataset of retakes with each speaker's completeness.

    `shown` is the record of the check that the user last saw. It decides which rows are marked as new.

    Completeness is a speaker's good takes as a fraction of the good, faulty and missing ones.
    """
    limits = Limits(*(job.recipe.options[name] for name in Limits._fields))
    pairs = np.column_stack([copies.read("pair_first"), copies.read("pair_second")])
    takes = judge_takes(takes, limits, features.attrs["sample_rate"], job.notice)
    absent = list(job.recipe.options["absent"])
    findings = find_faults(takes, pairs, limits, job.notice)
    takes, rows = list_retakes(takes, findings, absent, features, job.workspace)
    rows["new"] = _are_new(rows.id.to_numpy(), shown) & (rows.list == "retake")
    asked = rows[rows.list == "retake"]
    is_missing = asked.reason.str.startswith(MISSING)
    faulty = pd.concat([takes[takes.list == "retake"], asked[(asked.utterance < 0) & ~is_missing]])
    counted = {"good": takes[takes.flag == ""], "faulty": faulty, "missing": asked[is_missing]}
    speakers = pd.Index(pd.concat([takes.speaker, rows.speaker]).unique()).union(absent).sort_values()
    counts = {
        name: own.speaker.value_counts().reindex(speakers, fill_value=0) for name, own in counted.items()
    }
    return schema.from_tables(
        "check",
        {name: rows.loc[rows.list == name, [*COLUMNS, "new"]] for name in ("retake", "spare", "overruled")},
        retake_path=asked.file,
        speaker=speakers,
        **counts,
        completeness=(counts["good"] / sum(counts.values())).fillna(1).mask(speakers.isin(absent), 0),
        take=takes["take"],
        take_flag=takes.flag,
        unused=takes.unused,
    ).assign_attrs(
        absent=absent,
        languages=describe_languages(takes, job.recipe.inputs["transcripts"]),
        unread=int((~takes.is_compared & takes.support.isna() & takes.used).sum()),
        has_texts=bool((takes.text != "").any()),
        usual={name: float(np.nan_to_num(takes[name].median())) for name in ("level", "snr")},
        **_changes_since(shown, asked.id.to_numpy(), len(takes)),
    )


def _with_earlier_ids(ids: Iterable[str]) -> set[str]:
    """Return these ids of rows, and the ids that release 0.4 gave to their takes, which named no fault."""
    takes = set(map(without_fault, ids))
    return {*ids, *takes, *(f"{take}s" for take in takes)}


def _are_new(ids: Iterable[str], shown: Mapping[str, Any] | None) -> np.ndarray:
    """Return which of these rows the last check that the user saw did not list."""
    seen = set(shown["ids"] if shown else [])
    return np.array([seen.isdisjoint(_with_earlier_ids([row_id])) for row_id in ids], bool)


def _changes_since(shown: Mapping[str, Any] | None, ids: np.ndarray, takes: int) -> dict[str, object]:
    """Return the attribute `since`: how many retakes were settled and takes added after the last check.

    Its value has `settled`, the number of ids in `shown` that are not in `ids`, and `more_takes`. It is None
    if no check was shown before.
    """
    if shown is None:
        return {"since": None}
    settled = set(shown["ids"]) - _with_earlier_ids(ids)
    return {"since": {"settled": len(settled), "more_takes": takes - shown["takes"]}}
