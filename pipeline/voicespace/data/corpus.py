"""The takes and speakers of a workspace. Every command gets them here, and only here is a take set aside.

A result adds columns to the takes by storing `take`, the takes' ids, and variables along it. If `unused` is
among them, the result gives *verdicts*: it says why a take is not to be used. With `flag` too, both replace
what `ingest` found.
"""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Annotated

import langcodes
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import xarray as xr
from pydantic import AfterValidator

from voicespace.acoustics.mfcc import FRAME_RATE
from voicespace.acoustics.speech import NOT_SPEECH
from voicespace.data.answers import warn_of_unread_answers
from voicespace.data.refreshing import refresh_check
from voicespace.data.retakes import apply_answers
from voicespace.data.speakers import speaker_frame, speaker_table
from voicestore.inputs.audio import Clip
from voicestore.store.results import Result, digest
from voicestore.store.schema import SCHEMA
from voicestore.store.utterances import audio_paths, clips_of, column, raw_of, take_ids
from voicestore.store.workspace import Workspace

# If more than this fraction of the takes is not speech, as with sustained vowels, that is intended.
_NEARLY_ALL = 0.8

_FROM_FEATURES = {
    **{name: f"utterance_{name}" for name in ("speaker", "prompt", "text", "name")},
    **{name: f"audio_{name}" for name in ("channel", "start", "end")},
    "duration": "audio_seconds",
}
# The columns of `Corpus.takes` that users see. No other column may have one of these names.
_PUBLIC = ("take", "path", *_FROM_FEATURES, "speech", "flag", "used", "unused")
LANGUAGE_HEADERS = ("language", "lang", "locale")
# Multilingual LibriSpeech names the language only in its folder.
_MLS_FOLDER = r"/mls_(dutch|english|french|german|italian|polish|portuguese|spanish)(?:_opus)?/"
# The columns that suffice to choose takes and to read their frames.
FRAME_COLUMNS = ["speaker", "prompt", "first_frame", "frames", "speech_frames", "ingest_flag"]


@cache
def language_code(name: str) -> str:
    """Return the code for a spelling such as `fra`, `fr_FR` or `French`, or "" if it names no language."""
    for parse in (langcodes.get, langcodes.find) if name else ():
        with suppress(LookupError, ValueError):
            if (language := parse(name.strip())).is_valid():
                return str(language) if language.language else ""
    return ""


def closest_language(name: str, available: Iterable[str]) -> str | None:
    """Return the available name that best fits `name`, if any. Only the region and script may differ.

    The same code is preferred, and then the nearest variant. Return None if `name` is not a language.
    """
    if not (code := language_code(name)):
        return None
    codes = {each: language_code(each) for each in available if language_code(each)}
    # Two codes for one language, such as `no` and `nb`, are at most 1 apart.
    same = [
        each
        for each in codes
        if langcodes.tag_distance(_base_language(code), _base_language(codes[each])) <= 1
    ]
    return min(
        same, key=lambda each: (codes[each] != code, langcodes.tag_distance(code, codes[each])), default=None
    )


def _base_language(code: str) -> str:
    """Return a language code without its region or script: `pt` for `pt-BR`."""
    return code.partition("-")[0]


def _parse_language(name: str) -> str:
    """Return the code of a language option's value. Raise `ValueError` if it names no language.

    An empty name is allowed, and gives "".
    """
    if name and not language_code(name):
        raise ValueError("no language has this name. Give a code or a name, such as fr, pt-BR or French")
    return language_code(name)


# An option that names a language.
Language = Annotated[str, AfterValidator(_parse_language)]


