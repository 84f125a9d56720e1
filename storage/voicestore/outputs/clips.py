"""The folder of clips beside a report."""

import hashlib

from upath import UPath

from voicestore.files import fetch, is_local, walk, write_atomically


def clip_name(clip: bytes) -> str:
    """Return a clip's file name. It is a hash, which tells the clip from a user's files."""
    return f"{hashlib.sha256(clip).hexdigest()[:16]}.mp3"


def own_clips(folder: UPath) -> set[str]:
    """Return the names of the unedited clips in a folder."""
    return {
        name for name in walk(folder) if name.endswith(".mp3") and name == clip_name(fetch(folder / name))
    }


def write_clips(folder: UPath, clips: list[bytes]) -> None:
    """Write a report's clips, and delete those of earlier reports."""
    wanted, present = {clip_name(clip): clip for clip in clips}, own_clips(folder)
    for name in wanted.keys() - present:
        write_atomically(folder / name, wanted[name])
    for name in present - wanted.keys():
        (folder / name).unlink()
    if is_local(folder) and folder.is_dir() and not folder.is_symlink() and not any(folder.iterdir()):
        folder.rmdir()
