"""The tables and summaries of the conversion commands."""

import os
import shlex
from collections.abc import Iterator
from itertools import combinations

import numpy as np
import pandas as pd
import xarray as xr

from voicespace.acoustics.arrays import Floats
from voicespace.conversion.scores import margin
from voicespace.reporting.base import Kind, Summary, Table, marked
from voicestore.errors import count_of, some

INTERVALS = (
    "± is a 95% t-interval over the splits. The splits share sentences, so it covers the luck of the "
    "split on these recordings, and not other sentences or other speakers."
)

# Each score's heading, digits, and whether more is better.
SCORES = {
    "similarity": ("Similarity", 3, True),
    "mcd": ("MCD, dB", 2, False),
    "f0_rmse": ("F0 error, cents", 0, False),
    "voicing_error": ("Voicing error, %", 1, False),
    "character_error": ("Character error, %", 1, False),
}

_LITTLE_SPEECH_SECONDS = 60
# With fewer other speakers, a stranger is nearer than the nearest of them more often than one time in six.
_FEW_OTHERS = 5
# With fewer sentences, the spread of the scores is too uncertain to judge a conversion by.
_FEW_SENTENCES = 5
# In percent of the characters.
_MANY_ERRORS = 30
_MANY_MORE_ERRORS = 10


def systems_of(result: xr.Dataset) -> list[str]:
    """Return the names of the systems that an evaluation scored, without the unconverted source."""
    return result.get_index("system")[:-1].tolist()


def evaluation(result: xr.Dataset) -> Table:
    """Return a table of each system's mean scores, with paired differences from the source or each other.

    Cells are text, with 95% margins. A score that was never measured is left out. With several systems each
    has a row; with one system the table is transposed, so that each score has a row.
    """
    systems = systems_of(result)
    scores = {name: own for name, own in SCORES.items() if np.isfinite(result[name].values).any()}

    def row(label: str, values: xr.Dataset, sign: str = "") -> list[str]:
        return [
            label,
            *(_interval(values[name].values, digits, sign) for name, (_, digits, _) in scores.items()),
        ]

    rows = [
        *(row(system, result.sel(system=system)) for system in systems),
        row("unconverted", result.sel(system="source")),
        *(
            row("change" if b == "source" else f"{a} − {b}", own, "+")
            for (a, b), own in difference_table(result).items()
        ),
        ["better is", *("higher" if more else "lower" for _, _, more in scores.values())],
    ]
    frame = pd.DataFrame(rows, columns=["system", *(heading for heading, _, _ in scores.values())])
    if len(systems) == 1:
        frame = frame.set_index("system").T.rename_axis(index="score", columns=None).reset_index()
    asked = result.attrs["options"]
    sentences = count_of(result.sizes["prompt"], "sentence")
    title = f"{asked['source']} to {asked['target']} ({result.attrs['label']}), on {sentences}"
    return Table("scores", marked(title, result), frame)


def difference_table(result: xr.Dataset) -> dict[tuple[str, str], xr.Dataset]:
    """Return the per-sentence score differences for each pair of systems.

    A single system is paired with the unconverted source.

    The key (a, b) holds a's scores minus b's.
    """
    scores = result[list(SCORES)]
    systems = systems_of(result)
    pairs = combinations(systems if len(systems) > 1 else [*systems, "source"], 2)
    return {(a, b): scores.sel(system=a, drop=True) - scores.sel(system=b, drop=True) for a, b in pairs}


def evaluation_notes(result: xr.Dataset) -> list[str]:
    """Return lines that explain how the scores were measured, to go below their table."""
    method = result.attrs["similarity_method"]
    recogniser = result.attrs["recogniser"]
    measure = "the concordance of the mel-cepstra" if method == "concordance" else f"the cosine of {method}"
    against = "the prompts' texts" if result.attrs["reference"] == "text" else "that of the source"
    return [
        f"Scored up to {result.attrs['band']:.0f} Hz. ± is a 95% interval over the sentences.",
        f"Similarity is {measure}, and 1 for the target's own files.",
        *([f"Character error compares {recogniser}'s transcript with {against}."] if recogniser else []),
    ]


