"""`report`: write one page about a workspace, with clips of its voices."""

import logging
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
import soxr
import xarray as xr

from voicespace.acoustics.mfcc import FRAME_RATE
from voicespace.acoustics.speech import speech_span
from voicespace.data.audio import read_clip, read_clips
from voicespace.data.corpus import Corpus, one_take_each
from voicespace.data.matrices import join_matrices
from voicespace.data.personal import Columns, header_words, speaker_headers, withheld_columns
from voicespace.data.refreshing import state_of, try_refresh
from voicespace.data.speaker_pair import convert_clip, require_vocoder
from voicespace.data.speakers import speaker_table
from voicespace.data.standing import Standing, standing_names
from voicespace.engine import cluster
from voicespace.engine.building import batches, on_ingested_audio
from voicespace.engine.options import Force, Location, Options, WorkspaceFolder, command, option
from voicespace.reading import speakers_with_panels
from voicespace.reporting.base import Excerpt, kinds
from voicespace.reporting.figures import sample
from voicespace.reporting.page import MOST_QUESTIONS, Contents, render
from voicespace.reporting.select import ids_of
from voicestore.errors import InputError, tally
from voicestore.files import locate
from voicestore.inputs.audio import BadAudio, Clip, small_mp3
from voicestore.outputs.withdrawing import write_clips
from voicestore.outputs.writer import Writer
from voicestore.store.datasets import concat_sizes
from voicestore.store.decisions import QUALITY
from voicestore.store.results import Result, digest
from voicestore.store.utterances import FrameReader
from voicestore.store.workspace import Workspace

log = logging.getLogger("voicespace")

_CLIP_SECONDS = 3
_EXAMPLE_SECONDS = 10
# The number of speakers who get a clip.
_USUAL_VOICES = 300
# The limit on that number, if the selected speakers and their reserves need more.
_MOST_VOICES = 1000
_RATE = 16000


class ReportOptions(Options):
    """The options of `report`."""

    workspace: WorkspaceFolder
    _: KW_ONLY
    output: Location | None = option(None, "Default: report.html in the workspace.", "HTML")
    audio: bool = option(True, "Write short clips of the voices, in a folder beside the page.")
    embed_audio: bool = option(False, "Put the clips in the page itself, so that it carries the voices.")
    tables: Location | None = option(None, "Also write every table as CSV, here.", "DIR")
    columns: Columns = None
    force: Force = False

    def check(self) -> None:
        """Raise `InputError` if the audio options contradict each other, or the output is not HTML."""
        if self.embed_audio and not self.audio:
            raise InputError("--embed-audio and --no-audio contradict each other. Give one.")
        if self.output and locate(self.output).suffix.lower() not in (".html", ".htm", ""):
            raise InputError(
                f"--output {self.output}: the report is a web page. Give a name that ends in .html."
            )


@command(ReportOptions)
def report(options: ReportOptions) -> str:
    """Write an HTML report on a workspace, which works offline. By default the page itself holds no audio.

    Returns:
        The page's path.

    Examples:
        >>> vs.report("study", output="report.html", audio=False)
        '.../report.html'
    """
    workspace = Workspace.open(options.workspace, ahead=True)
    page = workspace.root / "report.html" if options.output is None else locate(options.output)
    writer = Writer(workspace, force=options.force)
    writer.check(page)
    is_ingested = workspace.state("features").word == "current"
    corpus = Corpus.open(workspace) if is_ingested else None
    if corpus:
        for kind in ("distances", "audit", "leaks"):
            try_refresh(corpus, kind)
    contents, results = _gather(workspace, corpus)
    _withhold_columns(contents, workspace, corpus, options.columns)
    tables = {locate(options.tables) / n: frame for n, frame in contents.exports()} if options.tables else {}
    for file in tables:
        writer.check_table(file)
    if options.audio and corpus:
        add_clips(contents, corpus, results)
    for omission in contents.omissions:
        log.warning("%s", omission)

    folder = page.with_name(f"{page.stem}-clips")
    writer.remember(page)
    write_clips(folder, [] if options.embed_audio else contents.sounds)
    writer.write(page, render(contents, None if options.embed_audio else folder.name).encode())
    for file, frame in tables.items():
        writer.write_table(file, frame)
    return str(page)


