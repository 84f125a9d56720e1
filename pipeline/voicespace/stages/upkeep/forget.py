"""`forget`: stop using a result."""

from typing import Annotated

from voicespace.engine.checks import known
from voicespace.engine.options import Flag, Options, WorkspaceFolder, command
from voicespace.stages.shared.choices import Choices
from voicestore.store.decisions import FILING, MERGE, OF_A_RESULT, QUALITY, REQUEST
from voicestore.store.workspace import Workspace


class ForgetOptions(Options):
    workspace: WorkspaceFolder
    result: Annotated[
        str,
        Flag(
            "A name that `status` lists, such as distances/ecapa, or a whole kind, such as selection.",
            "RESULT",
            positional=True,
        ),
    ]


@command(ForgetOptions)
def forget(options: ForgetOptions) -> list[str]:
    """Stop using a result. What was made from it goes out of date. Its files stay until `clean`.

    To forget a split, a selection, `corrections` or `overruled` also withdraws the decisions in it.

    Returns:
        The names that were forgotten.

    Examples:
        >>> vs.forget("study", "gmm")
        ['distances/gmm']
    """
    workspace = Workspace.open(options.workspace)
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
        # A metric or a list may go by its own name, so long as no other result has it.
        if own and sum(other.partition("/")[2] == own for other in names) == 1:
            meanings.setdefault(own, [name])
    forgotten = meanings[known("The result", [options.result], list(meanings))[0]]
    for name in forgotten:
        if name in decided:
            scope, questions = decided[name]
            with workspace.deciding("forget") as add:
                add(Choices(workspace, scope).reset_rows(*questions))
        workspace.forget(name)
        if name.partition("/")[0] in ("audit", "distances"):
            workspace.decline(name)
    return forgotten