def sentence_scores(result: xr.Dataset) -> pd.DataFrame:
    """Return an evaluation's scores with a row for each system and prompt.

    The unconverted source counts as a system. If a recogniser was used, the transcript and the reference text
    are included.
    """
    texts = ["transcript", "reference_text"] if result.attrs["recogniser"] else []
    names = ["mcd", "f0_rmse", "voicing_error", "similarity", "character_error", *texts]
    return result[names].to_dataframe(["system", "prompt"]).reset_index()


def mean_and_margin(values: Floats) -> tuple[float, float]:
    """Return the mean of the finite values, and half the width of its 95% t-interval.

    Both are NaN if no value is finite.
    """
    values = values[np.isfinite(values)]
    return (float(values.mean()), float(margin(values))) if len(values) else (np.nan, np.nan)


def _interval(values: Floats, digits: int, sign: str = "") -> str:
    """Format the mean of the values and its 95% margin, as in "1.23 ± 0.04".

    A `sign` of "+" shows the mean's sign. A missing mean is a dash, and a missing margin is left out.
    """
    mean, half = mean_and_margin(values)
    shown = f"{mean:{sign}.{digits}f}" if np.isfinite(mean) else "–"
    return f"{shown} ± {half:.{digits}f}" if np.isfinite(half) else shown


def experiment_table(result: xr.Dataset) -> list[Table]:
    """Return the svqTree paper's Tables 1 to 4 if the run has its pairings, then tables of all pairings."""
    return [*paper_tables(result), *pairing_tables(result)]


def paper_tables(result: xr.Dataset) -> list[Table]:
    """Return the svqTree paper's Tables 1 to 4, or none if the experiment has no svqTree pairing."""
    if not any(name.startswith("svqtree") for name in result.pairing.values):
        return []
    paper = result.isel(pairing=np.isfinite(result.accumulated_distance.values[0, 0]))
    title = marked("Table 1. Accumulated distance", result)
    tables = [Table("table-1", title, _means(paper.accumulated_distance), 0)]
    against = {"dtw": "DTW", "svqtree_t": "svqTreeT", "both": "both"}
    for number, (normalisation, words) in enumerate(against.items(), 2):
        title = marked(f"Table {number}. Conversion error normalised by {words}, by components", result)
        errors = paper.conversion_error.sel(normalisation=normalisation)
        tables.append(Table(f"table-{number}", title, _means(errors), 3))
    return tables


def pairing_tables(result: xr.Dataset) -> Iterator[Table]:
    """Yield a table of each pairing's distortion, and one of its difference from the DTW baseline.

    The baseline is `dtw_iterated`, or else `dtw`, or else the last pairing. With a single pairing there is no
    second table.
    """
    measure = "MCD in dB" if result.distortion.attrs["units"] == "dB" else "Distortion"
    yield Table("distortion", marked(f"{measure}, by components", result), _means(result.distortion), 3)
    baseline = next(
        (name for name in ("dtw_iterated", "dtw") if name in result.pairing), result.pairing.values[-1]
    )
    if result.sizes["pairing"] > 1:
        others = result.sel(baseline=baseline).drop_sel(pairing=baseline)
        frame = _with_margins(others.difference, others.difference_margin.values)
        yield Table("differences", marked(f"{measure}: paired difference from {baseline}", result), frame, 3)


def tree_summary(result: xr.Dataset) -> str:
    """Return sentences on the svqTree's size, and on how many DTW pairs it keeps at each depth."""
    flat = " and ".join(f"{kept.item():.0f}% with {kept.classes.item()} classes" for kept in result.flat_kept)
    levels = ", ".join(f"{kept:.0f}%" for kept in result.tree_kept.mean("split").values[:6])
    return (
        f"The svqTree has {result.leaves.values.mean():,.0f} leaves "
        f"at a mean depth of {result.depth.values.mean():.1f}. "
        f"Both speakers are in {result.class_overlap.item():.0f}% of the joint classes. Of the DTW pairs, "
        f"a flat pairing keeps {flat}; the tree keeps {levels} at depths 1 to 6."
    )


def _means(values: xr.DataArray) -> pd.DataFrame:
    """Return each pairing's mean over the splits and its margin, with columns along the third dimension."""
    values = values.transpose("split", "pairing", ...)
    return _with_margins(values.mean("split", skipna=False), margin(values.values))