@dataclass(frozen=True)
class Corpus:
    """The takes and speakers of a workspace.

    Each table is read when it is first needed, and then kept. So a command should open the corpus once, and
    must not change a table in place.

    Attributes:
        inputs: The results that decide `used`, beside `features`, by kind. A kind that is absent has None.
            Give these to the `Recipe` of a result that must go out of date when a verdict changes.
    """

    workspace: Workspace
    features: Result
    inputs: Mapping[str, Result | None] = field(default_factory=dict)

    @classmethod
    def open(cls, workspace: Workspace) -> "Corpus":
        """Return the corpus with people's answers and the verdicts of `check` applied.

        A check that is out of date or damaged is run again first.

        Warn if the table that `check` wrote has answers that were not applied.

        Raises:
            StaleResult: The features are out of date.
        """
        features = workspace.require("features")
        refresh_check(workspace)
        warn_of_unread_answers(workspace)
        return cls(
            workspace,
            features,
            {kind: workspace.find(kind) for kind in _kinds_with_take_columns(verdicts=True)},
        )

    @classmethod
    def as_ingested(cls, workspace: Workspace, features: Result | None = None) -> "Corpus":
        """Return the corpus without the verdicts of `check`. By default it has the current `features`."""
        return cls(workspace, features or workspace.require("features"))

    @cached_property
    def takes(self) -> pd.DataFrame:
        """A row for each take, indexed by its position in `features`.

        | Columns | Meaning |
        | --- | --- |
        | `take`, `name`, `speaker`, `prompt`, `text` | The take's id, its name, and who says what. |
        | `path`, `channel`, `start`, `end` | Where the audio is. Times are in seconds. |
        | `duration`, `speech` | The length of the audio and of the speech in it, in seconds. |
        | `first_frame`, `frames`, `speech_frames` | The take's span in `features`, and its speech frames. |
        | `flag`, `used`, `unused` | The take's fault, whether the take is used, and if not, why. |
        | `ingest_flag`, `not_speech` | The fault that `ingest` found, and whether it is a tone or noise. |
        """
        features = self.features
        speech_frames = features.read("speech_frames")
        flag = column(features, "flag")
        not_speech = flag.str.startswith(NOT_SPEECH)
        takes = pd.DataFrame(
            {
                "take": take_ids(features),
                "path": audio_paths(features),
                **{name: column(features, variable) for name, variable in _FROM_FEATURES.items()},
                "speech": speech_frames / FRAME_RATE,
                "first_frame": features.read("frame_start"),
                "frames": features.read("frame_count"),
                "speech_frames": speech_frames,
                "ingest_flag": flag,
                "not_speech": not_speech & (not_speech.mean() <= _NEARLY_ALL),
            }
        )
        return self._with_verdicts(takes)

    def _with_verdicts(self, takes: pd.DataFrame) -> pd.DataFrame:
        """Return the takes with `flag`, `unused` and `used`, from `ingest`, later results and answers.

        At first, only takes without speech and tones or noise are unused. A result with `flag` replaces both
        columns, and any other only sets further takes aside. Answers are applied here only if the corpus was
        opened with verdicts and has no check.
        """
        flag = takes.ingest_flag
        unused = flag.where(takes.not_speech, "").where(takes.speech_frames > 0, "no speech")
        for result in filter(None, self.inputs.values()):
            found = _columns_of(result, takes["take"])
            if "flag" in found:
                flag = found.flag
                unused = found.unused
            elif "unused" in found:
                unused = unused.where(unused != "", found.unused)
        takes = takes.assign(flag=flag, unused=unused)
        # A check has applied the answers to its own findings.
        if "check" in self.inputs and self.inputs["check"] is None:
            reason = flag.where(flag != "", unused)
            findings = pd.DataFrame({"reason": reason, "unused": unused, "batch": takes.index})[reason != ""]
            answered, _ = apply_answers(takes, findings.reset_index(names="utterance"), self.workspace)
            takes = takes.assign(flag=answered.flag, unused=answered.unused)
        return takes.assign(used=takes.unused == "")

    @cached_property
    def verdict_key(self) -> dict[str, str]:
        """Options for a `Recipe` that reads `used`, but need not go out of date when a verdict changes.

        `left_out` is a hash of the takes whose use differs from what `ingest` found. If there are no such
        takes, the options are empty, so a check that finds nothing causes no new computation.
        """
        changed = self.takes["take"][self.takes.used != has_speech(self.takes)]
        return {"left_out": digest(changed.tolist())} if len(changed) else {}

    def verdict_key_of(self, speakers: Sequence[str]) -> dict[str, str]:
        """Return recipe options that hash which takes of these speakers are unused, or {} if none is.

        Unlike `verdict_key`, the options do not change with the takes of other speakers.

        Takes without any speech frames do not count as unused.
        """
        unused = ~self.takes.used & (self.takes.speech_frames > 0)
        positions = [np.flatnonzero(unused[self.takes.speaker == speaker]).tolist() for speaker in speakers]
        return {"left_out": digest(positions)} if any(positions) else {}

    @cached_property
    def content_keys(self) -> pd.Series:
        """For each take, a hash of the audio and settings that determine its frames."""
        return column(self.features, "content_key")

    @cached_property
    def fingerprints(self) -> pd.Series:
        """For each take, a hash of its decoded samples."""
        return column(self.features, "fingerprint")

    def clips(self, takes: pd.DataFrame) -> list[Clip]:
        """Return the audio of some rows of `takes`, at its present location."""
        return clips_of(takes, raw_of(self.features))

    @cached_property
    def measured_by(self) -> dict[str, Result | None]:
        """The results that add columns and give no verdicts, by kind. None if absent or out of date."""
        return {
            kind: _current_result(self.workspace, kind) for kind in _kinds_with_take_columns(verdicts=False)
        }

    @cached_property
    def measures(self) -> pd.DataFrame:
        """The columns that results add to the takes, such as `pitch`. Old workspaces have only `snr`."""
        measures = pd.DataFrame({"snr": self.features.read("snr")})
        results = {**self.measured_by, **self.inputs}
        for kind in SCHEMA:
            if kind != "columns" and (result := results.get(kind)):
                added = _columns_of(result, self.takes["take"])
                added = added.drop(columns=["flag", "unused"], errors="ignore")
                added = added.rename(columns={name: f"{kind}_{name}" for name in _PUBLIC})
                measures[added.columns] = added
        return measures

    @cached_property
    def own_columns(self) -> pd.DataFrame:
        """The columns that the user's listing has for the takes, under the user's names."""
        if (result := self.workspace.find("columns")) is None:
            return pd.DataFrame(index=self.takes.index)
        names = result.attrs["take_columns"]
        return pd.DataFrame(
            {result.metadata(name)["attributes"]["long_name"]: column(result, name) for name in names},
            self.takes.index,
        )

    @cached_property
    def languages(self) -> pd.Series:
        """For each take, the code of its language, or "" if it is unknown.

        The first of these that names a language decides: a column of the takes, a column of the speakers,
        the corpus's folder, and `ingest --language`.
        """
        takes = self.takes
        speakers = speaker_frame(self.speaker_table)
        sources = [self.own_columns[name] for name in _language_columns(self.own_columns)]
        sources += [takes.speaker.map(speakers[name]) for name in _language_columns(speakers)]
        if takes.path.str.contains("/mls_", regex=False).any():
            sources.append(takes.path.str.extract(_MLS_FOLDER, expand=False))
        columns = self.workspace.find("columns")
        default = columns.attrs["options"].get("language", "") if columns else ""
        languages = pd.Series(default, takes.index, "str", "language")
        for source in reversed(sources):
            codes = source.astype("str").fillna("").map(language_code)
            languages = languages.mask(codes != "", codes)
        return languages

    def public_takes(self) -> pd.DataFrame:
        """Return the takes as users see them: the public columns, the measures, and the user's columns.

        `language` is included. A user's column that has a public column's name gets the suffix `_`. A measure
        that has the name of a user's column becomes `measured_NAME`.
        """
        public = self.takes[list(_PUBLIC)].assign(language=self.languages)
        own = self.own_columns.rename(columns=lambda name: f"{name}_" if name in public else name)
        return join_own_columns(public.join(self.measures), own)

    @cached_property
    def traits(self) -> pd.DataFrame:
        """For each speaker, the median of each measure over the speaker's used takes."""
        takes = self.takes
        source = self.workspace.find("measures") or self.features
        measured = pd.DataFrame({name: source.read(name) for name in measure_names() if source.has(name)})
        if uncertainty := _current_result(self.workspace, "uncertainty"):
            measured = measured.join(_columns_of(uncertainty, takes["take"]))
        return measured.where(takes.used).groupby(takes.speaker).median()

    @cached_property
    def speaker_table(self) -> xr.Dataset | None:
        """The user's speaker table, in the form in which results store it."""
        return speaker_table(self.workspace)

    @cached_property
    def speakers(self) -> pd.DataFrame:
        """A row for each speaker, indexed by id: the `traits`, then the speaker table's columns."""
        return join_own_columns(self.traits, speaker_frame(self.speaker_table))

    @cached_property
    def speakers_without_speech(self) -> list[str]:
        """The speakers who have no speech, or a tone or noise in most of their takes.

        These are ids with no speech frame at all, or with `not_speech` in more than half of their takes.
        """
        takes = self.takes.groupby("speaker")
        lacks_speech = (takes.not_speech.mean() > 0.5) | (takes.speech_frames.sum() == 0)
        return list(lacks_speech.index[lacks_speech])


