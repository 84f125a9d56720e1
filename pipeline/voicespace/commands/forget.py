"""`forget`: stop using a result, or remove a speaker."""

import json
from dataclasses import KW_ONLY
from typing import Any

from upath import UPath

from voicespace.data.placements import Choices
from voicespace.engine.options import Location, Names, Options, WorkspaceFolder, command, known, option
from voicestore.errors import InputError
from voicestore.files import read_text, stamps, walk
from voicestore.inputs.audio import is_audio
from voicestore.outputs.deliveries import load_deliveries
from voicestore.outputs.withdrawing import Step, Withdrawal
from voicestore.outputs.writer import Writer
from voicestore.store.decisions import FILING, MERGE, OF_A_RESULT, QUALITY, REMOVAL, REQUEST, as_rows
from voicestore.store.people import Person, find_removal
from voicestore.store.removal import Removal
from voicestore.store.utterances import column
from voicestore.store.watching import system_names
from voicestore.store.workspace import Workspace


class ForgetOptions(Options):
    """The options of `forget`."""

    workspace: WorkspaceFolder
    result: str | None = option(
        None,
        "A name that `status` lists, such as distances/ecapa, or a whole kind, such as selection.",
        "RESULT",
        positional=True,
    )
    _: KW_ONLY
    speaker: Names = option((), "Remove these people from the workspace and its outputs, for good.", "ID...")
    yes: bool = option(False, "With --speaker: remove them without asking.")
    output: Location | None = option(None, "With --speaker: write the receipt here.", "JSON")

    def check(self) -> None:
        """Raise `InputError` unless there is either a result or `--speaker`, which `--output` needs."""
        if (self.result is None) == (not self.speaker):
            raise InputError("Give either the name of a result, or --speaker with the ids to remove.")
        if self.output and not self.speaker:
            raise InputError("--output is for the receipt of --speaker. Leave it out.")


@command(ForgetOptions)
def forget(options: ForgetOptions) -> Any:
    """Stop using a result, or remove speakers from the workspace and from what voicespace wrote.

    What was made from a forgotten result goes out of date. Its files stay until `clean`. To forget a split,
    a selection, `corrections` or `overruled` also withdraws the decisions in it.

    Speakers are removed only with `yes`. Without it, the receipt says what would be done.

    Returns:
        The names that were forgotten. For speakers, the receipt: a dict with `removed`, `speakers`, `takes`,
        `decisions`, `results`, `outputs`, `remaining` and `twins`.

    Examples:
        >>> vs.forget("study", "gmm")
        ['distances/gmm']
    """
    workspace = Workspace.open(options.workspace)
    if options.result is not None:
        return _forget_result(workspace, options.result)
    if options.output:
        Writer(None).check(options.output)
    receipt: dict[str, Any] = {
        "removed": options.yes,
        "speakers": [],
        "takes": 0,
        "decisions": 0,
        "results": {},
        "outputs": {},
        "remaining": {},
        "twins": [],
    }
    if options.yes:
        with workspace.lock("removal"):
            # A mistyped id must fail before anything changes.
            find_removal(workspace, options.speaker)
            _finish_removals(workspace.root, receipt)
            workspace = Workspace(workspace.root)
            with workspace.deciding("forget") as add:
                add(find_removal(workspace, options.speaker))
            _finish_removals(workspace.root, receipt)
    else:
        planned = workspace.decisions.adding(find_removal(workspace, options.speaker), "forget")
        for _, row in planned.standing(REMOVAL).query("verdict == 'started'").iterrows():
            _plan_removal(Removal(workspace.as_filed, row), receipt)
    if options.output:
        Writer(None).write(options.output, json.dumps(receipt, indent=2).encode())
    return receipt


def _finish_removals(root: UPath, receipt: dict[str, Any]) -> None:
    """Carry out each removal that the log has started, and add what was done to the receipt.

    The person is removed from the outputs and then from the workspace, and the log marks the removal as
    `removed`. The records of outputs that are named after the person and are now empty are deleted too.
    """
    for _, row in Workspace(root).decisions.standing(REMOVAL).query("verdict == 'started'").iterrows():
        workspace = Workspace(root).as_filed
        removal = Removal(workspace, row)
        for step in _plan_removal(removal, receipt):
            if step.do:
                step.do()
        for record, path in Writer(workspace).remembered_outputs().items():
            if removal.person.is_in(f"{path.parent.name}/{path.name}") and not walk(path):
                for file in (*load_deliveries(record), record):
                    file.unlink()
        removal.perform()
        with workspace.deciding("forget") as add:
            add(as_rows([row.to_dict() | {"verdict": "removed"}]))


