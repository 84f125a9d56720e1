"""Write voicespace/__init__.pyi, from which editors and type checkers get each command's signature."""

import inspect
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import voicespace

STUB = Path(voicespace.__file__).with_suffix(".pyi")

_HEAD = "# Written by `make docs` from the commands' options. Do not edit.\n"
_LIBRARIES = ("pandas", "xarray", "upath")


def stub() -> str:
    imports, functions = set(), []

    def shortened(match: re.Match[str]) -> str:
        module, name = match.groups()
        library = module.partition(".")[0]
        imports.add(f"from {library if library in _LIBRARIES else module} import {name}")
        return name

    for name in voicespace.__all__:
        value = getattr(voicespace, name)
        if name in voicespace.commands.COMMANDS:
            signature = re.sub(r"\b([a-z][\w.]*)\.(\w+)\b(?!')", shortened, _signature(value))
            functions.append(f'def {name}{signature}:\n    """{_wrapped(value.__doc__)}\n    """\n')
        elif name == "__version__":
            imports.add("from voicestore.version import __version__ as __version__")
        else:
            home = value.__name__.rpartition(".")[0] if inspect.ismodule(value) else value.__module__
            imports.add(f"from {home} import {name} as {name}")
    imports -= {line.partition(" as ")[0] for line in imports if " as " in line}
    text = "\n".join([f'{_HEAD}"""{voicespace.__doc__}"""\n', *sorted(imports), "", *functions])
    for words in (["check", "--fix-only", "--select", "I,UP007,UP045,F401"], ["format"]):
        command = [sys.executable, "-m", "ruff", *words, "--quiet", "--stdin-filename", str(STUB)]
        text = subprocess.check_output(command, input=text, text=True)
    return text


def _signature(function: object) -> str:
    """As `inspect` prints it, but with every type's module, and with `...` for a default that has one."""

    class Text(str):
        __repr__ = str.__str__

    def spelt(hint: object) -> Text:
        text = repr(hint) if not isinstance(hint, type) else f"{hint.__module__}.{hint.__qualname__}"
        return Text(text.replace("builtins.", "").replace("NoneType", "None"))

    signature = inspect.signature(function)
    parameters = [
        each.replace(annotation=spelt(each.annotation), default=_plain(each.default, Text("...")))
        for each in signature.parameters.values()
    ]
    return str(signature.replace(parameters=parameters, return_annotation=spelt(signature.return_annotation)))


def _plain(default: object, otherwise: str) -> object:
    is_plain = default is None or default is inspect.Parameter.empty or default == ()
    return default if is_plain or isinstance(default, str | int | float) else otherwise


def _wrapped(docstring: str) -> str:
    lines = (
        textwrap.fill(f"    {line}", 110, subsequent_indent=" " * 12) if len(line) > 106 else f"    {line}"
        for line in docstring.replace("\\", "\\\\").splitlines()
    )
    return "\n".join(line.rstrip() for line in lines).lstrip()


if __name__ == "__main__":
    STUB.write_text(stub(), "utf-8")
