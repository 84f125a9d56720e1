"""Decide which of the user's columns `export` and `report` deliver, since some can identify a person.

A column is delivered only if its values are evidently safe: categories that several speakers share,
plausible measurements, or texts that belong to the takes. Headers are only a second check.
"""

import logging
import math
import re
from collections.abc import Iterable, Sequence
from typing import Annotated

import pandas as pd
import xarray as xr

from voicespace.data.corpus import Corpus
from voicespace.engine.options import Flag, Names, known
from voicespace.reporting.base import ruled_columns
from voicestore.errors import some

log = logging.getLogger("voicespace")

Columns = Annotated[
    Names | None,
    Flag(
        "Deliver just these of your columns, or `none`. Default: those that cannot identify a person.",
        "NAME...",
    ),
]

# Headers of the attributes and labels that training needs, even where no two speakers share a value.
_WANTED = re.compile(
    r"(speaker |native |first )?(sexe?|sexo|sesso|gender|genre|g[eé]nero|geschlecht|пол|性别|性別|성별"
    r"|[aâ]ge( group| range| band)?|alter|edad|idade|età|leeftijd|возраст|年龄|年齢|나이"
    r"|accents?|akzent|acento|accento|sotaque|акцент|口音|diale[ck]t[eo]?|variant"
    r"|lang(uage)?|locale|l1|[eé]motion|style|corpus|split|subset)( name| id| label)?"
)
# Words in a header that mark a personal detail, even where several speakers share a value.
_PERSONAL = re.compile(
    r"\b((first|last|sur|full|user|nick|vor|nach)?name|(pr[eé])?nom|nombre|apellidos?|(cog)?nome|naam"
    r"|имя|фамилия|contact|annotator|operator|notes?|comments?|dob|born|zip|plz|lat|lon|lng)\b"
    r"|birth|geburt|naissance|nacimiento|nasci|рожд|出生|生年|姓|名前|氏名|이름"
    r"|add?ress|street|post(al| ?code)|latitude|longitude"
)
# Words in a header that mark numbers as codes and not as measurements.
_CODE = re.compile(r"\b(id|no|nr|code|account|номер)\b|num(ber|mer|[eé]ro)$")
# An e-mail or web address, a path, a date, or the digits of a telephone, account or id number.
_CONTACT = (
    r"\S@\S|^@|://|www\.|^(?:/[^/]+/.*[^/]$|~/|[A-Za-z]:[/\\]|\\\\)"
    r"|\d+[./-]\d+[./-]\d|\d{5}|\d(?:[ ()./-]{0,2}\d){5}"
)
_ANSWERS = r"(?i)[a-z]|(?:fe)?male|(?:wo)?man|other|unknown|yes|no|true|false"
# A category has at least this many speakers on average. One that looks like a name or address needs more.
_SHARED_BY = 2
_NAME_SHARED_BY = 4
# A sentence has at least this many words, or this many characters in a script without spaces.
_SENTENCE_WORDS = 4
_SENTENCE_CHARACTERS = 6
# The texts of this many takes are compared with a column that may be a second transcript.
_COMPARED = 500


def withheld_columns(
    corpus: Corpus | None,
    tables: Iterable[xr.Dataset | None],
    results: Iterable[xr.Dataset],
    named: Sequence[str] | None,
) -> list[str]:
    """Return the headers of the user's columns that are not to be delivered, and warn of them.

    The whole corpus is judged, so that every export and the report agree.

    If `named` is None, the columns that fail `is_safe` are withheld. Otherwise all columns that are not named
    are withheld, without a warning, and an unknown name raises `InputError`.

    Args:
        corpus: Has the columns of the takes.
        tables: Datasets that have columns of the speakers.
        results: Splits and selections. The columns that they matched or balanced are delivered.
        named: The value of `--columns`, which overrides every rule.
    """
    columns: list[tuple[str, pd.Series, pd.Series, pd.Series | None]] = [
        (header, values := table[name].to_series(), values.index.to_series(), None)
        for table in tables
        if table is not None
        for name, header in speaker_headers(table).items()
    ]
    if corpus:
        takes = corpus.takes
        columns += [(str(name), each, takes.speaker, takes.text) for name, each in corpus.own_columns.items()]
    headers = list(dict.fromkeys(header for header, *_ in columns))
    if named is not None:
        wanted = known("--columns", [name for name in named if name != "none" or name in headers], headers)
        return [header for header in headers if header not in wanted]

    used = {header_words(name) for result in results for name in ruled_columns(result)}
    unsafe = {column[0] for column in columns if header_words(column[0]) not in used and not is_safe(*column)}
    withheld = [header for header in headers if header in unsafe]
    if withheld:
        log.warning(
            "Columns left out, as they may identify a person: %s. To deliver other columns, name all that "
            "you want with --columns.",
            some(withheld, len(withheld)),
        )
    return withheld


def speaker_headers(table: xr.Dataset) -> dict[str, str]:
    """Return the user's header for each speaker column of a dataset, by the column's stored name."""
    return {name: table[name].attrs.get("long_name", name) for name in table.attrs.get("speaker_columns", ())}


def header_words(header: str) -> str:
    """Return a header's words in lower case, so that its stored name and its other spellings match it."""
    return " ".join(re.findall(r"[^\W_]+", header.casefold()))


