"""`--pattern` and `--ignore`, as regular expressions."""

import re

from voicestore.errors import InputError

_WILDCARDS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}


class Pattern:
    """Matches the end of a path, with or without its extension."""

    def __init__(self, text: str) -> None:
        self.text, self._expression = text, compile_pattern(text)

    def fields(self, path: str) -> tuple[str, str] | None:
        """The speaker and the prompt."""
        match = self._expression.fullmatch(path.rpartition(".")[0]) or self._expression.fullmatch(path)
        return (match["speaker"], match["prompt"] if "{prompt}" in self.text else "") if match else None


def compile_pattern(pattern: str) -> re.Pattern[str]:
    """Each field takes as little as it can, from the left, and never a slash."""
    fields: set[str] = set()
    pieces = []
    for token in re.split(r"(\{[^}]*\}|\*\*/?|[*?])", pattern):
        if token in ("{speaker}", "{prompt}"):
            name = token[1:-1]
            pieces.append(f"(?P={name})" if name in fields else f"(?P<{name}>[^/]+?)")
            fields.add(name)
        elif token.startswith("{"):
            raise InputError(f"--pattern: {token} is not a field. Use {{speaker}}, {{prompt}} and *.")
        else:
            pieces.append(_WILDCARDS.get(token, re.escape(token)))
    if "speaker" not in fields:
        raise InputError(f"--pattern '{pattern}' has no {{speaker}}. Add it where the speaker's id stands.")
    return re.compile("(?:.*?/)??" + "".join(pieces), re.IGNORECASE)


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