def _with_margins(means: xr.DataArray, margins: Floats) -> pd.DataFrame:
    """Return a row for each pairing, with a mean and a `±` column for each label of the second dimension."""
    columns = {"pairing": means.pairing.values}
    for k, label in enumerate(means[means.dims[1]].values):
        columns |= {f"{label}": means.values[:, k], f"{label} ±": margins[:, k]}
    return pd.DataFrame(columns)


def experiment(result: xr.Dataset) -> Summary:
    """Summarise `experiment`: name the best pairing, and give each pairing's distortion.

    Under the paper's protocol, its Tables 1 and 2 are part of the answer, and its other tables are details.

    That needs five pairings or fewer; otherwise all the paper's tables are details. The best pairing has the
    lowest mean distortion at any number of components.
    """
    asked = result.attrs["options"]
    means = result.distortion.mean("split")
    ranked = means.min("components").to_series().sort_values()
    unit = " dB" if result.distortion.attrs["units"] == "dB" else ""
    unconverted = f", from {ranked['none']:.2f}{unit} unconverted" if "none" in ranked.index[1:] else ""
    headline = (
        f"The best pairing for converting {asked['source']} to {asked['target']} is {ranked.index[0]}: "
        f"a distortion of {ranked.iloc[0]:.2f}{unit}{unconverted}"
    )
    distortion, *differences = pairing_tables(result)
    paper = paper_tables(result)
    shown = paper[:2] if asked["protocol"] == "paper" and result.sizes["pairing"] <= 5 else []
    return Summary(
        [
            marked(headline, result),
            distortion,
            *shown,
            *(["--verbose adds the paper's other tables."] if paper else []),
        ],
        next_step=_command("train WORKSPACE", "--source", asked["source"], "--target", asked["target"]),
        details=[*differences, *paper[len(shown) :], INTERVALS, *([tree_summary(result)] if paper else [])],
        data={
            "best": ranked.index[0],
            "components": means.components.values,
            "distortion": means.transpose(..., "pairing").to_pandas().to_dict("list"),
        },
    )


