"""Options that the commands share."""

import functools
import inspect
import re
from collections.abc import Callable
from typing import Annotated, Any

from typer import Argument, Option
from typer.core import TyperCommand

import voicespace
from voicestore.errors import InputError

Workspace = Annotated[str, Argument(metavar="WORKSPACE", help="The study's folder, or an s3:// address.")]
Seed = Annotated[int, Option(help="Seed of all random choices.")]

_WHERE = {
    "workers": Annotated[int | None, Option(metavar="N", help="Local workers. Default: one for each core.")],
    "scheduler": Annotated[str | None, Option(metavar="ADDRESS", help="Use a running Dask scheduler.")],
    "scheduler_file": Annotated[str | None, Option(metavar="FILE", help="Likewise, by its scheduler file.")],
    "worker_timeout": Annotated[
        float | None, Option(metavar="SECONDS", help="How long to wait for a worker. Default: 60.")
    ],
}


def computing(command: Callable[..., None]) -> Callable[..., None]:
    """Add the options that say where to compute, and run the command there.

    A command that has a `cluster` parameter is given those options, if any were set.
    """
    own = inspect.signature(command).parameters

    @functools.wraps(command)
    def connected(**options: Any) -> None:
        where = {name: value for name in _WHERE if (value := options.pop(name)) is not None}
        cluster = voicespace.Cluster(**where)
        with voicespace.connect(cluster):
            command(**options, **({"cluster": cluster if where else None} if "cluster" in own else {}))

    added = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=kind)
        for name, kind in _WHERE.items()
    ]
    parameters = [parameter for name, parameter in own.items() if name != "cluster"] + added
    connected.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    connected.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return connected


class SeveralValues(TyperCommand):
    """Lets an option that may be repeated take several values at once, as in `--metric dtw gmm`.

    That holds once the workspace has been given, so that it is not taken for one more value.
    """

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        options = {name: p for p in self.params if p.param_type_name == "option" for name in p.opts}
        spelt_out: list[str] = []
        option, values, has_argument = "", 0, False
        for word in args:
            if word.startswith("-") and not word[1:].isdigit():
                option, values = word.partition("=")[0], int("=" in word)
            elif option not in options or getattr(options[option], "is_flag", False):
                has_argument = True
            elif values and options[option].multiple and has_argument:
                spelt_out.append(option)
            else:
                has_argument |= bool(values)
                option, values = ("", 0) if values else (option, 1)
            spelt_out.append(word)
        return super().parse_args(ctx, spelt_out)


def integers(option: str, values: list[str]) -> list[int]:
    """Whole numbers, given apart or with commas between."""
    words = [word for value in values for word in value.split(",") if word]
    if bad := [word for word in words if not re.fullmatch(r"-?\d+", word)]:
        raise InputError(f"{option}: {bad[0]} is not a whole number.")
    return [int(word) for word in words]
