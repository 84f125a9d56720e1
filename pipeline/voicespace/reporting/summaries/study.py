"""What `run` and `demo` say."""

from typing import Any

import pandas as pd

from voicespace.commands import summariser
from voicespace.reporting.summaries.base import Remark, Summary
from voicespace.reporting.tables.base import Table


def run(results: list[tuple[str, Any]] | pd.DataFrame) -> Summary:
    """Give each stage's answer and then the notes that need action, or for a dry run what there is to do."""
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
    """The gist of each job, on one screen."""
    said = {name: summariser(name)(result).answer for name, result in results}
    options, distortion = (experiment := dict(results)["experiment"]).attrs["options"], experiment.distortion
    none, apart, parallel = distortion.mean(["split", "components"]).sel(
        pairing=["none", "context", "dtw_iterated"]
    )
    lines: list[str | Table] = [
        *(said[name][0] for name in ("ingest", "audit")),
        "",
        *said["select"][:3],
        "",
        *said["split"][:2],
        said["export"][0],
        "",
        f"Converting {options['source']} to {options['target']} (synthetic) cuts the distortion from "
        f"{none:.1f} to {apart:.1f} with no sentence in common, and to {parallel:.1f} with parallel ones.",
        "",
        *said["report"],
    ]
    whole = run(results)
    return Summary(lines, details=[*whole.attention, *whole.details], data=whole.data)
