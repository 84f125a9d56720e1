"""The tables and summaries of the commands that design, read and export a corpus."""

import shlex
from collections import Counter
from collections.abc import Mapping

import numpy as np
import pandas as pd
import xarray as xr

from voicespace.acoustics.mfcc import FRAME_RATE
from voicespace.reporting.base import NEXT_JOB, Kind, Summary, Table, frame_of
from voicestore.errors import count_of, some, tally
from voicestore.inputs.corpus.reading import IGNORED

_EXAMPLES = 5
_LEFT_OUT_EXAMPLES = 3
# Shorter takes give poor speaker vectors.
_SHORT_SECONDS = 1.5
# About the rate of CMU ARCTIC's readers, with the silence around each sentence.
_PHONES_A_MINUTE = 650


def corpus_size(features: xr.Dataset) -> str:
    """Return a sentence with a corpus's utterances, speakers, minutes of speech and analysis rate."""
    minutes = features.speech_frames.values.sum() / FRAME_RATE / 60
    return (
        f"{features.sizes['utterance']:,} {'synthetic ' * features.attrs['synthetic']}utterances from "
        f"{count_of(features.sizes['speaker'], 'speaker')}: {minutes:,.1f} minutes of speech, analysed at "
        f"{features.attrs['sample_rate']} Hz."
    )


def corpus_summary(features: xr.Dataset) -> str:
    """Return sentences with a corpus's size, its rejected takes by reason, and its kinds of flag."""
    left_out = tally(features.rejected_reason.values) or "none"
    return (
        f"{corpus_size(features)} Left out: {left_out}. Kept and flagged: {_flag_kinds(features) or 'none'}."
    )


def _flag_kinds(features: xr.Dataset) -> str:
    """Name the kinds of flag that `ingest` gave. It only suspects these faults, so `check` counts them."""
    return ", ".join(sorted({flag.partition(":")[0] for flag in features.flag.values} - {""}))


