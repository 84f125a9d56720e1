"""Build the list of retakes, and write it without losing a person's edits."""

import io
from contextlib import suppress

import numpy as np
import pandas as pd
from upath import UPath

from voicespace.checking import missing_takes
from voicespace.commands.check.findings import readers_differ
from voicespace.data.retakes import NO_SPEECH, REQUESTED, apply_answers, fault_names, wanted_readings
from voicespace.reporting.check import ANSWER, HEADERS
from voicestore.errors import InputError
from voicestore.files import PathLike, fetch, locate, read_text, write_atomically
from voicestore.ids import key
from voicestore.inputs.corrections import OVERRULED_MARK, anchor, finding_id, without_fault
from voicestore.inputs.tables import name_key, number, read_table
from voicestore.outputs.writer import Writer
from voicestore.store.decisions import QUALITY
from voicestore.store.results import Result, digest
from voicestore.store.utterances import column
from voicestore.store.workspace import Workspace

MISSING = "missing"
COLUMNS = [
    "speaker",
    "prompt",
    "text",
    "file",
    "start",
    "reason",
    "time",
    "id",
    "utterance",
    "model",
    "decided",
]


def list_retakes(
    takes: pd.DataFrame, findings: pd.DataFrame, absent: list[str], features: Result, workspace: Workspace
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the takes with their final `flag` and `unused`, and the rows of the retake table.

    A row is one fault of one take, or of a batch of takes, and belongs to one `list`. `retake` has what must
    be recorded: retakes that a person asked for, faulty takes of a line that still lacks good ones, and
    missing takes. `spare` has faulty takes for which a good take arrived later. `overruled` has the findings
    that a person has rejected. The takes get the `list` of their open findings.

    The rows have `COLUMNS` and `list`, sorted by speaker, prompt, file and start. `model` is the index of the
    good take of the same line that best matches its template, or -1. Rows for struck prompts are left out,
    unless a person has answered them.

    Args:
        findings: The table that `find_faults` returns.
        absent: The speakers of the speaker table who have sent nothing.
    """
    takes, findings = apply_answers(takes, findings, workspace)
    is_good = takes.flag == ""
    is_open = ~is_good & ~takes.unused.str.startswith("replaced")
    slots, wanted = wanted_readings(takes, takes["item"])
    lacking = wanted - is_good.groupby(slots).transform("sum")
    newest_first = takes[is_open].sort_values("arrival", kind="stable")[::-1]
    is_needed = newest_first.groupby(slots).cumcount().reindex(takes.index) < lacking
    has_later_take = takes.arrival.where(is_good, -1).groupby(slots).transform("max") > takes.arrival
    lists = {
        "retake": is_needed | (is_open & (takes.answer == "retake")),
        "spare": is_open & takes.used & (takes.unused == "") & has_later_take,
    }
    struck = takes["item"][takes.is_struck]
    is_wanted = ~takes["item"].isin(struck) | (takes.answer != "")
    takes["list"] = np.select([is_wanted & mask for mask in lists.values()], list(lists), "")
    shown = takes[["take", "speaker", "prompt", "text", "item", "start", "list"]].assign(path=takes.stored)
    rows = findings.join(shown, on="utterance")
    rows["list"] = rows.list.mask(rows.answer == "keep", "overruled")
    rows = rows[rows.list != ""].drop_duplicates(["batch", "fault", "list"])
    # An id that ends in `s` is about all of the take's sound, so its answer says nothing of the take's words.
    rows["id"] = rows["take"].map(finding_id).astype("str") + ("-" + rows.fault).replace("-", "s")
    gaps = _add_answers(_find_gaps(takes, absent, features), takes, workspace)
    rows = pd.concat([rows, gaps], ignore_index=True)
    rows = rows[~rows["item"].isin(struck) | (rows.answer != "")]
    rows["decided"] = rows.answer.replace({"retake": "yes", "keep": "no"})
    typical = (
        takes[is_good & (takes["item"] != "")].sort_values("cost", kind="stable").drop_duplicates("item")
    )
    rows["model"] = rows["item"].map(pd.Series(typical.index, typical["item"])).fillna(-1)
    # A changed setup is heard against the same speaker's usual setup.
    usual = takes[is_good].drop_duplicates("speaker").speaker
    own = rows.speaker.map(pd.Series(usual.index, usual)).fillna(-1)
    rows["model"] = rows.model.mask(rows.fault == "changed-setup", own)
    rows = rows.rename(columns={"path": "file"}).sort_values(["speaker", "prompt", "file", "start"])
    return takes, rows[[*COLUMNS, "list"]]


def _add_answers(gaps: pd.DataFrame, takes: pd.DataFrame, workspace: Workspace) -> pd.DataFrame:
    """Add each gap's `answer`, `list` and full id, and rows for prompts that a person ordered.

    `list` is "overruled" if the answer is `keep`, and otherwise "retake". An ordered prompt is added only if
    its speaker has no take or row for it. A new table is returned.
    """
    subjects = workspace.subjects()
    answers = workspace.decisions.standing(QUALITY).query("take == ''")
    files = subjects.find_takes(answers).map(subjects.takes.path)
    owed = (
        answers[answers.path == ""]
        .assign(speaker=subjects.find_person(answers), text=subjects.find_prompts(answers))
        .query("speaker != '' and text != ''")
    )
    line = gaps.prompt.where(gaps.prompt != "", gaps.text)
    listed_or_read = {*zip(gaps.speaker, line, strict=True), *zip(takes.speaker, takes.prompt, strict=True)}
    # A retake that was asked for is still asked for after its take has been dropped.
    requests = workspace.decisions.standing(QUALITY).query("verdict == 'retake'")
    filed = workspace.as_filed.subjects()
    requested = filed.history.iloc[filed.find_takes(requests)]
    verdicts = dict.fromkeys(zip(requested.speaker, requested.prompt, strict=True), "retake")
    verdicts |= dict(zip(zip(owed.speaker, owed.text, strict=True), owed.verdict, strict=True))
    verdicts |= dict(zip(files, answers.verdict[files.index], strict=True))
    # An earlier release kept only the ids of the rows.
    by_id = dict(zip(answers.wording, answers.verdict, strict=True))
    rows = zip(gaps.speaker, line, gaps.path, gaps.id, strict=True)
    answer = [verdicts.get(path or (who, what), by_id.get(row, "")) for who, what, path, row in rows]
    ordered = [
        {"speaker": who, "prompt": what, "item": what, "id": finding_id(who, what, ""), "answer": "retake"}
        | {"text": "", "path": "", "start": 0.0, "utterance": -1, "reason": f"{MISSING}: {REQUESTED}"}
        for who, what, verdict in zip(owed.speaker, owed.text, owed.verdict, strict=True)
        if verdict == "retake"
        and (who, what) not in listed_or_read
        and what not in set(takes.text[takes.speaker == who])
    ]
    gaps = pd.concat([gaps.assign(answer=pd.Series(answer, gaps.index, "str")), pd.DataFrame(ordered)])
    # These rows have no audio, so their ids name a take of the speaker and a take of the prompt.
    oldest = takes.sort_values(["arrival", "take"])
    of_speaker = oldest.groupby("speaker")["take"].first().str.slice(0, 16)
    of_line = oldest.groupby("item")["take"].first().str.slice(0, 16)
    gaps["id"] = [
        f"{row['id']} {anchor(row['speaker'], of_speaker.get(row['speaker'], ''))} "
        f"{anchor(row['prompt'] or row['text'], of_line.get(row['item'], ''))}".strip()
        for row in gaps.to_dict("records")
    ]
    gaps["id"] = gaps.id.astype("str").str.replace("  ", " ")
    return gaps.assign(list=np.where(gaps.answer == "keep", "overruled", "retake"))


def _find_gaps(takes: pd.DataFrame, absent: list[str], features: Result) -> pd.DataFrame:
    """Return a row for each gap: a file that `ingest` could not use, or a take that is missing.

    A take is missing if its speaker is expected to have read a line that other speakers have read. The
    `absent` speakers have sent nothing, and are expected to read the lines that most speakers have read.

    An unusable file is not listed if it has no speaker, a person dropped it, or its speaker has another take
    of its prompt. Prompts with no text whose readers say different things are never missing. Each row has a
    `reason`, an `id`, and an `utterance` of -1.
    """
    names = ("speaker", "prompt", "path", "reason")
    left = pd.DataFrame({name: column(features, f"rejected_{name}").astype("str") for name in names})
    left = left.assign(item=left.prompt)[left.speaker != ""]
    came = pd.MultiIndex.from_frame(takes[["speaker", "prompt"]])
    left = left[(left.prompt == "") | ~pd.MultiIndex.from_frame(left[["speaker", "prompt"]]).isin(came)]
    # A file that a person dropped is not listed, but its prompt may still be listed as missing.
    left = left[~left.reason.str.startswith("dropped")]
    is_silent = left.reason.str.startswith(("digitally silent", "empty", "shorter than a frame"))
    is_narrow = left.reason.str.startswith("below the analysis rate")
    kind = np.select([is_silent, is_narrow], [NO_SPEECH, "narrow band"], "unreadable")
    left["reason"] = [f"{a}: {b.replace(':', ',', 1)}" for a, b in zip(kind, left.reason, strict=True)]

    # A prompt whose readers say different things, such as a file number, is not a line of a script.
    is_script = (takes["item"] != "") & ((takes.text != "") | ~readers_differ(takes))
    script = takes[is_script]
    read = pd.concat(
        [script[["speaker", "item"]], left[left["item"].isin(script["item"])][["speaker", "item"]]]
    )
    (speaker, speakers) = read.speaker.factorize(sort=True)
    (item, items) = read["item"].factorize(sort=True)
    who, what = missing_takes(speaker, item)
    missing = pd.DataFrame({"speaker": speakers[who], "item": items[what], "path": ""})
    readers = script.groupby("item").speaker.nunique()
    missing["reason"] = [f"{MISSING}: {n:,} other speakers have read it" for n in readers[missing["item"]]]
    # While most of the table's speakers have yet to start, their rows would swamp the list.
    present = takes.speaker.nunique()
    usual = readers.index[(2 * readers > present) & (len(absent) < present)]
    owed = pd.MultiIndex.from_product([absent, usual], names=["speaker", "item"]).to_frame().astype("str")
    owed = owed.assign(path="", reason=f"{MISSING}: nothing has come from this speaker")
    missing = pd.concat([missing, owed], ignore_index=True)
    lines = takes.drop_duplicates("item").set_index("item")
    prompts = lines.prompt.where(lines.prompt == lines.index, "")
    rows = pd.concat([left, missing.assign(prompt=missing["item"].map(prompts))], ignore_index=True)
    rows = rows.drop_duplicates(["speaker", "item", "path"])
    ids = [finding_id(*each) for each in zip(rows.speaker, rows["item"], rows.path, strict=True)]
    text = rows["item"].map(lines.text.drop("", errors="ignore")).fillna("")
    return rows.assign(text=text, start=0.0, id=pd.Series(ids, rows.index, "str"), utterance=-1)


# The columns whose cells differ from row to row, and the words that the other columns may hold.
_FREE_TEXT = ("speaker", "prompt", "text", "reason", "file", "start")
_WORDS = {"suggestion": ("", "yes", "done"), "new": ("", "new"), "decided": ("", "yes", "no")}


def remember_cells(workspace: Workspace, table: pd.DataFrame) -> None:
    """Store a hash of each cell, so that this table can be recognised after a person answers it.

    Only the ids and the `_FREE_TEXT` columns are hashed. The hashes of earlier tables are kept too.
    """
    known = _known_cells(workspace)
    cells = set(_cell_hashes(table).to_numpy().flat)
    if not cells <= known:
        write_atomically(_cell_hashes_path(workspace), "\n".join(sorted(known | cells)).encode())


class RetakeFile:
    """The output of `check`, which may already hold an earlier table with a person's answers and notes.

    Attributes:
        earlier: That table, if this workspace wrote it.

    Raises:
        InputError: To replace the file would lose something.
    """

    def __init__(self, workspace: Workspace, output: PathLike, force: bool) -> None:
        self.path = locate(output)
        self.earlier = read_own_table(workspace, self.path)
        loss = None
        if self.earlier is not None:
            loss = _find_edit(self.earlier, _known_cells(workspace)) or _find_extra_content(
                self.path, self.earlier
            )
        if loss and not force:
            raise InputError(
                f"{output} has {loss}, which a new table would lose. Apply its answers with `voicespace "
                "decide`, and give another name. Or give --force to replace it."
            )
        self._writer = Writer(workspace, force=force or self.earlier is not None)
        self._writer.check_table(output)

    def write(self, table: pd.DataFrame) -> None:
        """Write the table with the columns that a person added. A row that has such cells is never lost.

        Added columns are matched by row id. An earlier row that is no longer listed, but has such cells, goes
        at the end with the suggestion `done`. An earlier answer of "maybe" or "?" is kept as "maybe".
        """
        if self.earlier is not None:
            earlier = self.earlier[self.earlier.id != ""]
            if "reason" in earlier:
                # Up to release 0.4, an id did not name the fault.
                renamed = earlier.id.map(without_fault) + "-" + fault_names(earlier.reason)
                earlier = earlier.assign(id=renamed.where(renamed.isin(table.id), earlier.id))
            earlier = earlier.drop_duplicates("id").set_index("id", drop=False)
            added = earlier.drop(columns=list(HEADERS), errors="ignore")
            is_undecided = (table[ANSWER] == "") & table.id.map(earlier[ANSWER]).isin(["maybe", "?"])
            table = table.assign(**{ANSWER: table[ANSWER].mask(is_undecided, "maybe")}).join(added, on="id")
            done = earlier[~earlier.id.isin(table.id) & (added != "").any(axis=1)]
            done = done.assign(**{ANSWER: ""}, suggestion="done", new="", decided="")
            table = pd.concat([table, done.reindex(columns=table.columns)], ignore_index=True)
        self._writer.write_table(self.path, table)


def read_own_table(workspace: Workspace, path: UPath) -> pd.DataFrame | None:
    """Read a retake table, indexed by line number. Return None unless this workspace wrote its rows.

    None is also returned if the file is unreadable, or lacks the answer or id column. Rows with a blank id
    are allowed, since a person may have added them.
    """
    try:
        table = read_table(path, expect=[ANSWER], may_be_empty=True)
    except InputError:
        return None
    if table.find([ANSWER]) is None or table.find(["id"]) is None:
        return None
    rows = table.tidied_cells().rename(
        columns=lambda name: name_key(name) if name_key(name) in HEADERS else name.strip()
    )
    rows["id"] = rows.id.str.removesuffix(OVERRULED_MARK)
    is_known = _cell_hashes(rows[["id"]]).id.isin(_known_cells(workspace) - {""})
    return rows if is_known[rows.id != ""].all() and (is_known.any() or list(rows)[:1] == [ANSWER]) else None


def _find_edit(table: pd.DataFrame, known: set[str]) -> str | None:
    """Describe the first row or cell that a person added or edited, or return None.

    Answers and added columns do not count. `known` has the hashes of the cells that `check` wrote.

    A row counts as added if its id is blank or repeated, unless it has no id, is answered, and has no cells
    in added columns. Added rows are reported before edited cells. Emptying a cell is not an edit.
    """
    is_known = _cell_hashes(table).isin(known | {""})
    is_known = is_known.assign(
        **{name: table[name].isin(words) for name, words in _WORDS.items() if name in table}
    )
    # A row that a person added and answered is not lost, because it is restored from the decision log.
    is_order = (
        (table.id == "")
        & (table[ANSWER] != "")
        & (table.drop(columns=list(HEADERS), errors="ignore") == "").all(axis=1)
    )
    if (is_added := ((table.id == "") | table.id.duplicated()) & ~is_order).any():
        return f"an added row in line {is_added.idxmax()}"
    for line, row in is_known[~is_order & ~is_known.all(axis=1)].iterrows():
        return f"an edited cell in line {line}, under {row.idxmin()}"
    return None


def _find_extra_content(path: UPath, table: pd.DataFrame) -> str | None:
    """Describe the first content of a file that rewriting its table would lose, or return None.

    That is a title, another sheet, a comment, a formula or a cell colour.

    Files other than .xlsx are checked only for a title.
    """
    if path.suffix.lower() != ".xlsx":
        lines = read_text(path).split("\n")[: min(table.index, default=2) - 1]
        return "a title above its header" if sum(bool(line.strip(",;\t ")) for line in lines) > 1 else None
    import openpyxl

    book = openpyxl.load_workbook(io.BytesIO(fetch(path)))
    if len(book.sheetnames) > 1:
        return f"{len(book.sheetnames)} sheets"
    rows = [row for row in book.active.iter_rows() if any(cell.value is not None for cell in row)]
    if len(rows) > len(table) + 1:
        return "a title above its header"
    for cell in (cell for row in rows[1:] for cell in row):
        for what, is_there in {
            "a comment": cell.comment,
            "a formula": cell.data_type == "f",
            "a colour": cell.fill.fill_type,
        }.items():
            if is_there:
                return f"{what} in {cell.coordinate}"
    return None


def _cell_hashes(table: pd.DataFrame) -> pd.DataFrame:
    """Return a hash of each cell together with its row's id. A blank cell gives "".

    Only `id` and the `_FREE_TEXT` columns are returned. Numbers are rounded to two decimals first.
    """

    def hash_cell(row_id: str, cell: object) -> str:
        """Return a hash of a cell and its row's id, or "" for a blank cell."""
        # A spreadsheet may save a number in another way.
        text = key(str(cell))
        value = number(text)
        return digest([row_id, text if value is None else round(value, 2)]) if text else ""

    names = [name for name in ("id", *_FREE_TEXT) if name in table]
    return pd.DataFrame({name: list(map(hash_cell, table.id, table[name])) for name in names}, table.index)


def _known_cells(workspace: Workspace) -> set[str]:
    """Return the hashes of all cells that this workspace has written to retake tables."""
    with suppress(FileNotFoundError):
        return set(fetch(_cell_hashes_path(workspace)).decode().split())
    return set()


def _cell_hashes_path(workspace: Workspace) -> UPath:
    """Return the path of the workspace's file of cell hashes."""
    return workspace.root / "written" / "retake-cells"
