"""The table of takes: all that a workspace knows of each, and the one place that says which are used.

A result joins the table by storing `take`, the takes' ids, and variables along it. With `unused` among
them, it can also say why a take is not to be used. With `flag` too, both replace what `ingest` doubted.
"""

from collections.abc import Collection

import pandas as pd

from voicespace.acoustics.audit import NOT_SPEECH
from voicespace.acoustics.mfcc import FRAME_RATE
from voicestore.errors import StaleResult
from voicestore.store.results import Result
from voicestore.store.schema import SCHEMA
from voicestore.store.utterances import audio_paths, column, take_ids
from voicestore.store.workspace import Workspace

# Where more than this share of the takes seem not to be speech, the corpus is meant to be of another kind.
_NEARLY_ALL = 0.8

_FROM_FEATURES = {
    **{name: f"utterance_{name}" for name in ("speaker", "prompt", "text", "name")},
    **{name: f"audio_{name}" for name in ("channel", "start", "end")},
    "duration": "audio_seconds",
}
# The columns whose names a user's column cannot have.
_FIXED = ("take", "path", *_FROM_FEATURES, "speech", "used", "unused", "flag")


def take_table(workspace: Workspace, *, without: Collection[str] = ()) -> pd.DataFrame:
    """A row for each take, in the order of `features`, with the columns of every result that joins it.

    A user's column keeps its name, so that a measure of the same name becomes `measured_NAME`.

    Args:
        without: Kinds of result to leave out. A command names its own, which may be out of date.

    Raises:
        StaleResult: The features are out of date, or a result is that says which takes are not to be used.
    """
    takes = analysed_takes(workspace.require("features"))
    for kind, result in joined_results(workspace, without=[*without, "columns"]).items():
        if result is None:
            continue
        added = _along_takes(result).reindex(takes["take"]).reset_index(drop=True)
        added = added.fillna(dict.fromkeys(added.select_dtypes("str"), ""))
        if "flag" in added:
            takes["flag"], takes["unused"] = added.pop("flag"), added.pop("unused")
        elif "unused" in added:
            takes["unused"] = takes.unused.where(takes.unused != "", added.pop("unused"))
        takes[[f"{kind}_{name}" if name in _FIXED else name for name in added]] = added
    takes["used"] = takes.unused == ""
    if "columns" in without:
        return takes
    own = own_columns(workspace)
    return beside(takes, own.rename(columns=lambda name: f"{name}_" if name in _FIXED else name))


def analysed_takes(features: Result) -> pd.DataFrame:
    """The part of `take_table` that the features alone decide. Times are in seconds."""
    takes = pd.DataFrame(
        {
            "take": take_ids(features),
            "path": audio_paths(features),
            **{name: column(features, variable) for name, variable in _FROM_FEATURES.items()},
            "speech": features.read("speech_frames") / FRAME_RATE,
            "flag": column(features, "flag"),
        }
    )
    unused = takes.flag.where(is_not_speech(takes), "").where(takes.speech > 0, "no speech")
    return takes.assign(used=unused == "", unused=unused, snr=features.read("snr"))


def is_not_speech(takes: pd.DataFrame) -> "pd.Series[bool]":
    """Which takes hold a tone, a buzz or noise, by their `flag`.

    Where that is nearly every take, as in a corpus of sustained vowels, it is taken to be meant.
    """
    flagged = takes.flag.str.startswith(NOT_SPEECH)
    return flagged & (flagged.mean() <= _NEARLY_ALL)


def joined_results(workspace: Workspace, *, without: Collection[str] = ()) -> dict[str, Result | None]:
    """The results that join the table, by kind: None where there is none, or it is out of date."""
    found = {}
    for kind in (kind for kind, variables in SCHEMA.items() if "take" in variables and kind not in without):
        state = workspace.state(workspace.latest(kind))
        if state.word == "damaged" or (state.word == "stale" and "unused" in SCHEMA[kind]):
            _require(workspace, kind)
        found[kind] = state.result if state.word == "current" else None
    return found


def verdicts(workspace: Workspace, *, without: Collection[str] = ()) -> dict[str, Result | None]:
    """The results that decide `used`, beside the features: the inputs of a `Recipe` that depends on it."""
    others = [kind for kind, variables in SCHEMA.items() if "unused" not in variables]
    return joined_results(workspace, without=[*without, *others])


def measure_names() -> list[str]:
    return [name for name, variable in SCHEMA["measures"].items() if variable.dtype is not object]


def own_columns(workspace: Workspace) -> pd.DataFrame:
    """The columns that the user's listing had, under the user's names, in the order of `take_table`."""
    if (result := workspace.find("columns")) is None:
        return pd.DataFrame(index=range(len(workspace.require("features").read("frame_count"))))
    names = result.attrs["take_columns"]
    return pd.DataFrame({result.metadata(n)["attributes"]["long_name"]: column(result, n) for n in names})


def beside(measured: pd.DataFrame, own: pd.DataFrame) -> pd.DataFrame:
    """Our columns and then the user's, which keep their names."""
    return measured.rename(columns=lambda name: f"measured_{name}" if name in own else name).join(own)


def _along_takes(result: Result) -> pd.DataFrame:
    """A result's variables that have one value for each take, less any `take_` before their names."""
    variables = SCHEMA[result.attrs["kind"]]
    if not result.has("take"):
        return pd.DataFrame()
    along = (name for name, each in variables.items() if each.dims == variables["take"].dims)
    names = [name for name in along if result.has(name) and name != "content_key"]
    return pd.DataFrame({name.removeprefix("take_"): column(result, name) for name in names}).set_index(
        "take"
    )


def _require(workspace: Workspace, kind: str) -> None:
    try:
        workspace.require(workspace.latest(kind))
    except StaleResult as error:
        raise StaleResult(
            f"{error} It says which takes are not to be used. "
            f"To do without it, run `voicespace forget {workspace} {kind}`."
        ) from error
