"""The summaries of the commands that run a study or look after a workspace."""

from typing import Any

import pandas as pd

from voicespace.commands import summariser
from voicespace.reporting.base import Remark, Summary, Table
from voicestore.errors import some, tally


def report(path: str) -> Summary:
    """Summarise `report`: give the path of the page."""
    return Summary([f"report: {path}"], data={"path": path})


def status(rows: pd.DataFrame) -> Summary:
    """Summarise `status`: say how many results are current, and list each with its state.

    Superseded and unfinished results are listed, but not counted.
    """
    named = rows[~rows.state.isin(["superseded", "unfinished"])]
    behind = named[named.state != "current"]
    if rows.empty:
        answer = "The workspace holds no results yet."
    elif len(behind):
        answer = (
            f"{len(behind)} of {len(named)} results are not current. Commands update those that they need."
        )
    else:
        answer = f"All {len(named)} results are current." if len(named) else "No result is finished."
    width = max(map(len, rows.name), default=0)
    lines = [
        f"{name:{width}}  {state:10}  {path}" + (f"  ({note})" if note else "")
        for name, state, path, note in rows.to_numpy()
    ]
    return Summary(
        [answer, *lines], next_step=rows.attrs.get("next_step", ""), data={"results": rows.to_dict("records")}
    )


def decide(added: pd.DataFrame) -> Summary:
    """Summarise `decide`: count the decisions that were recorded, and the rows left unanswered."""
    verdicts = added.drop_duplicates(["verdict", "speaker", "other", "take", "path", "text"]).verdict
    answer = [
        f"Recorded: {tally(verdicts)}." if len(added) else "There is no new answer, so nothing has changed."
    ]
    if unanswered := added.attrs["unanswered"]:
        answer.append(f"{unanswered:,} of {added.attrs['rows']:,} rows are unanswered, and decide nothing.")
    if (added.verdict == "cut").any():
        answer.append("The next `ingest` applies the corrected cuts, and names any that it cannot match.")
    shown = added[["verdict", "speaker", "other", "path", "text", "note"]]
    return Summary(
        answer, details=[Table("decisions", "Decisions", shown)], data={"decisions": shown.to_dict("records")}
    )


def _removal(receipt: dict[str, Any]) -> Summary:
    """Summarise the receipt of a speaker's removal.

    It says what was removed or would be, what becomes of each result and output, and what is left for the
    user. It warns of ids that may be the same person.
    """
    if not receipt["speakers"]:
        return Summary(["They have been removed already."], data=receipt)
    who = f"{', '.join(receipt['speakers'])}: {receipt['takes']} takes and {receipt['decisions']} decisions"
    answer = [
        f"Removed {who}." if receipt["removed"] else f"Nothing is removed yet. This would remove {who}."
    ]
    headings = {"results": "Results", "outputs": "Outputs", "remaining": "Left for you to deal with"}
    details = []
    for part, heading in headings.items():
        entries = pd.Series(receipt[part], dtype="str")
        answer += [f"{heading}:"] * bool(len(entries))
        answer += [f"  {what}: {some(own.index, 4)}" for what, own in entries.groupby(entries)]
        details += [f"{what}: {name}" for name, what in entries.items()]
    twins = [f"{some(receipt['twins'], 20)} may be the same person. Listen, and remove them too if so."]
    next_step = "" if receipt["removed"] else "the same command with --yes"
    return Summary(answer, twins * bool(receipt["twins"]), next_step, details, receipt)


def forget(names: list[str] | dict[str, Any]) -> Summary:
    """Summarise `forget`: name the forgotten results, or describe the removal of a speaker."""
    if isinstance(names, dict):
        return _removal(names)
    return Summary(
        [f"Forgot {', '.join(names)}."],
        next_step="voicespace clean WORKSPACE",
        data={"forgotten": names},
    )


def clean(found: pd.DataFrame) -> Summary:
    """Summarise `clean`: say how much space was freed, or can be."""
    size = f"{found['bytes'].sum() / 1e6:.1f} MB"
    removed = found.attrs["removed"]
    lines = [f"{state:10}  {each / 1e6:8.1f} MB  {path}" for path, state, each in found.to_numpy()]
    data = {"removed": removed, "results": found.to_dict("records")}
    if found.empty:
        return Summary(["There is nothing to remove."], data=data)
    if removed:
        return Summary([f"Freed {size}."], details=lines, data=data)
    answer = [f"{size} can be freed. Nothing was removed.", *lines]
    return Summary(answer, next_step="voicespace clean WORKSPACE --yes", data=data)


def run(results: list[tuple[str, Any]] | pd.DataFrame) -> Summary:
    """Summarise `run`: join the summaries of its commands, or for a dry run list what is left to compute.

    `results` has each command's name and result, or is the table of a dry run. A repeated note is given once,
    each `Remark` moves to the details, and the exit status is the highest of the commands'.
    """
    if isinstance(results, pd.DataFrame):
        waiting = (results.state != "done").sum()
        lines = [f"{name}: {state}" for name, state in results.to_numpy()]
        answer = [f"{waiting} of {len(results)} results are to compute.", *lines]
        return Summary(answer, data={"results": results.to_dict("records")})
    stages: list[tuple[str, Summary]] = [(name, summariser(name)(result)) for name, result in results]
    notes = list(dict.fromkeys(note for _, stage in stages for note in stage.attention))
    remarks = [note for note in notes if isinstance(note, Remark)]
    return Summary(
        [line for _, stage in stages for line in stage.answer],
        [note for note in notes if note not in remarks],
        details=[*remarks, *(line for _, stage in stages for line in stage.details)],
        data={"stages": [{"command": name, **stage.data} for name, stage in stages]},
        status=max((stage.status for _, stage in stages), default=0),
    )


def demo(results: list[tuple[str, Any]]) -> Summary:
    """Summarise `demo`: give the main answer of each command, on one screen."""
    answers = {name: summariser(name)(result).answer for name, result in results}
    experiment = dict(results)["experiment"]
    options = experiment.attrs["options"]
    none, apart, parallel = experiment.distortion.mean(["split", "components"]).sel(
        pairing=["none", "context", "dtw_iterated"]
    )
    lines: list[str | Table] = [
        *(answers[name][0] for name in ("ingest", "audit")),
        "",
        *answers["select"][:3],
        "",
        *answers["split"][:2],
        answers["export"][0],
        "",
        f"Converting {options['source']} to {options['target']} (synthetic) cuts the distortion from "
        f"{none:.1f} to {apart:.1f} with no sentence in common, and to {parallel:.1f} with parallel ones.",
        "",
        *answers["report"],
    ]
    whole = run(results)
    return Summary(lines, details=[*whole.attention, *whole.details], data=whole.data)