def _plan_removal(removal: Removal, receipt: dict[str, Any]) -> list[Step]:
    """Add to the receipt what a removal does and what it leaves, and return the steps for the outputs.

    Nothing is removed. What remains includes the source audio, the person's labels, the user's files that
    name them, and outputs that cannot be changed. Other ids that may be the same person are added as `twins`.
    """
    workspace = removal.workspace
    person = removal.person
    steps = list(Withdrawal(removal, Writer(workspace)).steps())
    remaining = {}
    folder = workspace.watched("features").folder
    takes = removal.takes[removal.takes.theirs]
    for name in workspace.names():
        is_table = name.partition("/")[0] in ("speakers", "distances", "diagnosis", "audit")
        for file in workspace.watched(name).files:
            if person.owns(file, folder):
                remaining[file] = "their labels or text"
            elif not is_audio(file) and (is_table or name == "features") and _mentions(person, file):
                remaining[file] = "a file of yours that names them"
    remaining |= dict.fromkeys(system_names(takes.file), "source audio")
    is_there = stamps(remaining)
    receipt["remaining"] |= {
        file: why for (file, why), stamp in zip(remaining.items(), is_there, strict=True) if stamp
    }
    receipt["remaining"] |= {str(step.path): step.what for step in steps if not step.do}
    receipt["outputs"] |= {str(step.path): step.what for step in steps if step.do and step.what}
    receipt["results"] |= {name: fate for name, fate in removal.fates.items() if fate != "kept"}
    receipt["speakers"] += sorted(person.ids)
    receipt["takes"] += int((takes["take"] != "").sum())
    receipt["decisions"] += len(removal.decided)
    receipt["twins"] += _find_twins(removal)
    return steps


def _mentions(person: Person, file: str) -> bool:
    """Return whether an input file mentions the person. A file that is not plain text is assumed to."""
    try:
        return person.is_in(read_text(file))
    except InputError:
        return True


def _find_twins(removal: Removal) -> list[str]:
    """Return the other ids that share a recording with the person, or that the audit suspects to be them."""
    takes = removal.takes[removal.takes["take"] != ""]
    found = set()
    if removal.features:
        samples = column(removal.features, "fingerprint")
        found = set(takes.speaker[samples.isin(samples[takes.theirs]) & ~takes.theirs])
    if audit := removal.workspace.state("audit").intact:
        pairs = zip(*(audit.read(f"twin_{name}") for name in ("speaker", "other", "flagged")), strict=True)
        found |= {name for *pair, flagged in pairs if flagged and removal.ids & set(pair) for name in pair}
    return sorted(found - removal.ids)


def _forget_result(workspace: Workspace, result: str) -> list[str]:
    """Forget the results that a name, short name or kind stands for, and return their full names.

    Their decisions are withdrawn too. Their files stay until `clean`.

    `corrections` stands for all merges, moves and drops, and `overruled` for all answers on quality. A
    forgotten audit or metric is marked as declined, so that it is not computed again unasked. An unknown name
    raises `InputError`.
    """
    # For each name that stands for decisions: their own name in the log, and their questions.
    decided: dict[str, tuple[str, tuple[str, ...]]] = {
        name: (name, OF_A_RESULT) for name in workspace.decisions.names(REQUEST)
    }
    for name, questions in {"corrections": (MERGE, FILING), "overruled": (QUALITY,)}.items():
        if len(workspace.decisions.standing(*questions)):
            decided[name] = "", questions
    names = list(dict.fromkeys([*workspace.names(), *decided, "audit"]))
    meanings = {name: [name] for name in names}
    for name in names:
        kind, _, own = name.partition("/")
        meanings.setdefault(kind, [other for other in names if other.partition("/")[0] == kind])
        # A metric or a selection may go by its own name, so long as no other result has it.
        if own and sum(other.partition("/")[2] == own for other in names) == 1:
            meanings.setdefault(own, [name])
    forgotten = meanings[known("The result", [result], list(meanings))[0]]
    for name in forgotten:
        if name in decided:
            scope, questions = decided[name]
            with workspace.deciding("forget") as add:
                add(Choices(workspace, scope).reset_rows(*questions))
        workspace.forget(name)
        if name.partition("/")[0] in ("audit", "distances"):
            workspace.decline(name)
    return forgotten
