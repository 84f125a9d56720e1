"""A program that asks eSpeak NG for phones or speech. It is run by its path, and never imported.

eSpeak NG is under the GPL and keeps global state, so it stays in a process of its own. With no argument,
this prints its languages, each with the name of its voice. With a voice, it reads a list of sentences and
prints each one's phones in the IPA, with spaces between them. With `speak` after the voice, it prints each
one's 16-bit samples at 22,050 Hz instead, in Base64. All of these are JSON, with a line for each sentence.
"""

import base64
import ctypes
import json
import os
import re
import sys

import espeakng_loader

# From eSpeak NG's speak_lib.h.
_SYNCHRONOUS = 2
_DO_NOT_EXIT = 0x8000
_UTF8 = 1
_MNEMONICS = ord(" ") << 8
_IPA = _MNEMONICS | 2

# eSpeak NG's IPA drops some contrasts that its mnemonics keep: all but the first digit of a Mandarin tone,
# and the dash of Korean's tense affricate. Each match of the first pattern becomes the second's match.
_LOST_IN_IPA = {"cmn": (r"[\dɜ]", r"\d+"), "ko": ("(?<=tɕ)", "(?<=tS;)-?")}


class _Voice(ctypes.Structure):
    """The first fields of eSpeak NG's `espeak_VOICE` structure."""

    _fields_ = [(name, ctypes.c_char_p) for name in ("name", "languages", "identifier")]


def _languages(library: ctypes.CDLL) -> dict[str, str]:
    """Return a map from each language code to the file of its eSpeak NG voice.

    A voice is listed under its first language and under its file's name, such as `fr-fr` and `fr`.
    """
    library.espeak_ListVoices.restype = ctypes.POINTER(ctypes.POINTER(_Voice))
    found: dict[str, str] = {}
    for voice in library.espeak_ListVoices(None):
        if not voice:
            break
        file = voice.contents.identifier.decode()
        # The first byte is the language's priority.
        found.setdefault(voice.contents.languages[1:].decode().lower(), file)
        found[os.path.basename(file).lower()] = file
    return found


def _phones(library: ctypes.CDLL, sentence: str, language: str) -> str:
    """Return a sentence's IPA phones, separated by spaces, with the contrasts in `_LOST_IN_IPA` restored."""
    phones = _convert(library, sentence, _IPA)
    if language not in _LOST_IN_IPA:
        return phones
    _convert(library, " ", _IPA)
    in_ipa, in_mnemonics = _LOST_IN_IPA[language]
    marks = iter(re.findall(in_mnemonics, _convert(library, sentence, _MNEMONICS)))
    return re.sub(in_ipa, lambda match: next(marks, match[0]), phones)


def _convert(library: ctypes.CDLL, sentence: str, notation: int) -> str:
    """Return a sentence's phones in a notation. Each call converts one clause, and advances the pointer."""
    rest = ctypes.c_char_p(sentence.encode())
    clauses = []
    while rest:
        clauses.append(library.espeak_TextToPhonemes(ctypes.byref(rest), _UTF8, notation) or b"")
    return b" ".join(clauses).decode(errors="replace")


def _speak(library: ctypes.CDLL, sentence: str) -> str:
    """Return a sentence's synthetic speech, as 16-bit samples in Base64."""
    blocks = []

    def receive(samples: int, count: int, events: int) -> int:
        blocks.append(ctypes.string_at(samples, 2 * count))
        return 0

    callback = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p)(receive)
    library.espeak_SetSynthCallback(callback)
    text = sentence.encode()
    library.espeak_Synth(text, ctypes.c_size_t(len(text) + 1), 0, 0, 0, _UTF8, None, None)
    return base64.b64encode(b"".join(blocks)).decode()


def main() -> None:
    """Print as JSON the languages, or, given a voice, the phones of the sentences on standard input.

    The voice is the first command-line argument. The program exits with an error if it cannot be loaded.
    """
    library = ctypes.CDLL(espeakng_loader.get_library_path())
    library.espeak_TextToPhonemes.restype = ctypes.c_char_p
    # eSpeak NG has room for only a short path.
    os.chdir(espeakng_loader.get_data_path())
    library.espeak_Initialize(_SYNCHRONOUS, 0, b".", _DO_NOT_EXIT)
    if len(sys.argv) == 1:
        json.dump(_languages(library), sys.stdout)
        return
    if library.espeak_SetVoiceByName(sys.argv[1].encode()):
        sys.exit(f"cannot load the voice {sys.argv[1]}")
    language = os.path.basename(sys.argv[1]).partition("-")[0]
    for sentence in json.load(sys.stdin):
        spoken = (
            _speak(library, sentence) if sys.argv[2:] == ["speak"] else _phones(library, sentence, language)
        )
        # After a sentence that ends in two dots, the second would be read out at the start of the next.
        _convert(library, " ", _IPA)
        # Each line is flushed, so that the caller knows on which sentence eSpeak NG crashed.
        print(json.dumps(spoken), flush=True)


if __name__ == "__main__":
    main()
