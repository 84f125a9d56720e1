"""Users' text files, read quickly enough to have one for every utterance."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from upath import UPath

from voicestore.errors import InputError
from voicestore.files import locate, read_text

_REQUESTS_AT_ONCE = 16


def text_of(path: str | UPath, encoding: str | None = None) -> str:
    """What `read_text` gives. Most files are UTF-8, and for those no encoding has to be guessed."""
    name = str(path)
    try:
        if "://" not in name:
            with open(name, "rb", buffering=0) as file:
                data = file.read()
            # UTF-16 without a byte-order mark is valid UTF-8 too, with every other byte zero.
            if encoding is None and b"\0" not in data:
                text = data.decode("utf-8-sig")
                return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text
    except PermissionError:
        raise InputError(f"{name}: permission denied. Make it readable.") from None
    except (OSError, UnicodeDecodeError):
        pass
    return read_text(locate(name), encoding)


def texts_of(paths: Sequence[str], encoding: str | None = None) -> list[str]:
    if not paths or "://" not in paths[0]:
        return [text_of(path, encoding) for path in paths]
    with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as requests:
        return list(requests.map(lambda path: text_of(path, encoding), paths))