def _gather(workspace: Workspace, corpus: Corpus | None) -> tuple[Contents, dict[str, Result]]:
    """Collect the report's contents from the workspace, and return them with the shown results by name.

    Results that are out of date or damaged are noted in the contents' `omissions`, without any local path.

    A split or selection is shown even if it is out of date. Selections that differ only in size are joined
    into a curve. Raises `InputError` if there is nothing to show.
    """
    decided_at = workspace.decisions.standing(QUALITY).groupby("speaker").saved.max().to_dict()
    contents = Contents(workspace.root.name, digest(str(workspace.root)), decided_at)
    results = {}
    choices = {name: Standing(workspace, name, corpus) for name in standing_names(workspace)}
    for name in dict.fromkeys([*workspace.names(), *choices]):
        word, _, result = state_of(corpus, name) if corpus else workspace.state(name)
        kind = name.partition("/")[0]
        if name in choices and not choices[name].has_statistics:
            contents.changed.setdefault(kind, []).append(choices[name].dataset())
        elif result and (word == "current" or name in choices):
            results[name] = result
            if word != "current":
                contents.omissions.append(f"{' '.join(choices[name].changes)} Its statistics are from then.")
        elif kind in (*kinds(), "speakers"):
            what = "out of date" if word == "stale" else word
            cure = (
                "Ingest the corpus again."
                if kind in ("features", "speakers")
                else "Repeat the command that made it."
            )
            contents.omissions.append(f"Not shown: {name} is {what}. {cure}")
    if not results and not contents.changed:
        raise InputError(
            " ".join([f"{workspace} has no current result to report on.", *contents.omissions[:1]])
        )

    contents.provenance = [result.attrs for result in results.values()]
    has_speakers = workspace.state("speakers").word in ("current", "absent")
    for kind in kinds():
        latest = workspace.latest(kind)
        names = sorted((name for name in workspace.names(kind) if name in results), key=latest.__ne__)
        if names and kind != "distances":
            contents.results[kind] = [results[name].open() for name in names]
        elif names and has_speakers:
            contents.results[kind] = [join_matrices(workspace, [results[name] for name in names])]
    with suppress(InputError):  # What is out of date is among the omissions.
        if corpus or not workspace.pointed("features"):
            contents.speakers = speakers_with_panels(workspace, corpus)
    ids = contents.speakers.index
    for shown in chain(*contents.results.values(), *contents.changed.values()):
        ids = ids.union(shown.indexes.get("speaker", ids))
    contents.speakers = contents.speakers.reindex(ids)
    selections = contents.results.get("selection", [])
    by_size = {
        int(s.selected.sum()): s
        for s in selections[::-1]
        if _options_except_size(s) == _options_except_size(selections[0])
    }
    if len(by_size) > 1:
        contents.curve = concat_sizes([by_size[size] for size in sorted(by_size)])
    return contents, results


def _withhold_columns(
    contents: Contents, workspace: Workspace, corpus: Corpus | None, named: Sequence[str] | None
) -> None:
    """Remove from the report's contents, in place, the user's columns that are not to be delivered.

    `named` is the value of `--columns`, or None to withhold the columns that may identify a person. Their
    values are also removed from the results' groups, options and notices, and from the provenance. The
    headers are recorded in `contents.withheld`.
    """
    tables = [result for _, result in contents.with_kinds()]
    with suppress(InputError):  # A table that is out of date is not shown.
        if (table := speaker_table(workspace)) is not None:
            tables.insert(0, table)
    choices = [result for kind, result in contents.with_kinds() if kind.name in ("split", "selection")]
    contents.withheld = withheld_columns(corpus, tables, choices, named)
    headers = [pair for table in tables for pair in speaker_headers(table).items()]
    stored = {name for name, header in headers if header in contents.withheld}
    # A column of the user's has given up its name if a split's column has that name.
    stored = {
        f"{name}_" if name.startswith("panel") and f"{name}_" in contents.speakers else name
        for name in stored
    }
    contents.speakers = contents.speakers.drop(columns=list(stored), errors="ignore")
    hidden = {header_words(name) for name in (*stored, *contents.withheld)}
    for of_kind in contents.results.values():
        of_kind[:] = [_without_columns(result, contents.withheld, hidden) for result in of_kind]
    contents.provenance = [_without_conditions(attrs, hidden) for attrs in contents.provenance]


def _without_columns(result: xr.Dataset, withheld: Collection[str], hidden: Collection[str]) -> xr.Dataset:
    """Return a result without some columns, and without the groups and classes that their values name.

    `withheld` has the columns' headers, and `hidden` has their `header_words`. Values that the result's
    options and notices quote are removed too.
    """
    if headers := speaker_headers(result):
        names = [name for name, header in headers.items() if header not in withheld]
        result = result.drop_vars(headers.keys() - names).assign_attrs(speaker_columns=names)
    for name in {"group_attribute", "group_column", "label_column"} & set(result.variables):
        is_shown = [header_words(each) not in hidden for each in result[name].values]
        if not all(is_shown):
            result = result.isel({result[name].dims[0]: is_shown})
    if not result.sizes.get("label", 1):
        result = result.drop_dims("label")
    return result.assign_attrs(_without_conditions(result.attrs, hidden))


