"""Each option is declared once, as a field of its command's options class.

The Python keyword, the flag with its help and default, the study file's key, the check of the value
and the result's key all come from that field:

    class GreetOptions(Options):
        workspace: WorkspaceFolder
        _: KW_ONLY
        times: Count = option(1, "How often.", "N")

    @command(GreetOptions)
    def greet(options: GreetOptions) -> str: ...

    greet("study", times=2)
"""

import dataclasses
import difflib
import functools
import inspect
import operator
import os
import re
import textwrap
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from types import UnionType
from typing import (
    Annotated,
    Any,
    Literal,
    ParamSpec,
    TypeGuard,
    TypeVar,
    Union,
    cast,
    dataclass_transform,
    get_args,
    get_origin,
    get_type_hints,
)

import xarray as xr
from pydantic import BeforeValidator, ConfigDict, Field, PlainValidator, TypeAdapter, ValidationError
from upath import UPath

from voicespace.engine.cluster import seldom_collecting
from voicestore import snapshots
from voicestore.errors import InputError, some
from voicestore.files import PathLike
from voicestore.ids import Ids
from voicestore.store.datasets import as_result


def several(value: object) -> list[str]:
    """Convert None, one name or many names to a list of distinct strings.

    The names keep their order, and None gives an empty list.
    """
    return [] if value is None else list(dict.fromkeys(map(str, listed(value))))


def known(option: str, names: Iterable[str], choices: Sequence[str]) -> list[str]:
    """Return the choice that each name matches, ignoring case. Raise `InputError` for an unknown name."""
    find = Ids(choices)
    found = []
    for name in names:
        if (choice := find(name)) is None:
            raise InputError(f"{option}: {name} is unknown.{suggestion(name, choices)}")
        found.append(choice)
    return found


def suggestion(name: str, choices: Collection[str]) -> str:
    """Return sentences for an error about an unknown name: the closest choice, and the first 20 choices."""
    close = difflib.get_close_matches(name, choices, 1) or difflib.get_close_matches(name.lower(), choices, 1)
    return (f" Did you mean {close[0]}?" if close else "") + f" There are: {some(choices, 20) or 'none'}."


REQUIRED: Any = inspect.Parameter.empty


@dataclass(frozen=True)
class Flag:
    """How an option appears on the command line and in help. A field without a `Flag` is for Python alone.

    Attributes:
        help: A sentence or two, for `--help`, the docstring and the manual.
        metavar: The value's name in the help. Ending in `...`, it lets the flag take several values.
        name: The flag, where it is not the field's name with dashes.
        positional: Whether the command line takes it as an argument.
        choices: The allowed values, such as a registry. Case does not matter.
        parse: Turns the words of a flag that takes several into the field's value.
        path: Whether it names files. They are relative to a study file, and no key holds them.
        keyed: Whether it affects the result's values, and so is part of its key.
    """

    help: str
    metavar: str = ""
    _: dataclasses.KW_ONLY
    name: str = ""
    positional: bool = False
    choices: Collection[str] | None = dataclasses.field(default=None, hash=False)
    parse: Callable[[list[str]], Any] | None = None
    path: bool = False
    keyed: bool = True


def option(default: Any, help: str, metavar: str = "", **flag: Any) -> Any:
    """Declare an option with its default and the fields of its `Flag`. A `Location` is taken to be a path.

    A required argument, or an option that several commands share, is instead a type annotated with a `Flag`.
    """
    return dataclasses.field(default=default, metadata={"flag": Flag(help, metavar, **flag)})


