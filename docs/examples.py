"""Run the examples of the README and the guides, and write their output into the pages.

A `text` block that directly follows an `sh` or `python` block holds that block's output. A `toml` block is
saved as `study.toml`.
"""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

DOCS = Path(__file__).resolve().parent
PAGES = [DOCS.parent / "README.md", *sorted(DOCS.glob("guides/*.md"))]
EXAMPLE = re.compile(
    r"^```(?P<kind>sh|console|python|toml)\n(?P<code>.*?)^```\n"
    r"(?:\n```text\n(?P<output>.*?)^```\n)?",
    re.M | re.S,
)


def with_output(example: re.Match[str], folder: Path) -> str:
    """Run one example in a folder, and return its Markdown with the output that it gave."""
    if example["kind"] == "toml":
        (folder / "study.toml").write_text(example["code"], "utf-8")
    if example["kind"] not in ("sh", "python"):
        return example[0]
    program = ["bash", "-e"] if example["kind"] == "sh" else [sys.executable]
    finished = subprocess.run(
        [*program, "-c", example["code"]],
        cwd=folder,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    if finished.returncode:
        sys.exit(example["code"] + finished.stdout)
    if example["output"] is None:
        return example[0]
    output = "".join(f"{line.rstrip()}\n" for line in finished.stdout.splitlines())
    return f"{example.string[example.start() : example.start('output')]}{output}```\n"


def update(page: Path) -> None:
    """Run a page's examples in order in an empty folder, and rewrite their output."""
    with tempfile.TemporaryDirectory() as folder:
        text = EXAMPLE.sub(lambda example: with_output(example, Path(folder)), page.read_text("utf-8"))
    page.write_text(text, "utf-8")


if __name__ == "__main__":
    for each in map(Path, sys.argv[1:]) if sys.argv[1:] else PAGES:
        update(each)
