"""What `split` says."""

import shlex
from dataclasses import replace

import xarray as xr

from voicespace.reporting.summaries.base import Summary
from voicespace.reporting.summaries.choosing import counted, equated, ids_of, stored_at
from voicespace.reporting.tables import split as tables
from voicespace.reporting.tables.base import Table, marked
from voicestore.errors import some

_MOST_GROUPS = 8


def split(result: xr.Dataset) -> Summary:
    names, options = result.panel_name.values.tolist(), result.attrs["options"]
    members = {name: result.speaker.values[result.panel.values == name].tolist() for name in names}
    sizes = ", ".join(f"{name} {len(ids)}" for name, ids in members.items())
    placed = result.panel_size.sum().item()
    makeup = tables.panel_groups(result)
    matched = makeup.frame[makeup.frame.attribute.isin(options["match"])]
    answer: list[str | Table] = [
        f"{marked('Split', result)} {placed} of {result.sizes['speaker']} speakers: {sizes}.",
        replace(tables.panels(result), title=""),
        *([replace(makeup, title="", frame=matched)] if 0 < len(matched) <= _MOST_GROUPS else []),
        *_prompts_apart(result),
        *filter(None, [counted(result)]),
    ]
    attention = _twins_together(result)
    if silent := ids_of(result, result.not_speech & (result.panel == "")):
        attention.append(f"In no panel, since their takes are not speech: {some(silent)}.")
    if "speaker_speech" in result.data_vars and (
        empty := ids_of(result, (result.speaker_speech == 0) & (result.panel != ""))
    ):
        attention.append(f"Left with no speech, and so in no manifest: {some(empty)}.")
    if unprompted := int(result.data_vars.get("unprompted", 0)):
        attention.append(
            f"{unprompted} takes have no prompt or text. They are kept, and may share their words."
        )
    return Summary(
        answer,
        attention,
        f"voicespace export WORKSPACE {shlex.quote(result.attrs['name'])} --format lhotse --output DIR",
        [*(f"{name}: {' '.join(ids)}" for name, ids in members.items()), makeup, *stored_at(result)],
        {
            "name": result.attrs["name"],
            "panels": members,
            "table": tables.panels(result).frame.to_dict("records"),
        },
    )


def _twins_together(result: xr.Dataset) -> list[str]:
    twins = result.attrs["options"]["twins"]
    parted = [ids for ids in twins if len(set(result.panel.sel(speaker=list(ids)).values) - {""}) > 1]
    joined = [ids for ids in twins if ids not in parted]
    return [
        *([f"Kept together, since the audit holds them to be one person: {equated(joined)}."] * bool(joined)),
        *([f"Pinned apart though the audit holds them to be one person: {equated(parted)}."] * bool(parted)),
    ]


def _prompts_apart(result: xr.Dataset) -> list[str]:
    if "prompt_panel" not in result.data_vars:
        return []
    dropped, kept = result.dropped_speech.sum().item(), result.panel_speech.sum().item()
    share = dropped / (dropped + kept or 1)
    return [f"Keeping the prompts apart drops {dropped / 60:,.1f} minutes of speech, {share:.0%} of it."]
