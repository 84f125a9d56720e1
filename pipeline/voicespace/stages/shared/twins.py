"""The ids that the audit holds to be one person's, for the commands that must not part or repeat them."""

from dataclasses import dataclass

import numpy as np

from voicespace.acoustics.arrays import components
from voicestore.errors import StaleResult
from voicestore.store.results import Result
from voicestore.store.workspace import Workspace


@dataclass(frozen=True)
class Twins:
    """What a workspace's audit says.

    Attributes:
        audit: The result, for a recipe's inputs. None if the workspace was never audited.
        groups: Sorted ids that flagged pairs link, two or more in each group.
    """

    audit: Result | None
    groups: list[list[str]]


def flagged_twins(workspace: Workspace) -> Twins:
    """The groups of twins in the current audit.

    Raises:
        StaleResult: The audit is out of date. To go on without it could let one person into two panels.
    """
    try:
        audit = workspace.find("audit")
    except StaleResult as error:
        raise StaleResult(
            f"{error} It keeps one person under two ids from being chosen twice, or put in two panels. "
            f"To do without it, run `voicespace forget {workspace} audit`."
        ) from error
    if not audit:
        return Twins(None, [])
    pairs = np.stack([audit.read("twin_speaker"), audit.read("twin_other")])[:, audit.read("twin_flagged")]
    ids, places = np.unique(pairs, return_inverse=True)
    group = components(len(ids), *places.reshape(2, -1))
    return Twins(audit, sorted(ids[group == number].tolist() for number in np.unique(group)))