def is_safe(header: str, values: pd.Series, speakers: pd.Series, texts: pd.Series | None = None) -> bool:
    """Return whether a column's header and values show that it cannot identify a person.

    Empty and boolean columns are safe. Otherwise a header that marks a personal detail is unsafe, and numbers
    must look like measurements. Text is safe if it resembles the takes' `texts`. Failing that, it must hold
    no contact details, and be a usual attribute such as sex, short answers, sentences that vary by take, or
    categories that several speakers share.

    Args:
        values: A value for each speaker, or for each take.
        speakers: The speaker of each value.
        texts: For a column of the takes, each take's text.
    """
    given = pd.DataFrame({"value": values, "speaker": speakers})[values.notna() & (values != "")]
    if given.empty or pd.api.types.is_bool_dtype(values):
        return True
    pairs = given.drop_duplicates()
    # A person's details are the same in all their takes, but for an occasional slip.
    per_speaker = pairs.speaker.value_counts()[given.speaker.value_counts() > 1]
    varies = bool((per_speaker > 1).mean() > 0.5)
    title = header_words(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", header))
    is_wanted = bool(_WANTED.fullmatch(title))
    if _PERSONAL.search(title) and not is_wanted:
        return False
    if pd.api.types.is_numeric_dtype(values) and (varies or not _CODE.search(title)):
        return _is_measurement(pairs.value.astype(float), varies=varies, is_wanted=is_wanted)

    words = pairs.value.astype("str")
    if texts is not None and _resembles(given.value[:_COMPARED].astype("str"), texts):
        return True
    if words.str.contains(_CONTACT).any():
        return False
    if is_wanted or words.str.fullmatch(_ANSWERS).all():
        return True
    if varies and len(given) > len(values) / 2 and _are_sentences(words):
        return True
    # With one speaker, only the takes can share a label.
    return _is_shared(given.value.astype("str") if varies and speakers.nunique() == 1 else words)


def _is_measurement(numbers: pd.Series, *, varies: bool, is_wanted: bool) -> bool:
    """Return whether numbers are unlike dates, serial, postal and telephone numbers, and map coordinates.

    `varies` says that the values differ between a speaker's takes. Then any numbers with a median size under
    a million pass. `is_wanted` says that the header names a usual attribute, such as age. Then any numbers
    under 1000 pass.
    """
    size = numbers.abs()
    if varies:
        return bool(size.median() < 1e6)
    if size.max() >= 1000:
        is_amount = ((size % 50 == 0).all() or (size % 1 != 0).mean() > 0.5) and size.max() < 1e6
        return bool(is_amount or (size.max() < 1e4 and _is_shared(numbers.astype("str"))))
    if is_wanted:
        return True
    if (numbers % 1 == 0).all():
        is_serial = numbers.is_unique and numbers.max() - numbers.min() + 1 == len(numbers) > 2
        return not is_serial
    decimals = numbers.astype("str").str.replace(r".*\.", "", regex=True).str.len()
    return not (4 <= decimals.median() <= 8 and 1 < size.median() <= 180)


def _is_shared(words: pd.Series) -> bool:
    """Return whether values are few and shared, as categories are and even common first names are not.

    Each value must occur `_SHARED_BY` times on average, or `_NAME_SHARED_BY` times if most look like names or
    addresses. The answer is no if all values look like names, or if many occur only once.
    """
    counts = words.value_counts()
    if len(counts) > min(len(words) / _SHARED_BY, 3 * math.sqrt(len(words))):
        return False
    names = [word for word in counts.index if _is_like_a_name(word)]
    like_names = names + [word for word in counts.index if word.count(" ") > 1 and re.search(r"\d", word)]
    if len(names) == len(counts):
        return False
    if 2 * len(like_names) > len(counts) > len(words) / _NAME_SHARED_BY:
        return False
    # The commonest value does not count, since it may be a placeholder such as "not given".
    alone = counts.index[counts == 1]
    return len(alone) <= counts.iloc[1:].sum() / 4 or (len(alone) == 1 and alone[0] not in like_names)


def _is_like_a_name(value: str) -> bool:
    """Return whether a value has no digits, and starts and ends with a word that has a capital letter.

    It must have at least two words, and the last must be longer than one letter.
    """
    first, *others = value.split() or [""]
    is_capitalised = bool(others) and first[:1].isupper() and others[-1][:1].isupper() and len(others[-1]) > 1
    return is_capitalised and not re.search(r"\d", value)


def _resembles(words: pd.Series, texts: pd.Series) -> bool:
    """Return whether most values resemble their take's text, by shared letter triples, as transcripts do."""

    def triples(text: str) -> set[str]:
        letters = header_words(text).replace(" ", "")
        return {letters[k : k + 3] for k in range(max(1, len(letters) - 2))} - {""}

    pairs = zip(map(triples, words), map(triples, texts[words.index]), strict=True)
    return sum(2 * len(own & text) > max(len(own), len(text)) for own, text in pairs) > len(words) / 2


def _are_sentences(words: pd.Series) -> bool:
    """Return whether most values are sentences, such as translations, and neither names nor addresses.

    A sentence has at least `_SENTENCE_WORDS` words, or `_SENTENCE_CHARACTERS` characters of a script without
    spaces. It has no number, and is not in title case.
    """
    is_long = (words.str.count(r"\s+") + 1 >= _SENTENCE_WORDS) | (
        words.str.count("[\u0e00-\u0eff\u3040-\u9fff]") >= _SENTENCE_CHARACTERS
    )
    has_number = words.str.contains(r"(?:^|\s)\d|\d\d")
    return bool((is_long & ~has_number & ~words.str.istitle()).mean() > 0.5)
