"""What `group` says."""

import shlex

import xarray as xr

from voicespace.reporting.summaries.base import Summary
from voicespace.reporting.tables.base import Table
from voicestore.errors import some, tally

# Vectors of takes under so many seconds are poor.
_SHORT_SECONDS = 1.5


def group(result: xr.Dataset) -> Summary:
    takes, output = result.to_dataframe(), result.attrs["output"]
    people = takes.groupby("speaker").duration.agg(takes="size", minutes=lambda seconds: seconds.sum() / 60)
    sizes = people.takes
    answer = [
        f"Found {len(people):,} speaker{'s' * (len(people) != 1)} in {len(takes):,} takes, "
        f"with {sizes.min():,} to {sizes.max():,} takes each (median {sizes.median():g})."
    ]
    if "RTTM" in result.attrs["layout"]:
        answer.append(f"The recordings had {takes.listed_speaker.nunique():,} ids of their own.")
    if output:
        answer.append(f"The manifest is {output}.")
    attention = []
    if result.sizes["ungrouped"]:
        attention.append(
            f"Left out, {tally(result.ungrouped_reason.values)}: {some(result.ungrouped_path.values, 3)}."
        )
    if takes.duration.median() < _SHORT_SECONDS:
        attention.append(
            "Most takes are under 1.5 s. A model then hears the words as much as the voice, so a person may "
            "have several ids, and a split may leak."
        )
    if result.attrs["ingested"]:
        next_step = "voicespace audit WORKSPACE"
    elif output:
        next_step = f"voicespace ingest {shlex.quote(output)} WORKSPACE"
    else:
        next_step = "run this again with --output manifest.csv, for a manifest that ingest reads"
    return Summary(
        answer,
        attention,
        next_step,
        [Table("speakers", "Speakers", people.reset_index().sort_values("takes", ascending=False))],
        {"speakers": len(people), "takes": takes[["path", "start", "speaker"]].to_dict("records")},
    )
