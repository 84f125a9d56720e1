"""Read a table of a model's scores, with a row for each take or for each speaker."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from upath import UPath

from voicestore.errors import InputError, some
from voicestore.ids import Ids
from voicestore.inputs.corpus import records
from voicestore.inputs.corpus.manifest import NAME, PATH, PROMPT, find_unique, is_reserved, path_endings
from voicestore.inputs.corpus.source import posix_path
from voicestore.inputs.speakers import ID_HEADERS
from voicestore.inputs.tables import Table, name_key, number, per_value, sample, tidy_column, truth

# The name given to the index column, which pandas and R write without a header.
_INDEX = "index"


class ScoreTable(NamedTuple):
    """The rows that have a score and belong to one of the speakers.

    Attributes:
        header: The score's column, as the table spells it.
        rows: `speaker`, `take` (a position among the takes, or -1), `value` and `weight`, sorted.
    """

    header: str
    rows: pd.DataFrame
    notices: list[str]


def read_scores(
    source: UPath | pd.DataFrame,
    score: str | None,
    weight: str | None,
    speakers: pd.Index,
    takes: pd.DataFrame,
) -> ScoreTable:
    """Read a table of scores, and match each row to a take or a speaker of the corpus.

    `score` and `weight` are headers. Without `score`, the only column that is no identifier is used. `takes`
    has the columns `take`, `path`, `name`, `speaker`, `prompt` and `start`.

    Without `weight`, every row weighs 1. Rows that match nobody or have no score are left out with a warning,
    and rows of weight 0 silently. Rows that repeat a take are kept, with a warning. Raise an InputError if no
    row matches, or if a scored row's weight is missing or negative.
    """
    table = _read_table(source, [score or "", *ID_HEADERS, *PATH, *NAME])
    if table.cells.empty:
        raise InputError(f"{table.name}: the table is empty.")
    header = _find_header(table, score, "--score", weight)
    has_commas = table.cells[header].str.contains(",", regex=False).any()
    values = _pop_scores(table, header)
    weights = np.ones(len(values))
    if weight:
        weight = _find_header(table, weight, "--weight", header)
        if has_commas and table.cells[weight].str.contains(".", regex=False).any():
            raise InputError(f"{table.name}: beside decimal commas, a point in {weight} may mark thousands.")
        weights = _pop_scores(table, weight)
    for row in np.flatnonzero(~(weights >= 0) & ~np.isnan(values))[:1]:
        raise InputError(f"{table.location(row)}: {weight} must be a number, 0 or more.")
    owners = _find_speakers(table, speakers)
    take = _find_takes(table, owners, takes)
    if (take >= 0).any():
        owners = owners.mask(take >= 0, takes.speaker.take(take).set_axis(owners.index))
    if owners.eq("").all():
        raise InputError(
            f"{table.name}: no column holds the corpus's speakers ({some(speakers, 3)}), or tells its takes "
            f"apart. Its other columns: {some(table.cells.columns, 12) or 'none'}. Add speaker or path."
        )
    notices = []
    for which, what in (
        (owners == "", "match no take or speaker of the corpus, and are left out"),
        (np.isnan(values), f"have no {header}, and are left out"),
        (pd.Series(take).duplicated() & (take >= 0), "repeat a take, and count as one model's further tries"),
    ):
        if len(lines := table.lines[np.asarray(which)]):
            notices.append(
                f"{table.name}: {len(lines):,} of {len(take):,} rows {what} (line {some(lines, 3)})."
            )
    rows = pd.DataFrame({"speaker": owners, "take": take, "value": values, "weight": weights})
    rows = rows[(owners != "") & ~np.isnan(values) & (weights > 0)]
    return ScoreTable(header, rows.sort_values(list(rows.columns), ignore_index=True), notices)


def _read_table(source: UPath | pd.DataFrame, expect: list[str]) -> Table:
    """Read the scores. An unnamed index, or the first column without a header, is named `index`."""
    if isinstance(source, pd.DataFrame):
        # An unnamed integer index only counts the rows, unless no other column could identify them.
        tells = not pd.api.types.is_integer_dtype(source.index) or source.shape[1] == 1
        is_unnamed = source.index.names == [None] and not isinstance(source.index, pd.RangeIndex)
        return records.frame_table(source.rename_axis(_INDEX) if tells and is_unnamed else source)
    if not source.is_file():
        raise InputError(f"{source}: no such file.")
    table = records.read_any_table(posix_path(source), None, list(filter(None, expect)))
    for header in table.cells.columns.difference(table.headers):
        cells = table.cells.pop(header)
        if _INDEX not in table.cells:
            table.cells[_INDEX] = cells
    return table


def _find_header(table: Table, name: str | None, option: str, but: str | None) -> str:
    """Return the header that matches `name`, or raise an InputError that mentions `option`.

    Without a name, return the only column that is neither an identifier nor `but`.
    """
    naming = {*map(name_key, (*ID_HEADERS, _INDEX, "take", but or ""))}
    others = [each for each in table.cells.columns if not is_reserved(each) and name_key(each) not in naming]
    only_other = others[0] if len(others) == 1 else None
    if header := table.find([name]) if name else only_other:
        return header
    lack = f"no column is headed {name}" if name else "which column is the score?"
    raise InputError(
        f"{table.name}: {lack.rstrip('?')}{'?' if name is None else '.'} Give {option} one of "
        f"{some(others or table.cells.columns, 12)}."
    )


def _pop_scores(table: Table, header: str) -> np.ndarray:
    """Remove a column from the table, and return its numbers, with NaN for a missing value.

    Yes and no count as 1 and 0, and `12%` as 12. A column in which only some numbers have a % sign raises an
    InputError.
    """
    (values,) = table.numbers([header], _parse_score)
    given = table.cells.pop(header)[~np.isnan(values)]
    if (is_percent := given.str.contains("%", regex=False)).any():
        for cell in given[~is_percent].unique():
            if number(cell.strip()) is not None:
                raise InputError(
                    f"{table.name}: {header} has a % sign in some cells, but not in {cell}. Use one unit."
                )
    return np.asarray(values)


def _parse_score(cell: str) -> float | None:
    """Return a number or a percentage, or 1 and 0 for yes and no.

    `12%` gives 12, not 0.12. Any other cell gives None.
    """
    return number(cell.rstrip("% ")) if truth(cell) is None else truth(cell)


def _find_speakers(table: Table, speakers: pd.Index) -> pd.Series:
    """Return each row's speaker, or "". Without a usual header, use a column that holds mostly their ids.

    Over half of up to 50 sampled cells must be ids. `id` is tried first and the index last, and a column that
    starts 0, 1, 2 is taken for row numbers.
    """
    find = Ids(speakers)
    header = table.find(ID_HEADERS[:-1])
    # Row numbers may pass for ids such as 1, 2 and 3.
    for name in (
        []
        if header
        else sorted(table.cells.columns, key=lambda name: (name_key(name) != "id", name == _INDEX))
    ):
        cells = sample(table.cells[name], 50)
        counts_rows = table.cells[name].iloc[:3].tolist() == ["0", "1", "2"]
        if not counts_rows and 2 * sum(map(bool, map(find, cells))) > len(cells):
            header = name
            break
    if header is None:
        return pd.Series("", table.cells.index, dtype="str")
    return per_value(table.cells[header], lambda cell: find(cell) or "")


def _find_takes(table: Table, owners: pd.Series, takes: pd.DataFrame) -> np.ndarray:
    """Return each row's position among the takes, or -1 if it matches none.

    Several keys are tried. The first key that matches at least 90% as many rows as the best key is used.

    The keys come from `_key_pairs`. A key must fit exactly one take, and that take must be by the row's
    speaker in `owners`, unless that is "".
    """
    found = [np.full(len(owners), -1)]
    for theirs, ours in _key_pairs(table, owners, takes) if len(takes) else ():
        places = find_unique(theirs, ours)
        # Where the table names the speaker, a take of another speaker only shares the name.
        agrees = owners.eq("") | owners.eq(takes.speaker.take(places).set_axis(owners.index))
        found.append(np.where(agrees, places, -1))
        if (found[-1] >= 0).all():
            break
    counts = np.array([(each >= 0).sum() for each in found])
    return found[np.argmax(counts >= 0.9 * counts.max())]


def _key_pairs(table: Table, owners: pd.Series, takes: pd.DataFrame) -> Iterator[tuple[pd.Series, pd.Series]]:
    """Yield pairs of columns on which to join the table to the corpus's takes, the most specific first.

    The keys are take ids, endings of paths, utterance names, and speaker with prompt.

    Each pair is (the table's keys, the takes' keys). `owners` holds each row's speaker. A path is tried with
    its start time before it is tried alone.
    """

    def columns(*names: str) -> list[pd.Series]:
        """Return the table's tidied columns that have any of these headers."""
        return [tidy_column(table.cells[header]) for name in names if (header := table.find([name]))]

    for cells in columns("take", _INDEX):
        yield cells, takes["take"]
    starts = [per_value(cells, _milliseconds) for cells in columns("start", "offset")]
    for cells in columns(*PATH, *NAME, "name", "id", "key", _INDEX):
        # The model may have been run on a copy of the corpus, elsewhere and in another format.
        for depth in (4, 3, 2, 1):
            theirs, ours = _ending(cells, depth), _ending(takes.path, depth)
            for start in starts:
                yield theirs + "@" + start, ours + "@" + per_value(takes.start.astype("str"), _milliseconds)
            yield theirs, ours
        # An export to Kaldi or Lhotse puts the speaker before the name.
        for name in map(_normalise_names, (takes["name"], takes.speaker + "-" + takes["name"])):
            for theirs in map(_normalise_names, (cells, _ending(cells, 1))):
                yield theirs, name
                yield owners + "/" + theirs, takes.speaker + "/" + name
    for cells in columns(*PROMPT):
        yield owners + "/" + cells.str.lower(), takes.speaker + "/" + takes.prompt.str.lower()


def _ending(paths: pd.Series, depth: int) -> pd.Series:
    """Return the last `depth` names of each path, without the extension."""
    stems = tidy_column(paths).str.replace("\\", "/").str.replace(r"\.[A-Za-z]\w{1,3}$", "", regex=True)
    return path_endings(stems, depth)


def _normalise_names(names: pd.Series) -> pd.Series:
    """Return the names in lower case, with `_` for each character that is no letter or digit."""
    return per_value(names, lambda name: re.sub(r"\W", "_", name.casefold()))


def _milliseconds(cell: str) -> str:
    """Convert a cell in seconds to whole milliseconds, as text. A cell without a number gives "0"."""
    return f"{1000 * (number(cell) or 0):.0f}"
