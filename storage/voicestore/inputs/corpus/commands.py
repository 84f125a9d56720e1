"""Shell commands that a listing gives in place of a file. None is ever run."""

import re
import shlex

_DECODERS = (
    r"flac(?: (?:-[cds]+|--decode|--stdout|--silent|--totally-silent))* \0(?: -[cds]+)*",
    r"sph2pipe(?: (?:-f (?:wav|rif)|-p|-c (?P<channel>[12])))* \0",
    r"sox \0 -t wav -",
    r"cat \0",
)


def decoded_file(command: str) -> tuple[str, int | None] | None:
    """The file and channel of a command that does nothing but decode one; None for any other."""
    command = command.strip().removesuffix("|")
    if re.search(r"[|;&<>`$\0]", command):
        return None
    try:
        program, *arguments = shlex.split(command)
    except ValueError:
        return None
    files = [word for word in arguments if not word.startswith("-") and word not in ("wav", "rif", "1", "2")]
    if len(files) != 1:
        return None
    shape = " ".join([program.rpartition("/")[2], *("\0" if word in files else word for word in arguments)])
    for decoder in _DECODERS:
        if match := re.fullmatch(decoder, shape):
            channel = match.groupdict().get("channel")
            return files[0], int(channel) - 1 if channel else None
    return None
