"""The text of a table as rows of cells: between commas, semicolons, tabs or bars, or aligned by spaces."""

import csv
import io
import re

from voicestore.errors import InputError

Rows = list[tuple[int, list[str]]]

# LibriSpeech and TIMIT name their columns in a comment, and VCTK parts its own by spaces.
_COMMENTED_HEADER = re.compile(r"^; *(ID(?: *\|| +[A-Z][^;\n]*$).*)$", re.MULTILINE | re.IGNORECASE)
_SPACED_HEADER = re.compile(r"ID\s+\w+(\s+\w+)+\s*")


def split_rows(path: object, text: str) -> Rows:
    """The cells of each line, with its number. The separator is whichever the text uses."""
    if header := _COMMENTED_HEADER.search(text[: 2**16]):
        return _aligned(text, header[1])
    head = [line for line in text[: 2**20].split("\n")[:200] if line.strip()]
    unquoted = [re.sub(r'"[^"]*"', "", line) for line in head]

    def support(delimiter: str) -> int:
        """Lines that the delimiter cuts in several. A comma often stands inside cells too, so it is last."""
        return sum(delimiter in line for line in unquoted)

    if head and not re.search("[\t;,]", head[0]) and support("|") == len(head):
        return [(line, row.split("|")) for line, row in enumerate(text.split("\n"), 1)]
    most = max(map(support, "\t;,"))
    if head and _SPACED_HEADER.fullmatch(head[0]) and "\t" not in head[0] and 2 * most < len(head):
        return _aligned(text.replace(head[0], "", 1), head[0])
    delimiter = next(d for d in "\t;," if support(d) >= 0.8 * most)
    # A semicolon may stand in most cells of free text, but then not in the header.
    commas = {line.count(",") for line in unquoted}
    if head and delimiter not in unquoted[0] and len(commas) == 1 and commas != {0}:
        delimiter = ","
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    if delimiter == "\t" and not _is_quoted(text):
        reader = csv.reader(io.StringIO(text), delimiter="\t", quoting=csv.QUOTE_NONE)
    rows: Rows = []
    try:
        for cells in reader:
            line = rows[-1][0] + 1 if rows else 1
            if reader.line_num > line and any(
                "\n" in cell and cell.count(delimiter) > cell.count("\n") for cell in cells
            ):
                raise csv.Error(f"a quote opened on line {line} swallows the rows below")
            rows.append((reader.line_num, cells))
    except csv.Error as error:
        raise InputError(f"{path}, line {reader.line_num}: {error}. Check its quotes.") from error
    return rows


def _is_quoted(text: str) -> bool:
    """Whether a TSV's quotes enclose cells, as a spreadsheet's do, or are text, as Common Voice's are."""
    return '"' not in re.sub(r'(?<![^\t\n]) *"(?:[^"\t]|"")*" *(?![^\t\n])', "", text)


def _aligned(text: str, header: str) -> Rows:
    """Lines that begin with `;` are comments. The last column takes whatever is left of a line."""
    separator = "|" if "|" in header else None
    names = header.split(separator)
    rows = [(0, names)]
    for line, row in enumerate(text.split("\n"), 1):
        if row.startswith(";"):
            continue
        if names[-2:] == ["REGION", "COMMENTS"]:
            # VCTK's regions have several words, and its comments are in brackets.
            row, bracket, comment = row.partition("(")
            cells = [*row.split(None, len(names) - 2), *[""] * len(names)][: len(names) - 1]
            rows.append((line, [*cells, bracket + comment]))
        else:
            rows.append((line, row.split(separator, len(names) - 1)))
    return rows
