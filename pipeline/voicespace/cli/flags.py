"""Build each command's flags from the fields of its options class."""

import inspect
import sys
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

import voicespace
from voicespace import commands
from voicespace.cli.printing import Printer
from voicespace.engine.options import REQUIRED, Flag, Option, declared, options_of

# The fields of `Cluster` that have flags.
WHERE = (
    Option(
        "workers", int | None, None, Flag("Local worker processes. Default: one a core, if worth it.", "N")
    ),
    Option("scheduler", str | None, None, Flag("Use a running Dask scheduler.", "ADDRESS")),
    Option("scheduler_file", str | None, None, Flag("Likewise, by its scheduler file.", "FILE")),
    Option(
        "worker_timeout", float | None, None, Flag("How long to wait for a worker. Default: 60.", "SECONDS")
    ),
    Option("dashboard", bool, False, Flag("Serve Dask's dashboard on this machine's loopback address.")),
)
# The fields of `Printer`.
HOW = (
    Option("verbose", bool, False, Flag("Print the details too.")),
    Option("quiet", bool, False, Flag("Print nothing but errors.")),
    Option("json", bool, False, Flag("Print the answer as JSON, for scripts.")),
)
_YES = Option("yes", bool, False, Flag("Remove them without asking.", name="--yes -y"))

# The headings of a long command's `--help`, with their options. Its other options follow as rarely needed.
_HEADINGS = {
    "ingest": {
        "Finding the takes": "preview pattern ignore cut",
        "Describing the takes": "speakers prompts language labels",
    },
    "select": {
        "What to select": "n goal output name",
        "Constraints": "match quotas include exclude cost budget speakers",
        "Changing an earlier selection": "keep max_changes afresh",
    },
}


def flags_of(name: str) -> list[Option]:
    """Return a command's own arguments and flags, without those for the cluster and for printing.

    Options that are for Python alone are left out. `clean` also gets `--yes`.
    """
    own = [option for option in declared(options_of(commands.function(name))) if option.flag]
    return [*own, _YES] if name == "clean" else own


def grouped_flags(name: str) -> dict[str, Sequence[Option]]:
    """Return all of a command's arguments and flags under the headings of its `--help`, most used first."""
    remaining = {option.name: option for option in flags_of(name)}
    groups: dict[str, Sequence[Option]] = {}
    for heading, names in _HEADINGS.get(name, {}).items():
        groups[heading] = [remaining.pop(each) for each in names.split()]
    groups["Rarely needed" if groups else "Options"] = list(remaining.values())
    groups["Where to compute"] = WHERE if commands.COMMANDS[name].computes else ()
    groups["Printing"] = HOW
    return groups


def build_command(name: str) -> Any:
    """Return the Click command that parses the named command's flags, runs it and prints its summary.

    It also has the flags for printing and, if the command computes, for the cluster. It exits with the
    summary's status. On a terminal, `clean` and `forget` ask before they remove anything.
    """
    groups = grouped_flags(name)
    where = groups["Where to compute"]
    own = flags_of(name)

    def perform(**words: Any) -> None:
        cluster = _given_values(where, words)
        options = _given_values(own, words)
        printer = Printer(**_given_values(HOW, words))
        # `run` has a cluster of its own, from its file, which the flags overrule.
        if cluster and "cluster" in inspect.signature(commands.function(name)).parameters:
            options["cluster"] = voicespace.Cluster(**cluster)
        with (
            printer.capture_log(),
            voicespace.connect(voicespace.Cluster(**cluster)) if where else nullcontext(),
        ):
            result = _INTERACTIVE.get(name, commands.function(name))(**options)
            workspace = next((words[o.name] for o in own if o.flag and o.flag.metavar == "WORKSPACE"), None)
            if name == "run":
                from voicespace.commands.run import read_study

                workspace = read_study(options["study"]).workspace
            summary = commands.summariser(name)(result)
            printer.show(summary, workspace)
        if summary.status:
            raise typer.Exit(summary.status)

    parameters = [_parameter(option, heading) for heading, options in groups.items() for option in options]
    vars(perform)["__signature__"] = inspect.Signature(parameters)
    perform.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    app = typer.Typer(add_completion=False, rich_markup_mode=None)
    app.command(name, cls=_Command, help=commands.COMMANDS[name].purpose)(perform)
    return typer.main.get_command(app)


def help_of(option: Option) -> str:
    """Return an option's help text, followed by its default if that is a number or a text.

    A tuple is shown with spaces between its values. A boolean or an empty text is not shown.
    """
    default = " ".join(map(str, option.default)) if isinstance(option.default, tuple) else option.default
    is_plain = isinstance(default, str | int | float) and not isinstance(default, bool) and default != ""
    return option.help + (f" Default: {default}." if is_plain else "")