def has_speech(takes: pd.DataFrame) -> "pd.Series[bool]":
    """Return which takes hold speech according to `ingest`, whether they are used or not."""
    return (takes.speech_frames > 0) & ~takes.not_speech


def is_uncut(takes: pd.DataFrame) -> "pd.Series[bool]":
    """Return which takes are far longer than a prompt, and so seem to hold many prompts.

    A take with a text is judged by the text's length. A take of no known prompt is judged by the corpus's
    prompts, and only if its speaker has read fewer prompts than is usual, since it may be free speech.
    """
    has_text = takes.text != ""
    readers = takes.groupby("prompt").speaker.transform("nunique")
    is_prompt = has_text | ((takes.prompt != "") & (2 * readers > takes.speaker.nunique()))
    letters = pd.Series(pc.binary_length(pa.array(takes.text)), takes.index).where(has_text)
    is_over_text = takes.speech > 4 * letters * (takes.speech / letters).median() + 5
    is_over_prompts = takes.speech > 3 * takes.speech[is_prompt].quantile(0.9)
    counts = is_prompt.groupby(takes.speaker).sum()
    lacks_prompts = takes.speaker.map(counts) < counts[counts > 0].median()
    return pd.Series(is_over_text | (is_over_prompts & ~is_prompt & lacks_prompts))


