"""What `experiment`, `train`, `convert` and `evaluate` say."""

import os
import shlex

import numpy as np
import xarray as xr

from voicespace.reporting.kinds import Kind
from voicespace.reporting.summaries.base import Summary
from voicespace.reporting.tables import conversion as tables
from voicespace.reporting.tables.base import Table, marked
from voicestore.errors import some

_LITTLE_SPEECH_SECONDS = 60
# With fewer other speakers, a stranger is nearer than the nearest of them more often than one time in six.
_FEW_OTHERS = 5
# In percent of the characters.
_MANY_ERRORS, _MANY_MORE_ERRORS = 30, 10


def experiment(result: xr.Dataset) -> Summary:
    """Under the paper's protocol its Table 2 is part of the answer, and its other tables are details."""
    asked, means = result.attrs["options"], result.distortion.mean("split")
    ranked = means.min("components").to_series().sort_values()
    unit = " dB" if result.distortion.attrs["units"] == "dB" else ""
    unconverted = f", from {ranked['none']:.2f}{unit} unconverted" if "none" in ranked.index[1:] else ""
    headline = (
        f"{ranked.index[0]} brings {asked['source']} nearest to {asked['target']}: "
        f"a distortion of {ranked.iloc[0]:.2f}{unit}{unconverted}"
    )
    distortion, *differences = tables.pairing_tables(result)
    paper = list(tables.paper_tables(result))
    shown = paper[:2] if asked["protocol"] == "paper" and result.sizes["pairing"] <= 5 else []
    details: list[str | Table] = [*differences, *paper[len(shown) :]]
    return Summary(
        [
            marked(headline, result),
            distortion,
            *shown,
            *(["--verbose adds the paper's other tables."] if paper else []),
        ],
        next_step=_command("train WORKSPACE", "--source", asked["source"], "--target", asked["target"]),
        details=[*details, tables.INTERVALS, *([tables.tree_summary(result)] if paper else [])],
        data={
            "best": ranked.index[0],
            "components": means.components.values,
            "distortion": _by(means, "pairing"),
        },
    )


def train(model: xr.Dataset) -> Summary:
    asked, path, seconds = model.attrs["options"], model.attrs["path"], model.attrs["target_seconds"]
    source, target, held_out = asked["source"], asked["target"], asked["hold_out"]
    how = [
        *([f"size {model.sizes['component']}"] if "component" in model.sizes else []),
        *([f"{model.attrs['pairing']} pairs"] if model.attrs["pairing"] else []),
        *([model.attrs["encoder"]["name"]] if model.attrs["encoder"] else []),
    ]
    answer = [
        marked(f"Trained a model that turns {source or 'any voice'} into {target}", model),
        f"{model.attrs['backend']} ({', '.join(how)}), from {_duration(seconds)} of {target}'s speech",
        *([f"Held out: {some(held_out, 3)}"] if held_out else []),
        f"{model.attrs['name']}: {path}",
    ]
    little = [f"That is little speech. A few minutes of {target} give a clearer and closer voice."]
    return Summary(
        answer,
        attention=little if seconds < _LITTLE_SPEECH_SECONDS else [],
        next_step=_command("evaluate WORKSPACE", path, "--source", source or "SPEAKER", "--target", target)
        if held_out
        else _command("convert", path, "AUDIO", "--output", "converted"),
        data={
            "path": path,
            "name": model.attrs["name"],
            "backend": model.attrs["backend"],
            "held_out": held_out,
        },
    )


def convert(paths: list[str]) -> Summary:
    if len(paths) == 1:
        return Summary([f"Converted into {paths[0]}"], data={"paths": paths})
    folder = os.path.commonpath(paths).replace(":/", "://", 1)
    return Summary([f"Converted {len(paths):,} files into {folder}"], details=paths, data={"paths": paths})