def spellings(option: Option) -> list[str]:
    """Return an option's names on the command line. A switch that is on by default also gets `--no-…`."""
    return [f"{option.label}/--no-{option.label[2:]}"] if option.default is True else option.label.split()


def _parameter(option: Option, heading: str) -> inspect.Parameter:
    """Return the function parameter from which Typer makes an option's argument or flag.

    Values stay text here. The options class converts and checks them, as it does for a study file.

    An option with a boolean default is a switch, and a metavar that ends in `...` takes a list. A positional
    WORKSPACE is required even if its default is None.
    """
    assert option.flag
    metavar = option.flag.metavar
    is_switch = isinstance(option.default, bool)
    kind: Any = bool if is_switch else list[str] if metavar.endswith("...") else str
    # In Python some stages also work without a workspace, but here they need one.
    required = option.default is REQUIRED or (
        option.flag.positional and metavar == "WORKSPACE" and option.default is None
    )
    shown: dict[str, Any] = {"help": help_of(option), "metavar": metavar or None, "show_default": False}
    if option.flag.positional:
        info = typer.Argument(**shown, rich_help_panel="Arguments")
    else:
        info = typer.Option(*spellings(option), **shown, rich_help_panel=heading)
    return inspect.Parameter(
        option.name,
        inspect.Parameter.KEYWORD_ONLY,
        default=REQUIRED if required else option.default if is_switch else None,
        annotation=Annotated[kind, info],
    )


def _given_values(options: Any, words: dict[str, Any]) -> dict[str, Any]:
    """Return the parsed and validated values of the options that were given on the command line.

    `words` has Typer's value for each option by name. A switch left at its default counts as not given.
    """
    return {
        option.name: option.checked((option.flag.parse or (lambda word: word))(words[option.name]))
        for option in options
        if words[option.name] is not None and words[option.name] is not option.default
    }


def _clean(workspace: str, *, dry_run: bool = False, yes: bool = False) -> Any:
    """Run `clean`. On a terminal, first list what can be removed and ask for confirmation.

    Nothing is removed without `yes` or a confirmation, nor with `dry_run`. Return the table of what was
    removed, or else of what can be.
    """
    found = voicespace.clean(workspace, dry_run=True)
    if len(found) and not dry_run and not yes and sys.stdin.isatty():
        Printer().lines(commands.summariser("clean")(found).answer)
        yes = typer.confirm("Remove these?")
    return voicespace.clean(workspace, only=set(found.path)) if yes and not dry_run else found


def _forget(**options: Any) -> Any:
    """Run `forget`. On a terminal, first show what removing a speaker would do and ask for confirmation.

    Return what `forget` returns. If the user declines, that is the receipt of what would be removed.
    """
    found = voicespace.forget(**options)
    if isinstance(found, dict) and found["speakers"] and not found["removed"] and sys.stdin.isatty():
        Printer().lines(commands.summariser("forget")(found).answer)
        if typer.confirm("Remove them? This cannot be undone."):
            return voicespace.forget(**options, yes=True)
    return found


# The commands that ask before they act.
_INTERACTIVE: dict[str, Any] = {"clean": _clean, "forget": _forget}


class _Command(TyperCommand):
    """A command whose help has headings, and whose repeatable options take several values at once."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        """Write the arguments and options for `--help`, each under its heading."""
        sections: dict[str, list[Any]] = {"Arguments": []}
        for parameter in self.get_params(ctx):
            heading = getattr(parameter, "rich_help_panel", None) or "Printing"
            sections.setdefault(heading, []).append(parameter.get_help_record(ctx))
        for heading, rows in sections.items():
            with formatter.section(heading):
                formatter.write_dl(rows)

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Rewrite `--metric dtw gmm` as `--metric dtw --metric gmm`, and then parse as usual.

        This applies only after the workspace has been given, so that it is not read as one more value.
        """
        options = {name: p for p in self.params if p.param_type_name == "option" for name in p.opts}
        spelt_out: list[str] = []
        option = ""
        values = 0
        has_argument = False
        for word in args:
            if word.startswith("-") and not word[1:].isdigit():
                option = word.partition("=")[0]
                values = int("=" in word)
            elif option not in options or getattr(options[option], "is_flag", False):
                has_argument = True
            elif values and options[option].multiple and has_argument:
                spelt_out.append(option)
            else:
                has_argument |= bool(values)
                option, values = ("", 0) if values else (option, 1)
            spelt_out.append(word)
        return super().parse_args(ctx, spelt_out)
