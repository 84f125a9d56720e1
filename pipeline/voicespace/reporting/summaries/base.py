"""A command's result, in the order in which a reader wants it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from voicespace.reporting.tables.base import Table

# As a next step, this stands for the command that the workspace's contents call for.
NEXT_JOB = "NEXT_JOB"


class Remark(str):
    """A note of what voicespace has done by itself. It needs no action, so `run` has it among the details."""


@dataclass(frozen=True)
class Summary:
    """Without its details, a summary fits a screen.

    Attributes:
        answer: What was asked for, in a few lines.
        attention: What the reader should check. Warnings that the stage logged are added to these.
        next_step: Usually a command, in which WORKSPACE stands for the workspace's path.
        details: The rest, for `--verbose`.
        data: The answer as plain values or arrays, for `--json`.
        status: The exit status, for a command whose finding should fail a script.
    """

    answer: Sequence[str | Table]
    attention: Sequence[str] = ()
    next_step: str = ""
    details: Sequence[str | Table] = ()
    data: Mapping[str, Any] = field(default_factory=dict)
    status: int = 0
