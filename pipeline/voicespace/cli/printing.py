"""Each stage's result, on stdout."""

from collections.abc import Callable
from typing import Any

import pandas as pd
import xarray as xr
from rich import box
from rich.console import Console
from rich.table import Column
from rich.table import Table as Grid
from rich.text import Text

from voicespace.reporting import tables
from voicespace.reporting.tables.base import Table, marked

_MOST_ROWS = 30


def show(table: Table, most: int = _MOST_ROWS) -> None:
    if table.frame.empty:
        return
    cells = table.shown()
    columns = (
        Column(Text(str(name)), justify="right" if numeric else "left", overflow="fold")
        for name, numeric in zip(cells.columns, table.numeric, strict=True)
    )
    grid = Grid(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for row in cells.values[:most]:
        grid.add_row(*map(Text, row))
    console = Console()
    # In a file or a pipe nothing is gained by folding lines.
    console = console if console.is_terminal else Console(width=1000)
    if table.title:
        console.print(Text(f"\n{table.title}", "bold"))
    console.print(grid)
    if len(cells) > most:
        print(f"and {len(cells) - most} more, in the report")


def frame(rows: pd.DataFrame) -> None:
    show(Table("", "", rows), len(rows))


def synth(speakers: pd.DataFrame) -> None:
    print(f"A synthetic corpus of {len(speakers)} speakers is ready to ingest.")


def ingest(features: xr.Dataset) -> None:
    print(tables.corpus.corpus_summary(features))
    for table in tables.corpus.audit(features):
        show(table)
    print(f"features: {features.attrs['path']}")


def distances(matrices: xr.Dataset) -> None:
    print(marked(f"Distances between {matrices.sizes['speaker']} speakers", matrices))
    for metric, attrs in matrices.attrs["stores"].items():
        print(f"distances/{metric}: {attrs['path']}")
    if "standard_error" in matrices:
        print(f"gmm's median Monte-Carlo standard error is {matrices.standard_error.item():.1f}%.")


def select(selection: xr.Dataset) -> None:
    if "n" in selection.dims:
        show(tables.choosing.curve(selection))
        for n, attrs in selection.attrs["stores"].items():
            print(f"\n{tables.choosing.verdict(selection.sel(n=n).assign_attrs(attrs))}")
            print(f"{attrs['name']}: {attrs['path']}")
        return
    for table in (
        tables.choosing.candidates,
        tables.choosing.groups,
        tables.choosing.worst_served,
        tables.choosing.scores,
    ):
        show(table(selection))
    doubts = pd.DataFrame({"speaker": selection.speaker.values, "why": selection.worth_a_listen.values})
    show(Table("", "Worth a listen", doubts[doubts.why != ""]))
    print(f"\n{marked('Chosen', selection)}: {' '.join(selection.speaker.values[selection.selected.values])}")
    print(tables.choosing.verdict(selection))
    print(f"{selection.attrs['name']}: {selection.attrs['path']}")


def experiment(result: xr.Dataset) -> None:
    for table in tables.conversion.experiment(result):
        show(table)
    print(f"\n{tables.conversion.INTERVALS}\n{tables.conversion.tree_summary(result)}")
    print(f"{result.attrs['name']}: {result.attrs['path']}")


def train(model: xr.Dataset) -> None:
    print(
        marked(f"A mixture of {model.sizes['component']}, trained on {model.attrs['pairing']} pairs", model)
    )
    print(f"{model.attrs['name']}: {model.attrs['path']}")


def report(path: str) -> None:
    print(f"report: {path}")


BY_STAGE: dict[str, Callable[[Any], None]] = {
    printer.__name__: printer for printer in (synth, ingest, distances, select, experiment, train, report)
}
