"""What `experiment`, `train`, `convert` and `evaluate` say."""

import os
import shlex

import numpy as np
import xarray as xr

from voicespace.reporting.summaries.base import Summary
from voicespace.reporting.tables import conversion as tables
from voicespace.reporting.tables.base import Table, marked
from voicestore.errors import some

_LITTLE_SPEECH_SECONDS = 60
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
    target = result.attrs["options"]["target"]
    converted, source = (result.sel(system=system) for system in ("converted", "source"))
    closer = int((converted.similarity > source.similarity).sum())
    answer = [
        marked(
            f"Conversion made {closer} of {result.sizes['prompt']} sentences more like {target}: similarity "
            f"{converted.similarity.mean():.2f}, from {source.similarity.mean():.2f} unconverted",
            result,
        )
    ]
    errors, own = (tables.mean_and_margin(each.character_error.values)[0] for each in (converted, source))
    if np.isfinite(errors) and result.attrs["reference"] == "text":
        answer.append(f"A recogniser gets {errors:.1f}% of the characters wrong, and {own:.1f}% unconverted.")
    elif np.isfinite(errors):
        answer.append(f"A recogniser hears {errors:.1f}% of the characters differently than in the source.")
    attention = []
    if unvoiced := converted.prompt.values[np.isnan(converted.f0_rmse.values)].tolist():
        attention.append(f"No frame is voiced in both readings of {some(unvoiced)}. Listen for a whisper.")
    if own > _MANY_ERRORS:
        attention.append(
            "The recogniser fails on the source too. Name one for its language with --recogniser."
        )
    elif errors > own + _MANY_MORE_ERRORS:
        attention.append("Conversion damages the words. More speech, or cleaner recordings, would help.")
    return Summary(
        [*answer, tables.evaluation(result), *tables.evaluation_notes(result)],
        attention,
        next_step="voicespace report WORKSPACE",
        details=[Table("sentences", "Each sentence", tables.sentence_scores(result).iloc[:, :7], 2)],
        data={
            name: {
                str(system): dict(zip(("mean", "margin"), tables.mean_and_margin(values), strict=True))
                for system, values in zip(result.system.values, result[name].values, strict=True)
            }
            for name in tables.SCORES
        }
        | {"prompts": result.prompt.values},
    )


def _by(values: xr.DataArray, dim: str) -> dict[str, list[float]]:
    return dict(zip(values[dim].values, values.transpose(dim, ...).values.tolist(), strict=True))


def _command(start: str, *words: str) -> str:
    return f"voicespace {start} {shlex.join(words)}"


def _duration(seconds: float) -> str:
    return f"{seconds:.0f} s" if seconds < 120 else f"{seconds / 60:.0f} minutes"