def _without_conditions(attrs: dict[str, Any], hidden: Collection[str]) -> dict[str, Any]:
    """Return a result's attributes without the columns' values that its options and notices quote.

    A condition of `candidates` or `population` on a `hidden` column becomes `NAME=…`. Notices that quote such
    a condition, or say that the column is read as text, are dropped.
    """
    options = dict(attrs.get("options", {}))
    notices = attrs.get("notices", [])
    remarks = [f"{name} is read as text" for name in hidden]
    notices = [notice for notice in notices if not any(each in header_words(notice) for each in remarks)]
    for field in {"candidates", "population"} & set(options):
        given = options[field] or ()
        private = [each for each in given if header_words(each.partition("=")[0]) in hidden]
        if private:
            options[field] = [each.partition("=")[0] + "=…" if each in private else each for each in given]
            notices = [notice for notice in notices if not any(each in notice for each in private)]
    return attrs | {"options": options, "notices": notices}


def _options_except_size(selection: xr.Dataset) -> dict[str, object]:
    """Return a selection's options without its size and name, to find selections that differ only in size.

    `n` and `name` are set to None, and the result's format version is added as `format`.
    """
    return {
        **selection.attrs["options"],
        "n": None,
        "name": None,
        "format": selection.attrs["format_version"],
    }


def add_clips(contents: Contents, corpus: Corpus, results: Mapping[str, Result]) -> None:
    """Add MP3 clips of the speakers, the takes in question and the conversion models to a report.

    Audio that cannot be read is noted in `contents.omissions`, and is not an error.

    This sets `voices`, `clips` and `conversions` of `contents`. Only the first `MOST_QUESTIONS` questions of
    each kind get clips.
    """
    table = corpus.takes
    contents.voices = _choose_takes_to_play(table, contents)
    asked = (question for each in contents.questions.values() for question in each.asked[:MOST_QUESTIONS])
    parts = [*contents.voices.values(), *(part for each in asked for _, part in each.takes if part != -1)]
    positions = {part: part.take if isinstance(part, Excerpt) else part for part in parts}
    wanted = table.loc[list(positions.values())].assign(part=pd.Index(positions, tupleize_cols=False))
    made: dict[Any, Any] = {}
    # A report is also written where the cluster has gone, or where its workers cannot see the audio.
    for on_threads in (False, True) if cluster.is_started() else (True,):
        left = wanted.loc[[not isinstance(made.get(part), bytes) for part in positions]].sort_index(
            kind="stable"
        )
        calls = [
            on_ingested_audio(
                partial(_encode_clips, corpus.features, takes, corpus.clips(takes)), corpus.workspace
            )
            for takes in batches(left, 40, least=None if on_threads else 8)
        ]
        for batch in cluster.run("report: clips", calls, on_threads=on_threads):
            made |= batch
    contents.clips = {part: made[part] for part in positions if isinstance(made[part], bytes)}
    if failures := [str(clip) for clip in made.values() if isinstance(clip, BadAudio)]:
        contents.omissions.append(
            f"Some clips are left out, since their audio is out of reach: {tally(failures)}."
        )
    for name, model in results.items():
        try:
            if model.attrs["kind"] == "model":
                contents.conversions[name] = _conversion_example(model, corpus)
        except (BadAudio, InputError) as error:
            contents.omissions.append(f"No example of {name} is played: {error}")


def _encode_clips(features: Result, takes: pd.DataFrame, clips: list[Clip]) -> dict[int | Excerpt, Any]:
    """Return the MP3 of each take's `part`, or the `BadAudio` if the take is unreadable.

    A part that is not an `Excerpt` starts just before the speech, and lasts up to `_CLIP_SECONDS`.
    """
    is_speech = FrameReader(features, "is_speech")
    cuts = []
    for clip, part, first, frames in zip(clips, takes.part, takes.first_frame, takes.frames, strict=True):
        if not isinstance(part, Excerpt):
            start = max(speech_span(is_speech(first, frames)).start - 10, 0) / FRAME_RATE
            part = Excerpt(part, start, start + _CLIP_SECONDS)
        cuts.append(_cut(clip, frames, *part[1:]))
    made = {}
    for k, sound in read_clips(cuts, _RATE):
        if isinstance(sound, BadAudio):
            # The margin may reach beyond the end of the file.
            ((_, sound),) = read_clips(
                [replace(cuts[k], end=np.nan)], _RATE, longest=cuts[k].end - cuts[k].start
            )
        made[takes.part.iloc[k]] = sound if isinstance(sound, BadAudio) else small_mp3(sound.samples, _RATE)
    return made


