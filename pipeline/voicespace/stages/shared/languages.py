"""Languages: any spelling of one becomes its BCP 47 code, such as `fr` or `pt-BR`."""

from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from typing import Annotated

import langcodes
from pydantic import AfterValidator


@cache
def language_code(name: str) -> str:
    """Return the code for a spelling such as `fra`, `fr_FR` or `French`, or "" if it names no language."""
    for parse in (langcodes.get, langcodes.find) if name else ():
        with suppress(LookupError, ValueError):
            if (language := parse(name.strip())).is_valid():
                return str(language) if language.language else ""
    return ""


def closest_language(name: str, available: Iterable[str]) -> str | None:
    """Return the available name that best fits `name`, if any. Only the region and script may differ."""
    if not (code := language_code(name)):
        return None
    codes = {each: language_code(each) for each in available if language_code(each)}
    # Two codes for one language, such as `no` and `nb`, are at most 1 apart.
    same = [each for each in codes if langcodes.tag_distance(_base(code), _base(codes[each])) <= 1]
    return min(
        same, key=lambda each: (codes[each] != code, langcodes.tag_distance(code, codes[each])), default=None
    )


def _base(code: str) -> str:
    return code.partition("-")[0]


def _checked(name: str) -> str:
    if name and not language_code(name):
        raise ValueError("no language has this name. Give a code or a name, such as fr, pt-BR or French")
    return language_code(name)


# An option that names a language.
Language = Annotated[str, AfterValidator(_checked)]
