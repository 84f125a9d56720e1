"""The goals of selection. A new one is a file in this folder and a line here."""

from voicespace.selection.goals.base import Goal
from voicespace.selection.goals.cover import Cover
from voicespace.selection.goals.mirror import Mirror
from voicespace.selection.goals.worst import Worst

__all__ = ["GOALS", "Goal"]

GOALS: dict[str, Goal] = {
    "cover": Cover(),
    "mirror": Mirror(),
    "worst": Worst(),
}