@dataclass(frozen=True)
class Option:
    """One field of an options class: its name, type, default and flag."""

    name: str
    hint: Any
    default: Any
    flag: Flag | None

    @property
    def label(self) -> str:
        """The option's name on the command line and in messages, such as `--hold-out`.

        A positional argument, or an option without a flag, has the field's own name.
        """
        if self.flag is None or self.flag.positional:
            return self.name
        return self.flag.name or f"--{self.name.replace('_', '-')}"

    @property
    def help(self) -> str:
        """The option's help text, followed by its choices if it has any."""
        choices = self.flag and self.flag.choices
        return (self.flag.help if self.flag else "") + (
            f" Choose from {', '.join(choices)}." if choices else ""
        )

    def checked(self, value: Any) -> Any:
        """Return a value converted to the option's type and usual spelling, or raise `InputError`.

        The usual spelling is that in the flag's `choices`, and a value outside them is an error. The default
        itself is returned unchecked.
        """
        if value is self.default:
            return value
        try:
            value = _adapter(self).validate_python(value)
        except ValidationError as error:
            first = error.errors()[0]
            if isinstance(cause := first.get("ctx", {}).get("error"), InputError):
                raise cause from None
            shown = textwrap.shorten(repr(value), 60)
            raise InputError(
                f"{self.label} is {shown}. {first['msg'].removeprefix('Value error, ')}."
            ) from None
        if self.flag and self.flag.choices is not None and value is not None:
            found = known(self.label, several(value), list(self.flag.choices))
            return found[0] if isinstance(value, str) else several(found)
        return value


def _adapter(option: Option) -> TypeAdapter[Any]:
    """Return the Pydantic validator for an option's type."""
    return TypeAdapter(
        option.hint, config=ConfigDict(arbitrary_types_allowed=True, coerce_numbers_to_str=True)
    )


@dataclass_transform(frozen_default=True)
class Options:
    """The base of each command's options: a frozen dataclass that validates its values and reads no file."""

    def __init_subclass__(cls) -> None:
        dataclass(frozen=True)(cls)

    def __post_init__(self) -> None:
        for option in declared(type(self)):
            object.__setattr__(self, option.name, option.checked(getattr(self, option.name)))
        self.check()

    def check(self) -> None:
        """Raise `InputError` if the values do not fit together."""

    def results(self) -> list[str]:
        """Return the names of the results that the command would store, for a dry run.

        Where a name is not yet known, the kind of result stands for it.
        """
        return []

    def remembered(self) -> dict[str, Any] | None:
        """Return the options to keep beside the result, for a command that others run again when needed."""
        return None

    def key(self, **resolved: Any) -> dict[str, Any]:
        """Return the options that affect the result's values, for its `Recipe`.

        `resolved` replaces or adds values: ids in the corpus's spelling, or what a file held.

        Paths, options without a flag, and flags that are not `keyed`, such as the seed, are left out.
        """
        keyed = (o for o in declared(type(self)) if o.flag and o.flag.keyed and not o.flag.path)
        return {option.name: getattr(self, option.name) for option in keyed} | resolved


def declared(options: Any) -> tuple[Option, ...]:
    """Return an `Option` for each field of an options class.

    The flag comes from `option`, or else from the last `Flag` that annotates the type. A `Location` is marked
    as a path. A field without a default has `REQUIRED`.
    """
    hints = get_type_hints(options, include_extras=True)
    found = []
    for field in dataclasses.fields(options):
        hint = hints[field.name]
        flags = [note for note in getattr(hint, "__metadata__", ()) if isinstance(note, Flag)]
        flag = field.metadata.get("flag", flags[-1] if flags else None)
        if flag and any(each in (Location, Locations) for each in (hint, *get_args(hint))):
            flag = dataclasses.replace(flag, path=True)
        default = REQUIRED if field.default is dataclasses.MISSING else field.default
        found.append(Option(field.name, hint, default, flag))
    return tuple(found)


P = ParamSpec("P")
Own = TypeVar("Own", bound=Options)
R = TypeVar("R")

# The options of the command that is running. A result's pointer records them, for dry runs.
running: ContextVar[Options | None] = ContextVar("running", default=None)


@contextmanager
def running_with(options: Options) -> Iterator[None]:
    """Record these as the options of the running command, within a `with` block."""
    token = running.set(options)
    try:
        yield
    finally:
        running.reset(token)


