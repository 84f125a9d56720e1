"""What every format of manifest is written from, and what the formats share."""

import io
import json
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import pandas as pd
from pandas.util import hash_pandas_object

from voicestore.inputs.audio import Access, file_of

_ROWS_AT_ONCE = 10_000
# Windows takes these for devices, whatever extension follows.
_DEVICE = re.compile(r"(?i)^(con|prn|aux|nul|(com|lpt)[0-9¹²³])(?= *(\.|$))")
_GENDERS = {
    **dict.fromkeys(("m", "male", "man", "male_masculine"), "m"),
    **dict.fromkeys(("f", "female", "woman", "female_feminine"), "f"),
}


@dataclass(frozen=True)
class Manifest:
    """The takes of an export, or of one of its folders. The three tables have the same rows.

    Attributes:
        takes: `speaker`, `name`, `prompt`, `text`, `language` and `flag`; `path`, `channel`, `start`, `end`
            and `duration`, with an `end` of NaN for the file's end; the file's `rate`, `channels`, `samples`
            and `access`; and `id` and `recording`, which are unique in the whole corpus.
        take_columns: The columns that the user's listing had.
        speaker_columns: The attributes of each take's speaker.
        has_channels: Whether any file of the whole export has several channels.
    """

    takes: pd.DataFrame
    take_columns: pd.DataFrame
    speaker_columns: pd.DataFrame
    has_channels: bool = False

    def part(self, takes: pd.DataFrame) -> Self:
        """The manifest of some of the takes."""
        own, speakers = self.take_columns.loc[takes.index], self.speaker_columns.loc[takes.index]
        return replace(self, takes=takes, take_columns=own, speaker_columns=speakers)

    def digest(self) -> str:
        """A hash of all that the tables say."""
        tables = (each for each in (self.takes, self.take_columns, self.speaker_columns) if each.shape[1])
        return " ".join(f"{list(each)} {hash_pandas_object(each, categorize=False).sum()}" for each in tables)

    def beside(
        self, fields: pd.DataFrame, is_reserved: Callable[[str], bool] = lambda name: False
    ) -> pd.DataFrame:
        """A format's own fields, the flag, and the user's columns, with a prefix where a name is taken."""
        table = fields.assign(flag=self.takes.flag)
        for prefix, columns in (("take_", self.take_columns), ("speaker_", self.speaker_columns)):
            for header, values in columns.items():
                name = prefix * is_reserved(str(header)) + str(header)
                while name.casefold() in table.columns.str.casefold():
                    name = prefix + name
                table[name] = values
        return table

    @property
    def files(self) -> pd.Series:
        """Each take's file as the system names it, which may not be UTF-8."""
        names = {path: "#".join(filter(None, file_of(path))) for path in self.takes.path.unique()}
        return pd.Series([names[path] for path in self.takes.path.tolist()], self.takes.index, object)

    @property
    def is_whole(self) -> pd.Series:
        return (self.takes.start == 0) & self.takes.end.isna()

    @property
    def genders(self) -> pd.Series:
        """`m` or `f`, or empty where the speaker's attributes say neither."""
        found = pd.Series(None, self.takes.index, object)
        for _, values in self.speaker_columns.filter(regex="(?i)^(sex|gender)$").items():
            found = found.where(found.notna(), values.astype("str").str.casefold().map(_GENDERS))
        return found.where(found.notna(), "")


class Format(NamedTuple):
    """A format of manifest.

    Attributes:
        files: Gives the bytes of one folder's files, by name.
        names: The names of the files that are its own in a folder, the chief one first.
        reads: The kinds of audio file that its readers can be pointed to. Takes in others are copied out.
        notes: Gives what the user should know of a whole export, and raises if it cannot be written.
        audio: The format of copied audio, unless another is asked for.
    """

    files: Callable[[Manifest], dict[str, bytes]]
    names: tuple[str, ...]
    reads: Collection[Access] = ("wav", "libsndfile", "ffmpeg")
    notes: Callable[[Manifest], Iterable[str]] = lambda manifest: ()
    audio: str = "flac"


def unique(*choices: Sequence[str]) -> list[str]:
    """The first of these lists in which no name repeats, or else the last with its repeats numbered."""
    for names in choices:
        if len(set(names)) == len(names):
            return list(names)
    taken, seen, found = set(names), Counter[str](), []
    for name in names:
        seen[name] += 1
        while seen[name] > 1 and f"{name}_{seen[name]}" in taken:
            seen[name] += 1
        found.append(f"{name}_{seen[name]}" if seen[name] > 1 else name)
        taken.add(found[-1])
    return found


def portable(names: Iterable[str], reserved: Sequence[str] = ()) -> list[str]:
    """Return file names that Windows allows, and that differ from each other and from the `reserved` ones.

    Windows and macOS ignore case, and macOS ignores the Unicode form. Names that would clash are numbered.
    """
    allowed = [*reserved, *(_DEVICE.sub(r"\1_", name) for name in names)]
    keys = [unicodedata.normalize("NFKD", name).upper().casefold() for name in allowed]
    numbered = zip(allowed, keys, unique(keys), strict=True)
    return [name + distinct.removeprefix(key) for name, key, distinct in numbered][len(reserved) :]


def plain(name: str) -> str:
    """A name without spaces, slashes or signs."""
    return re.sub(r"[^\w.-]", "_", name)


def ffmpeg_command(file: str, rate: int, channel: int | None = None) -> str:
    """A shell command that writes a file, or one of its channels, as WAV. It would give Opus at 48 kHz."""
    quoted = "'" + file.replace("'", r"'\''") + "'"
    pan = "" if channel is None else f" -af 'pan=mono|c0=c{channel}'"
    return f"ffmpeg -nostdin -v error -i {quoted}{pan} -ar {rate} -f wav -"


def records(table: pd.DataFrame, *, always: Collection[str] | None = None) -> Iterator[dict[str, object]]:
    """Rows as plain values. If `always` is given, an empty cell of any other column is left out."""
    names = list(map(str, table))
    for first in range(0, len(table), _ROWS_AT_ONCE):
        part = table.iloc[first : first + _ROWS_AT_ONCE]
        columns = [values.astype(object).where(values.notna(), None).tolist() for _, values in part.items()]
        for row in zip(*columns, strict=True):
            cells = zip(names, row, strict=True)
            yield (
                dict(cells)
                if always is None
                else {k: v for k, v in cells if v not in (None, "") or k in always}
            )


def json_lines(rows: Iterable[Mapping[str, object]]) -> bytes:
    encode, lines = json.JSONEncoder(ensure_ascii=False, default=str).encode, io.BytesIO()
    # A byte of a file name that is not UTF-8 stays an escape, which Python's readers turn back into it.
    lines.writelines(f"{encode(row)}\n".encode("utf-8", "backslashreplace") for row in rows)
    data = lines.getvalue()
    # Some readers end a line at these too.
    for sign in "\x85\u2028\u2029":
        data = data.replace(sign.encode(), json.dumps(sign)[1:-1].encode())
    return data
