"""Write docs/commands.md from the commands' options."""

from collections.abc import Iterable
from pathlib import Path

from voicespace.cli.flags import HOW, WHERE, flags_of, help_of, spellings
from voicespace.commands import COMMANDS
from voicespace.engine.options import Option

PAGE = Path(__file__).with_name("commands.md")


def page() -> str:
    lines = [PAGE.read_text("utf-8").partition("-->")[0] + "-->"]
    lines += ["", "## Every command", "", *_table(HOW, keywords=False)]
    lines += ["", "Those that compute also take these; see [Clusters](clusters.md).", ""]
    lines += _table(WHERE, keywords=False)
    for name, command in COMMANDS.items():
        lines += ["", f"## {name}", "", command.purpose, "", *_table(flags_of(name), keywords=True)]
    return "\n".join(lines) + "\n"


def _table(options: Iterable[Option], *, keywords: bool) -> list[str]:
    rows = [["Flag", "Keyword", "Meaning"], ["---"] * 3]
    for option in options:
        assert option.flag
        flags = [] if option.flag.positional else [spellings(option)[0].rpartition("/")[2]]
        keyword = "" if option.name == "yes" else f"`{option.name}`"
        meaning = (
            f"Do not {option.help[0].lower()}{option.help[1:]}" if option.default is True else help_of(option)
        )
        rows.append([f"`{' '.join([*flags, option.flag.metavar]).strip()}`", keyword, meaning])
    kept = (row if keywords else row[::2] for row in rows)
    return ["| " + " | ".join(cell.replace("|", "\\|") for cell in row) + " |" for row in kept]


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
