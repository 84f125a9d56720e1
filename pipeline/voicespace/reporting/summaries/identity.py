"""What `audit` says."""

import shlex

import xarray as xr

from voicespace.reporting.summaries.base import Summary
from voicespace.reporting.tables.base import marked
from voicespace.reporting.tables.identity import LISTS, likeliest, suspects
from voicestore.errors import some


def audit(result: xr.Dataset) -> Summary:
    found = {name: likeliest(result, name) for name in LISTS}
    twins, strays, mixed, copies = found.values()
    pairs = [
        f"{t.speaker} = {t.other}" + f" (but {t.contradiction})" * bool(t.contradiction)
        for t in twins.itertuples()
    ]
    lines = [
        ("One person under two ids", "pair", pairs, 8),
        ("Under the wrong id", "take", [f"{s.take} (like {s.sounds_like})" for s in strays.itertuples()], 2),
        ("Two people under one id", "id", list(mixed.speaker), 8),
        ("Copies of another recording", "take", list(copies["take"]), 2),
    ]
    takes, suspected = result.attrs["take_count"], sum(map(len, found.values()))
    opening = f"Audited {_counted(result.attrs['speaker_count'], 'speaker')} and {_counted(takes, 'take')}"
    answer = [
        f"{marked(opening, result)}: {_counted(suspected, 'suspect')} to listen to."
        if suspected
        else f"{marked(opening, result)}: nothing is flagged.",
        *(
            f"  {title}: " + (f"{_counted(len(names), noun)}: {some(names, most)}" if names else "none")
            for title, noun, names, most in lines
        ),
    ]
    attention = [
        f"{_counted(count, 'take')} could not be checked: {'each' if count > 1 else 'it'} {cause}."
        for cause, count in result.attrs["unjudged"].items()
        if count
    ]
    if len(twins):
        attention.append(
            "Until twins are merged, split keeps them in one panel and select chooses at most one."
        )
    if output := result.attrs.get("output"):
        answer.append(f"The suggestions are in {output}. Nothing else was changed.")
    return Summary(
        answer,
        attention,
        _next_step(output, bool(suspected)),
        [
            f"Evidence: {', '.join(result.attrs['evidence'])}.",
            *(suspects(result, name, 10) for name in LISTS),
        ],
        {name: rows.to_dict("records") for name, rows in found.items()},
    )


def _next_step(output: str | None, suspected: bool) -> str:
    if not suspected:
        return "voicespace distances WORKSPACE"
    if not output:
        return "voicespace audit WORKSPACE --output corrections.csv"
    return (
        "listen in `voicespace report WORKSPACE`, answer yes or no under apply, and ingest again with "
        f"--corrections {shlex.quote(output)}"
    )


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