def _choose_takes_to_play(utterances: pd.DataFrame, contents: Contents) -> dict[str, int]:
    """Return the take to play for each speaker who gets a clip.

    That is the longest used take, or a flagged take if the flag is the reason to listen to the speaker.

    The result maps ids to positions of takes. Selected speakers and their reserves come first, up to
    `_MOST_VOICES`. An even sample of the others fills the number up to `_USUAL_VOICES`. For a speaker with no
    reason to listen, unflagged takes are preferred.
    """
    first: list[str] = []
    flagged: list[str] = []
    if selection := contents.first("selection"):
        chosen = selection[["reserve", "worth_a_listen"]].isel(speaker=selection.selected.values)
        flagged = ids_of(chosen, chosen.worth_a_listen != "")
        first = list(
            dict.fromkeys(filter(None, [*flagged, *chosen.speaker.values, *chosen.reserve.T.values.flat]))
        )
    everyone = contents.speakers.index
    others = everyone[sample(len(everyone))]
    # Spread evenly over the map's speakers, so as not to favour the start of the alphabet.
    spread = [*others[sample(len(others), _USUAL_VOICES)], *others]
    speakers = list(dict.fromkeys([*first, *spread]))[: np.clip(len(first), _USUAL_VOICES, _MOST_VOICES)]
    takes = utterances[utterances.speaker.isin(speakers)]
    takes = takes.assign(fits=(takes.ingest_flag != "") == takes.speaker.isin(flagged))
    takes = takes[takes.used | (takes.fits & takes.speaker.isin(flagged))]
    takes = takes.sort_values(["fits", "speech"], ascending=False, kind="stable").drop_duplicates("speaker")
    return dict(zip(takes.speaker, takes.index.tolist(), strict=True))


def _conversion_example(model: Result, corpus: Corpus) -> dict[str, bytes]:
    """Return MP3s, by caption, of one sentence as the source says it, converted, and as the target says it.

    If possible, it is a sentence that the model did not learn from.

    Each clip lasts up to `_EXAMPLE_SECONDS`. If the speakers share no prompt, their sentences differ. A model
    without a source converts the first other speaker. Raises `InputError` if a speaker has no used take, or
    the vocoder is missing.
    """
    rate = model.attrs["sample_rate"]
    require_vocoder(rate)
    options = model.attrs["options"]
    spoken = corpus.takes[corpus.takes.used & (corpus.takes.speech > 0)]
    target = options["target"]
    source = options["source"] or next(iter(spoken.speaker[spoken.speaker != target]), target)
    spoken = spoken[spoken.speaker.isin([source, target])]
    if lacking := {source, target} - set(spoken.speaker):
        raise InputError(f"no take of {min(lacking)} is in use.")
    shared = one_take_each(spoken).sort_values("prompt", kind="stable")
    shared = shared[shared.duplicated("prompt", keep=False)]
    unseen = shared[shared.prompt.isin(options.get("hold_out", []))]
    takes = next(each for each in (unseen, shared, spoken) if len(each))
    rows = [takes.index[takes.speaker == speaker][0] for speaker in (source, target)]
    each = zip(corpus.clips(takes.loc[rows]), takes.frames[rows], strict=True)
    cuts = [_cut(clip, frames, 0, _EXAMPLE_SECONDS) for clip, frames in each]
    made = soxr.resample(convert_clip(model, cuts[0]), rate, _RATE)
    caption = (
        "Converted (held out)" if len(unseen) else "Converted (the model may have learnt from this sentence)"
    )
    sounds = {
        f"Source: {source}": read_clip(cuts[0], _RATE).samples,
        caption: made,
        f"Target: {target}": read_clip(cuts[1], _RATE).samples,
    }
    return {caption: small_mp3(samples, _RATE) for caption, samples in sounds.items()}


def _cut(clip: Clip, frames: int, start: float, end: float, margin: float = 0) -> Clip:
    """Return the part of a clip of this many frames that an `Excerpt`'s times and margin describe."""
    end = min(end, (frames + 2) / FRAME_RATE)
    return replace(clip, start=max(clip.start + start - margin, 0), end=clip.start + end + margin)