def command(options: Callable[P, Own]) -> Callable[[Callable[[Own], R]], Callable[P, R]]:
    """Return a decorator that turns a function of one options object into a public command.

    The command takes the fields of the options class as arguments, validates them, and has them in its
    signature and docstring.

    While the command runs, its options are in `running`. A dataset that it returns passes through
    `as_result`.
    """

    def decorate(stage: Callable[[Own], R]) -> Callable[P, R]:
        @functools.wraps(stage)
        def call(*args: P.args, **kwargs: P.kwargs) -> R:
            checked = options(*args, **kwargs)
            with running_with(checked), seldom_collecting(), snapshots.remembering():
                result = stage(checked)
            return cast(R, as_result(result)) if isinstance(result, xr.Dataset) else result

        signature = inspect.signature(options)
        fields = {option.name: option for option in declared(options)}
        hints = get_type_hints(options)
        plain = [
            parameter.replace(annotation=_public_type(hints[name], fields[name].flag))
            for name, parameter in signature.parameters.items()
        ]
        arguments = "".join(f"\n    {name}: {option.help}" for name, option in fields.items() if option.flag)
        vars(call).update(
            options=options,
            __signature__=inspect.Signature(plain, return_annotation=stage.__annotations__["return"]),
        )
        opening, *sections = re.split(r"\n\n(?=\w+:\n)", inspect.getdoc(stage) or "")
        call.__doc__ = "\n\n".join([opening, f"Args:{arguments}", *sections])
        return call

    return decorate


def _public_type(hint: Any, flag: Flag | None) -> Any:
    """Return a field's type for the public signature, with `str` replaced by a Literal of its choices."""
    if flag is None or flag.choices is None:
        return hint
    choice: Any = Literal[tuple(flag.choices)]
    members = get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)
    spelt = {str: choice, Sequence[str]: choice | Sequence[choice]}
    return functools.reduce(operator.or_, (spelt.get(member, member) for member in members))


def options_of(function: Callable[..., Any]) -> type[Options]:
    """Return the options class of a function that `command` made."""
    options: type[Options] = vars(function)["options"]
    return options


def is_path(value: object) -> TypeGuard[PathLike]:
    """Return whether a value is a string or a path object."""
    return isinstance(value, str | os.PathLike | UPath)


def map_paths(change: Callable[[Any], Any], value: Any) -> Any:
    """Apply `change` to each path in an option's value, which may be a path, a list or a dict.

    Every string counts as a path. Dict keys and other values are unchanged, and tuples become lists.
    """
    if isinstance(value, Mapping):
        return {name: map_paths(change, each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return [map_paths(change, each) for each in value]
    return change(value) if is_path(value) else value


def whole_numbers(words: Iterable[str]) -> str | list[str]:
    """Split command-line words at commas into numbers, still as text. Return a single number bare."""
    numbers = [number for word in words for number in word.split(",") if number]
    return numbers[0] if len(numbers) == 1 else numbers


def _location(value: Any) -> Any:
    """Return the value if it is a path, and raise `ValueError` if not."""
    if not is_path(value):
        raise ValueError("Give the path of a file or folder")
    return value


def _locations(value: Any) -> list[Any]:
    """Return one path or several as a list, and raise `ValueError` for anything else.

    An empty list is an error too.
    """
    paths = [value] if is_path(value) or not isinstance(value, Iterable) else list(value)
    return [_location(path) for path in paths or [None]]


Location = Annotated[PathLike, PlainValidator(_location)]
# One path or several. It is a list once checked, which `listed` tells a type checker.
Locations = Annotated[PathLike | Sequence[PathLike], PlainValidator(_locations)]
# None, one name or several; a list of distinct names once checked.
Names = Annotated[Sequence[str], BeforeValidator(several)]
Count = Annotated[int, Field(ge=1)]
Counts = Count | Annotated[Sequence[Count], Field(min_length=1), BeforeValidator(lambda value: listed(value))]

WorkspaceFolder = Annotated[
    Location, Flag("The study's folder, or an s3:// address.", "WORKSPACE", positional=True, path=True)
]
# A `Recipe` takes the seed apart from the options.
Seed = Annotated[int, Flag("Seed of all random choices.", "N", keyed=False)]
Force = Annotated[
    bool, Flag("Replace a file that voicespace did not write, unless it is an input.", keyed=False)
]


def listed(value: R | Sequence[R]) -> list[R]:
    """Return one value or an iterable of values as a list. A string or a path counts as one value."""
    return list(value) if isinstance(value, Iterable) and not is_path(value) else [value]  # type: ignore[list-item]