def evaluate(result: xr.Dataset) -> Summary:
    target, systems = result.attrs["options"]["target"], tables.systems_of(result)
    verdicts = {system: _is_like_target(result, system) for system in systems}
    means = {name: {str(row.system.item()): _mean(row) for row in result[name]} for name in tables.SCORES}
    similarity, errors = (
        {system: own["mean"] for system, own in means[name].items()}
        for name in ("similarity", "character_error")
    )
    best, alone = max(systems, key=similarity.__getitem__), len(systems) == 1
    nearer = f"nearer to {target} than other people do"
    if not result.attrs["others"]:
        claim = f"Whether conversion comes {nearer} is not known"
    elif passed := [system for system in systems if verdicts[system]]:
        claim = f"Conversion comes {nearer}" if alone else f"Conversion by {some(passed)} comes {nearer}"
    else:
        claim = f"Conversion is not shown to come {nearer}"
    figure = f"{similarity[best]:.2f}" + ("" if alone else f" for {best}")
    headline = f"{claim}: similarity {figure}, from {similarity['source']:.2f} unconverted"
    answer = [marked(headline, result), *_marks(result)]
    if alone and np.isfinite(wrong := errors[best]):
        answer.append(
            f"A recogniser gets {wrong:.1f}% of characters wrong, and {errors['source']:.1f}% unconverted."
            if result.attrs["reference"] == "text"
            else f"A recogniser hears {wrong:.1f}% of the characters differently than in the source."
        )
    attention = []
    if result.attrs["others"] < _FEW_OTHERS:
        attention.append(
            f"Too few other people were heard to tell how near a stranger can be to {target}. "
            "Ingest more speakers who read these prompts."
        )
    lead = _lead(result, best)
    if result.attrs["others"] and not verdicts[best] and 0 < lead["mean"] <= lead["margin"]:
        attention.append(
            f"The lead over the nearest other person is {lead['mean']:.2f} ± {lead['margin']:.2f}. "
            "More sentences would tell whether it is real."
        )
    if unvoiced := result.prompt.values[result.f0_rmse.sel(system=systems).isnull().any("system")].tolist():
        attention.append(f"No frame is voiced in both readings of {some(unvoiced)}. Listen for a whisper.")
    if errors["source"] > _MANY_ERRORS:
        attention.append(
            "The recogniser fails on the source too. Name one for its language with --recogniser."
        )
    elif damaging := [system for system in systems if errors[system] > errors["source"] + _MANY_MORE_ERRORS]:
        which = "" if alone else f" by {some(damaging)}"
        attention.append(
            f"Conversion{which} damages the words. More speech, or cleaner recordings, would help."
        )
    return Summary(
        [*answer, tables.evaluation(result), *tables.evaluation_notes(result)],
        attention,
        next_step="voicespace report WORKSPACE",
        details=[Table("sentences", "Each sentence", tables.sentence_scores(result).iloc[:, :7], 2)],
        data={
            **means,
            **{name: _mean(result[name]) for name in ("others_similarity", "own_similarity")},
            "differences": [
                {"system": a, "baseline": b, **{name: _mean(own[name]) for name in tables.SCORES}}
                for (a, b), own in tables.differences(result).items()
            ],
            "like_target": verdicts,
            "name": result.attrs["name"],
            "prompts": result.prompt.values,
        },
    )


def _is_like_target(result: xr.Dataset, system: str) -> bool:
    """Whether a system's similarity is above the nearest other person's, by more than its 95% interval."""
    lead = _lead(result, system)
    return bool(result.attrs["others"] and lead["mean"] > lead["margin"])


def _lead(result: xr.Dataset, system: str) -> dict[str, float]:
    return _mean(result.similarity.sel(system=system) - result.others_similarity)


def _marks(result: xr.Dataset) -> list[str]:
    others, own = (_mean(result[name])["mean"] for name in ("others_similarity", "own_similarity"))
    target, count = result.attrs["options"]["target"], result.attrs["others"] + 1
    lower = f"{others:.2f} for {result.attrs['nearest_other']}, the nearest of {count} other people"
    upper = f"{own:.2f} for {target}'s other takes" if np.isfinite(own) else f"1 for {target}'s own readings"
    return [f"Set that between {lower}, and {upper}."] if count > 1 else []


def _mean(values: xr.DataArray) -> dict[str, float]:
    return dict(zip(("mean", "margin"), tables.mean_and_margin(values.values), strict=True))


def _by(values: xr.DataArray, dim: str) -> dict[str, list[float]]:
    return dict(zip(values[dim].values, values.transpose(dim, ...).values.tolist(), strict=True))


def _command(start: str, *words: str) -> str:
    return f"voicespace {start} {shlex.join(words)}"


def _duration(seconds: float) -> str:
    return f"{seconds:.0f} s" if seconds < 120 else f"{seconds / 60:.0f} minutes"


def _converts(model: xr.Dataset) -> str:
    asked = model.attrs["options"]
    return f"A model turns {asked['source'] or 'any voice'} into {asked['target']}."


KINDS = [
    Kind("evaluation", "Conversion", place=70, tables=lambda r: [Table("", "", tables.sentence_scores(r))]),
    Kind(
        "model",
        "Conversion models",
        place=71,
        template="models.html",
        headline=_converts,
        tables=lambda model: [],
    ),
    Kind("experiment", "Experiments", place=72, template="experiments.html", tables=tables.experiment),
]