def one_take_each(takes: pd.DataFrame) -> pd.DataFrame:
    """Return one take with speech for each speaker and prompt: the first, preferring unflagged takes.

    Takes without a prompt are omitted. Only the flags of `ingest` count, and `used` is ignored.
    """
    takes = takes[(takes.prompt != "") & (takes.speech_frames > 0)]
    takes = takes.iloc[np.argsort((takes.ingest_flag != "").to_numpy(), kind="stable")]
    return takes.drop_duplicates(["speaker", "prompt"]).sort_index()


def measure_names() -> list[str]:
    """Return the names of the measures that `ingest` takes of each take."""
    return [name for name, variable in SCHEMA["measures"].items() if variable.dtype is not object]


def join_own_columns(measured: pd.DataFrame, own: pd.DataFrame) -> pd.DataFrame:
    """Join the user's columns to the measured ones, which become `measured_NAME` where names clash."""
    return measured.rename(columns=lambda name: f"measured_{name}" if name in own else name).join(own)


def _language_columns(table: pd.DataFrame) -> list[str]:
    """Return the names of a table's columns that state a language, in order of preference.

    These are the columns named as in `LANGUAGE_HEADERS`, in upper or lower case.
    """
    return [name for header in LANGUAGE_HEADERS for name in table.columns if name.lower() == header]


def _kinds_with_take_columns(*, verdicts: bool) -> list[str]:
    """Return the kinds of result that add columns to the takes, either with verdicts or without them."""
    return [kind for kind, names in SCHEMA.items() if "take" in names and ("unused" in names) == verdicts]


def _current_result(workspace: Workspace, kind: str) -> Result | None:
    """Return the current result of a kind, or None if it is absent, out of date or damaged."""
    return workspace.state(workspace.latest(kind)).current


def _columns_of(result: Result, ids: pd.Series) -> pd.DataFrame:
    """Return a result's variables for the takes with these ids. A name loses the prefix `take_`.

    The table has the index of `ids`. A take that the result lacks gets NaN, or "" for text. A result without
    `take` gives no columns.
    """
    if not result.has("take"):
        return pd.DataFrame(index=ids.index)
    variables = SCHEMA[result.attrs["kind"]]
    along = (name for name, variable in variables.items() if variable.dims == variables["take"].dims)
    names = [name for name in along if result.has(name) and name != "content_key"]
    found = pd.DataFrame({name.removeprefix("take_"): column(result, name) for name in names})
    found = found.set_index("take").reindex(ids).set_axis(ids.index)
    return found.fillna(dict.fromkeys(found.select_dtypes("str"), ""))
