"""What `run` and `demo` say."""

from typing import Any

import pandas as pd

from voicespace.commands import summariser
from voicespace.reporting.summaries.base import Summary
from voicespace.reporting.tables.base import Table


def run(results: list[tuple[str, Any]] | pd.DataFrame) -> Summary:
    """Each stage's answer in turn, or for a dry run what there is to do."""
    if isinstance(results, pd.DataFrame):
        waiting = (results.state != "done").sum()
        lines = [f"{name}: {state}" for name, state in results.to_numpy()]
        answer = [f"{waiting} of {len(results)} results are to compute.", *lines]
        return Summary(answer, data={"results": results.to_dict("records")})
    stages: list[tuple[str, Summary]] = [(name, summariser(name)(result)) for name, result in results]
    return Summary(
        [line for _, stage in stages for line in stage.answer],
        [line for _, stage in stages for line in stage.attention],
        details=[line for _, stage in stages for line in stage.details],
        data={"stages": [{"command": name, **stage.data} for name, stage in stages]},
    )


def demo(results: list[tuple[str, Any]]) -> Summary:
    """The first lines of each stage's answer, so that all fit a screen."""
    lines: list[str | Table] = []
    for name, result in results:
        if name not in ("synth", "distances"):
            lines += summariser(name)(result).answer
    whole = run(results)
    return Summary(lines, details=[*whole.attention, *whole.details], data=whole.data)