def describe_layout(features: xr.Dataset) -> list[str]:
    """Return lines that name the layout, speakers and prompts found, so that a misread layout is noticed.

    An empty corpus gives only the layout.
    """
    if not features.sizes["utterance"]:
        return [f"Layout: {features.attrs['layout']}."]
    who, speakers = text_values(features.utterance_speaker).factorize(sort=True)
    what, prompts = text_values(features.utterance_prompt).factorize()
    each = np.bincount(who)
    is_named = prompts != ""
    readers = np.bincount(pd.unique(what * len(speakers) + who) // len(speakers))[is_named]
    spread = f"{each.min():,} to {each.max():,} takes each, median {np.median(each):,.0f}"
    spread = spread if each.min() < each.max() else f"{each.min():,} takes each"
    shared = f"{_first(pd.Index(prompts[is_named]))}; {(readers > 1).sum():,} read by several speakers"
    return [
        f"Layout: {features.attrs['layout']}. Speakers: {_first(pd.Index(speakers))}; {spread}.",
        f"Prompts: {shared if len(readers) else 'none'}.",
    ]


def example_takes(listing: xr.Dataset) -> list[Table]:
    """Return a table of a few speakers and one of a few prompts, each with an example file.

    Each table has up to `_EXAMPLES` rows, spread over the sorted names. A row also counts the takes, and the
    speaker's prompts or the prompt's speakers.
    """
    columns = {name: text_values(listing[f"utterance_{name}"]) for name in ("speaker", "prompt")}
    found = []
    for name, other in (("speaker", "prompt"), ("prompt", "speaker")):
        column = columns[name]
        named = np.flatnonzero(column != "")
        candidates = column.iloc[named[:: len(named) // 1000 + 1]].drop_duplicates().sort_values()
        spaced = np.linspace(0, len(candidates) - 1, min(len(candidates), _EXAMPLES)).astype(int)
        rows = []
        for value in candidates.iloc[spaced]:
            own = np.flatnonzero(column == value)
            file = text_values(listing.audio_path).iloc[own[0]].removeprefix(listing.attrs["folder"])
            rows.append((_short(value), len(own), columns[other].iloc[own].nunique(), file))
        found.append(
            Table(f"{name}s", "", pd.DataFrame(rows, columns=[name, "takes", f"{other}s", "such as"]))
        )
    return found


def rejected(features: xr.Dataset) -> Table:
    """Return a table of the files that `ingest` left out, with the reasons."""
    return Table(
        "rejected", "Left out", frame_of({"file": features.rejected_path, "reason": features.rejected_reason})
    )


def flagged(features: xr.Dataset) -> Table:
    """Return a table of the takes that `ingest` kept but flagged."""
    frame = frame_of(
        {"file": features.audio_path, "speaker": features.utterance_speaker, "flag": features.flag}
    )
    return Table("flagged", "Kept and flagged", frame[frame.flag != ""])


def text_values(variable: xr.DataArray) -> pd.Series:
    """Return a text variable as a Series without copying it. A preview may have millions of rows."""
    in_arrow = isinstance(variable.dtype, pd.ArrowDtype)
    return pd.Series(variable.data if in_arrow else variable.values, copy=False)


def _first(names: pd.Index) -> str:
    """Join the first three names, and say how many more there are."""
    return some(map(_short, names[:3])) + f" and {len(names) - 3:,} more" * (len(names) > 3)


def _short(name: str) -> str:
    """Shorten a name to at most 28 characters."""
    return name if len(name) <= 28 else f"{name[:27]}…"


def synth(speakers: pd.DataFrame) -> Summary:
    """Summarise `synth`: say how many speakers the synthetic corpus has."""
    return Summary(
        [f"A synthetic corpus of {count_of(len(speakers), 'speaker')} is ready to ingest."],
        data={"speakers": list(speakers.index)},
    )


def ingest(features: xr.Dataset) -> Summary:
    """Summarise `ingest`: give the corpus's size and layout, and the files left out or flagged.

    A preview has no `mfcc`, and shows example files in place of what the analysis found.
    """
    left_out = rejected(features)
    data = {
        "layout": features.attrs["layout"],
        "speakers": features.sizes["speaker"],
        "utterances": features.sizes["utterance"],
        "skipped": features.attrs["skipped"],
        "rejected": left_out.frame.to_dict("records"),
    }
    # The reader gives notice of the files that are skipped for any other reason.
    ignored = features.attrs["skipped"].get(IGNORED)
    skipped = [f"Passed over: {ignored:,} files ({IGNORED})."] if ignored else []
    attention = _left_out(left_out)
    if "mfcc" not in features:
        speakers = count_of(features.sizes["speaker"], "speaker")
        size = f"{features.sizes['utterance']:,} utterances from {speakers}."
        return Summary(
            [size, *describe_layout(features), _extras(features), *skipped, *example_takes(features)],
            attention,
            "if the speakers and prompts are right, run it without --preview; if not, give --pattern",
            [left_out],
            data,
        )
    corrected = [f"Corrections: {done}."] if (done := features.attrs["corrections"]) else []
    if flags := _flag_kinds(features):
        attention.append(
            f"Kept and flagged: {flags}. `voicespace check WORKSPACE` judges and counts the faults."
        )
    return Summary(
        [corpus_size(features), *describe_layout(features), *skipped, *corrected],
        attention,
        NEXT_JOB,
        [left_out, f"features: {features.attrs['path']}"],
        data | {"flagged": flagged(features).frame.to_dict("records"), "path": features.attrs["path"]},
    )


def _left_out(files: Table) -> list[str]:
    """Return a warning that counts the rejected files by reason and names a few, if there are any."""
    found = files.frame[files.frame.reason != ""]
    if found.empty:
        return []
    more = " --verbose lists all." if len(found) > _LEFT_OUT_EXAMPLES else ""
    examples = some((f"{path} ({reason})" for path, reason in found.values), _LEFT_OUT_EXAMPLES)
    return [f"Left out: {tally(found.reason)}. {examples}.{more}"]


def _extras(listing: xr.Dataset) -> str:
    """Return a sentence on the texts, label files and table columns that a preview found."""
    texts = (text_values(listing.utterance_text) != "").sum()
    of_speakers, of_takes = (some(listing.attrs.get(f"{n}_columns", []), 8) for n in ("speaker", "take"))
    return (
        f"Texts for {texts:,} utterances; {listing.attrs['label_files']:,} label files; "
        f"speaker table: {of_speakers or 'none'}; the takes' own columns: {of_takes or 'none'}."
    )


KINDS = [
    Kind(
        "features",
        "Recordings",
        place=60,
        template="recordings.html",
        headline=corpus_summary,
        tables=lambda features: [rejected(features), flagged(features)],
    )
]


def group(result: xr.Dataset) -> Summary:
    """Summarise `group`: say how many speakers were found, and where the manifest is.

    It warns of takes that were left out, and if the median take is shorter than `_SHORT_SECONDS`.
    """
    takes = result.to_dataframe()
    output = result.attrs["output"]
    people = takes.groupby("speaker").duration.agg(takes="size", minutes=lambda seconds: seconds.sum() / 60)
    sizes = people.takes
    answer = [
        f"Found {count_of(len(people), 'speaker')} in {len(takes):,} takes, "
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
            "Most takes are under 1.5 s. Their vectors then reflect the words as much as the voice, so "
            "a person may have several ids, and a split may leak."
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


def script(result: xr.Dataset) -> Summary:
    """Summarise `script`: give its length, and its coverage of phonetic units beside random scripts.

    It also gives the missing units, the sentences set aside, the first prompts and, if a bound is known, how
    much cheaper a script could be.
    """
    options = result.attrs["options"]
    units = result[["count", "pool_count", "need"]].to_dataframe()
    unit = f"{options['unit']}s"
    length = int(result.length)
    held = units["count"] > 0
    running = units.pool_count[held].sum() / units.pool_count.sum()
    missing = units[~held].sort_values("pool_count", ascending=False, kind="stable")
    lines = result[["text", "phones"]].to_dataframe().reset_index()
    prompts = Table("prompts", "", lines.drop(columns="phones"))
    kept = f" {int(result.kept.sum()):,} are kept, and {result.attrs['struck']:,} were struck."
    answer: list[str | Table] = [
        f"A script of {len(lines):,} sentences and {length:,} phones: about "
        f"{length / _PHONES_A_MINUTE:.1f} minutes of reading.{kept if result.kept.any() else ''}",
        f"It holds {held.sum():,} of the pool's {len(units):,} {unit}, which make up {running:.2%} of its "
        f"text. Random scripts of that length hold {float(result.random_units):,.0f}, or "
        f"{float(result.random_running):.2%} of the text.",
        f"Its phone frequencies differ from the pool's by {float(result.imbalance):.1%}, and a random "
        f"script's by {float(result.random_imbalance):.1%}.",
    ]
    if options["times"] > 1:
        answer.append(
            f"{(units['count'] >= options['times']).sum():,} occur {options['times']} times or more."
        )
    if np.isfinite(bound := float(result.bound)):
        gap = float(result.cost) / bound - 1
        answer.append(
            f"No script that meets the same needs can be more than {gap / (1 + gap):.2%} cheaper."
            if gap > 1e-9
            else "No script that meets the same needs is cheaper."
        )
    if len(missing):
        why = "" if missing.need.any() else " They are too rare to trust, or only in sentences set aside."
        answer.append(f"Missing, commonest first: {some(f'/{name}/' for name in missing.index)}.{why}")
    if reasons := result.attrs["set_aside"]:
        counts = ", ".join(f"{count:,} {reason}" for reason, count in reasons.items())
        answer.append(
            f"Set aside {sum(reasons.values()):,} of {result.attrs['sentences']:,} sentences: {counts}."
        )
    answer.append(Table("prompts", "The first prompts", prompts.frame.head(_EXAMPLES)))
    output = result.attrs["output"]
    return Summary(
        answer,
        next_step=f"read {output}, and strike what you would not give to a speaker with --keep and --exclude"
        if output
        else "add --output prompts.tsv to write the script",
        details=[
            prompts,
            Table("missing", f"Missing {unit}", pd.DataFrame(missing.pool_count).reset_index()),
        ],
        data={
            "prompts": lines.to_dict("records"),
            **{str(name): each.item() for name, each in result.data_vars.items() if not each.dims},
            "units": held.sum(),
            "running": running,
            "missing": missing.index.tolist(),
            "set_aside": reasons,
        },
    )


def export(written: pd.DataFrame) -> Summary:
    """Summarise `export`: say what was written where, and which takes were left out or copied.

    It also notes flagged takes and mixed sample rates, and suggests `check` if that was not run.
    """
    about = {str(name): value for name, value in written.attrs.items()}
    frame = written[["folder", "speakers", "utterances"]].assign(minutes=written.seconds / 60)
    audio = " with their audio, checksums and a datasheet" if about["copy"] else ""
    cure = " --keep-flagged keeps the flagged ones." * bool((written.not_speech + written.set_aside).any())
    left_out, flagged, rates = about["left_out"], about["flagged"], about["rates"]
    copied = 0 if about["copy"] else about["copied"]
    notes = {
        f"Takes left out: {_format_counts(left_out)}.{cure}": left_out,
        f"Takes written, and marked under `flag`: {_format_counts(flagged)}.": flagged,
        f"{copied:,} takes were copied into `audio`, as other programs would misread their files.": copied,
        f"The recordings' rates differ: {some(rates)} Hz. --copy gives them one.": len(rates) > 1,
    }
    unchecked = ["To leave out takes that hold the wrong text, run `voicespace check WORKSPACE` first."]
    return Summary(
        [
            f"Wrote {about['name']} to {about['output']}, as {about['format']} manifests{audio}.",
            Table("export", "", frame),
            *([] if about["checked"] else unchecked),
        ],
        [note for note, applies in notes.items() if applies],
        data={**about, "folders": written.to_dict("records")},
    )


def _format_counts(counts: Mapping[str, int]) -> str:
    """Format counts by reason, the largest first, as in "3 (clipped), 1 (empty)"."""
    return ", ".join(f"{count:,} ({reason})" for reason, count in Counter(counts).most_common())
