"""`forget`: stop using a result."""

from typing import Annotated

from voicespace.engine.checks import known
from voicespace.engine.options import Flag, Options, WorkspaceFolder, command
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

    Returns:
        The names that were forgotten.

    Examples:
        >>> vs.forget("study", "gmm")
        ['distances/gmm']
    """
    workspace = Workspace.open(options.workspace)
    names = workspace.names()
    meanings = {name: [name] for name in names}
    for name in names:
        kind, _, own = name.partition("/")
        meanings.setdefault(kind, workspace.names(kind))
        # A metric or a list may go by its own name, so long as no other result has it.
        if own and sum(other.partition("/")[2] == own for other in names) == 1:
            meanings.setdefault(own, [name])
    forgotten = meanings[known("The result", [options.result], list(meanings))[0]]
    for name in forgotten:
        workspace.forget(name)
    return forgotten
