"""`--pattern` and `--ignore`, as regular expressions."""

import re
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from voicestore.errors import InputError
from voicestore.inputs.columns import batches, text_column

_WILDCARDS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}


class Pattern:
    """Matches the end of a path, with or without its extension."""

    def __init__(self, text: str) -> None:
        self.text, self._expression = text, compile_pattern(text)

    @property
    def names(self) -> list[str]:
        return list(self._expression.groupindex)

    def fields(self, path: str) -> dict[str, str] | None:
        match = self._expression.fullmatch(path.rpartition(".")[0]) or self._expression.fullmatch(path)
        return match.groupdict() if match else None

    def columns(self, paths: Iterable[str]) -> dict[str, pd.Series]:
        """Each field of each path; "" where the path does not match."""
        names = self.names
        found: dict[str, list[pd.Series]] = {name: [text_column([])] for name in names}
        for batch in batches(map(self.fields, paths)):
            for name in names:
                found[name].append(text_column(fields[name] if fields else "" for fields in batch))
        return {name: pd.concat(parts, ignore_index=True) for name, parts in found.items()}


def compile_pattern(pattern: str) -> re.Pattern[str]:
    """Each field takes as little as it can, from the left, and never a slash."""
    fields: set[str] = set()
    pieces = []
    for token in re.split(r"(\{[^}]*\}|\*\*/?|[*?])", pattern):
        if not token.startswith("{"):
            pieces.append(_WILDCARDS.get(token, re.escape(token)))
        elif (name := token[1:-1]).isidentifier():
            pieces.append(f"(?P={name})" if name in fields else f"(?P<{name}>[^/]+?)")
            fields.add(name)
        else:
            raise InputError(f"--pattern: {token} is not a field. Name it in one word, as in {{speaker}}.")
    if not fields:
        raise InputError(f"--pattern '{pattern}' has no {{speaker}}. Add it where the speaker's id stands.")
    return re.compile("(?:.*?/)??" + "".join(pieces), re.IGNORECASE)


def other_patterns(paths: Sequence[str], speakers: Sequence[str] | None = None) -> dict[str, list[str]]:
    """Patterns that fit all the paths, each with the speaker that it gives every path.

    No two group the paths alike, and none as `speakers` does, which by default are the paths' folders. First
    come those that only divide the present speakers, the fewest ids first.
    """
    present = pd.factorize(np.array(speakers or [p.rpartition("/")[0] for p in paths], object))[0]
    texts = ["{speaker}/" + "*/" * k + "{prompt}" for k in range(min(path.count("/") for path in paths))]
    for mark in "_- ":
        parts = min(path.rpartition("/")[2].count(mark) for path in paths)
        texts += [f"*{mark}" * k + "{speaker}" + f"{mark}*" * (parts - k) for k in range(parts + 1) if parts]
    seen, found = {present.tobytes()}, []
    for text in [*texts, "{speaker}"]:
        ids = Pattern(text).columns(paths)["speaker"]
        codes, distinct = ids.factorize()
        if len(distinct) > 1 and ids.ne("").all() and codes.tobytes() not in seen:
            seen.add(codes.tobytes())
            mixes = len(np.unique(codes * len(paths) + present)) > len(distinct)
            found.append((mixes, len(distinct), text, ids.tolist()))
    return {text: ids for *_, text, ids in sorted(found)}


def compile_glob(glob: str) -> re.Pattern[str]:
    """Matches a file, or a folder above it, at any depth; with a leading `/` or `./`, only at the top."""
    anchor = re.match(r"\.?/", glob)
    pieces = ["/?" if anchor else "(?:.*/)?"]
    for token in re.split(r"(\[[^]/]+\]|\*\*/?|[*?])", glob[anchor.end() if anchor else 0 :].rstrip("/")):
        if re.fullmatch(r"\[!?(\w-\w|\w)+\]", token):
            pieces.append(token.replace("!", "^/"))
        else:
            pieces.append(_WILDCARDS.get(token, re.escape(token)))
    try:
        return re.compile("".join(pieces) + "(?:/.*)?", re.IGNORECASE | re.DOTALL)
    except re.error as error:
        raise InputError(f"--ignore '{glob}': {error.msg}. Use *, ?, ** and ranges such as [a-z].") from error