def train(model: xr.Dataset) -> Summary:
    """Summarise `train`: say which voices the model converts, what it learned from, and where it is.

    It warns if the target has less than `_LITTLE_SPEECH_SECONDS` of speech.
    """
    asked = model.attrs["options"]
    path = model.attrs["path"]
    seconds = model.attrs["target_seconds"]
    duration = f"{seconds:.0f} s" if seconds < 120 else f"{seconds / 60:.0f} minutes"
    source, target, held_out = asked["source"], asked["target"], asked["hold_out"]
    how = [
        "component" in model.sizes and f"size {model.sizes['component']}",
        model.attrs["pairing"] and f"{model.attrs['pairing']} pairs",
        model.attrs["encoder"] and model.attrs["encoder"]["name"],
    ]
    answer = [
        marked(f"Trained a model that turns {source or 'any voice'} into {target}", model),
        f"{model.attrs['backend']} ({some(filter(None, how))}), from {duration} of {target}'s speech",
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
    """Summarise `convert`: say where the converted files are."""
    if len(paths) == 1:
        return Summary([f"Converted into {paths[0]}"], data={"paths": paths})
    folder = os.path.commonpath(paths).replace(":/", "://", 1)
    return Summary([f"Converted {len(paths):,} files into {folder}"], details=paths, data={"paths": paths})


def evaluate(result: xr.Dataset) -> Summary:
    """Summarise `evaluate`: say whether converted speech is nearer the target than other people are.

    A system is nearer if its lead in similarity over the nearest other person exceeds the lead's 95% margin.
    The first line says if there are too few sentences to judge. The summary warns of too few other speakers,
    unvoiced readings, and a high character error.
    """
    target = result.attrs["options"]["target"]
    systems = systems_of(result)
    leads = {each: _mean(result.similarity.sel(system=each) - result.others_similarity) for each in systems}
    verdicts = {
        system: bool(result.attrs["others"]) and lead["mean"] > lead["margin"]
        for system, lead in leads.items()
    }
    means = {name: {row.system.item(): _mean(row) for row in result[name]} for name in SCORES}
    similarity = {system: own["mean"] for system, own in means["similarity"].items()}
    errors = {system: own["mean"] for system, own in means["character_error"].items()}
    best = max(systems, key=similarity.__getitem__)
    alone = len(systems) == 1
    nearer = f"nearer to {target} than other people do"
    lead = leads[best]
    is_uncertain = result.attrs["others"] and 0 < lead["mean"] <= lead["margin"]
    count = result.sizes["prompt"]
    if not result.attrs["others"] or count < _FEW_SENTENCES:
        claim = f"Whether conversion comes {nearer} is not known"
    elif passed := [system for system in systems if verdicts[system]]:
        claim = f"Conversion comes {nearer}" if alone else f"Conversion by {some(passed)} comes {nearer}"
    else:
        claim = f"Conversion is not shown to come {nearer}"
    score = f"{similarity[best]:.2f}" + ("" if alone else f" for {best}")
    headline = f"{claim}: similarity {score}, from {similarity['source']:.2f} unconverted"
    if is_uncertain or count < _FEW_SENTENCES:
        headline += f". There are too few sentences to judge: {count}"
    answer = [marked(headline, result), *_baselines(result)]
    if alone and np.isfinite(wrong := errors[best]):
        answer.append(
            f"A recogniser gets {wrong:.1f}% of characters wrong, and {errors['source']:.1f}% unconverted."
            if result.attrs["reference"] == "text"
            else f"A recogniser's transcript differs from the source's in {wrong:.1f}% of the characters."
        )
    attention = []
    if result.attrs["others"] < _FEW_OTHERS:
        attention.append(
            f"There are too few other speakers to tell how near a stranger can be to {target}. "
            "Ingest more speakers who read these prompts."
        )
    if is_uncertain:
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
        [*answer, evaluation(result), *evaluation_notes(result)],
        attention,
        next_step="voicespace report WORKSPACE",
        details=[Table("sentences", "Each sentence", sentence_scores(result).iloc[:, :7], 2)],
        data={
            **means,
            **{name: _mean(result[name]) for name in ("others_similarity", "own_similarity")},
            "differences": [
                {"system": a, "baseline": b, **{name: _mean(own[name]) for name in SCORES}}
                for (a, b), own in difference_table(result).items()
            ],
            "like_target": verdicts,
            "name": result.attrs["name"],
            "prompts": result.prompt.values,
        },
    )


def _baselines(result: xr.Dataset) -> list[str]:
    """Return a line with two baselines of similarity: the nearest stranger and the target's own takes.

    There is no line if no other person was compared.
    """
    others, own = (_mean(result[name])["mean"] for name in ("others_similarity", "own_similarity"))
    target = result.attrs["options"]["target"]
    count = result.attrs["others"] + 1
    lower = f"{others:.2f} for {result.attrs['nearest_other']}, the nearest of {count} other people"
    upper = f"{own:.2f} for {target}'s other takes" if np.isfinite(own) else f"1 for {target}'s own readings"
    return [f"For comparison, similarity is {lower}, and {upper}."] if count > 1 else []


def _mean(values: xr.DataArray) -> dict[str, float]:
    """Return the `mean` of the finite values and its 95% `margin`, as a dict."""
    return dict(zip(("mean", "margin"), mean_and_margin(values.values), strict=True))


def _command(start: str, *words: str) -> str:
    """Return a voicespace command line, with `words` quoted for a shell."""
    return f"voicespace {start} {shlex.join(words)}"


def _model_headline(model: xr.Dataset) -> str:
    """Return a sentence that names a model's voices. A model of format 1 has too little for a summary."""
    asked = model.attrs["options"]
    return f"A model turns {asked['source'] or 'any voice'} into {asked['target']}."


KINDS = [
    Kind("evaluation", "Conversion", place=70, tables=lambda r: [Table("", "", sentence_scores(r))]),
    Kind(
        "model",
        "Conversion models",
        place=71,
        template="models.html",
        headline=_model_headline,
        tables=lambda model: [],
    ),
    Kind("experiment", "Experiments", place=72, template="experiments.html", tables=experiment_table),
]
