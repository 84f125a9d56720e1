"""Phones from text, by eSpeak NG in child processes, and whether the text is in the language at all."""

import importlib.util
import json
import re
import subprocess
import sys
from collections import Counter
from collections.abc import Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

from voicespace.engine import cluster
from voicespace.engine.batching import batches
from voicespace.engine.checks import known
from voicespace.selection.scripts import tuning
from voicespace.stages.shared.languages import closest_language
from voicestore.errors import InputError, require

_SAMPLE = 200
# eSpeak NG marks a change of language as `(en)`.
_SWITCH = re.compile(r"\([\w-]+\)")
# Stress, and the dash after a French vowel that cannot bear it.
_STRESS = str.maketrans("", "", "ˈˌ-")
# py3langid's codes, where they are not eSpeak NG's.
_CODES = {"cmn": "zh", "nb": "no", "gn": "gug"}


def transcribe(texts: Sequence[str], language: str, *, judged: bool) -> list[tuple[str, bool]]:
    """Each text's phones, and whether any of it is in another language.

    Unless `judged`, only eSpeak NG's own switches of language count, which is quicker.

    Raises:
        InputError: The language is unknown, or most of the texts are in another.
    """
    voices = _espeak()
    if language not in voices:
        (language,) = known("--language", [closest_language(language, voices) or language], sorted(voices))
    code = _CODES.get(base := language.partition("-")[0], base)
    sample = texts[:: 1 + len(texts) // _SAMPLE]
    if 2 * sum(foreign for _, foreign in _transcribed(sample, voices[language], code)) > len(sample):
        ((likeliest, _),) = Counter(_langid().classify(text)[0] for text in sample).most_common(1)
        if likeliest == code:
            raise InputError(
                f"eSpeak NG cannot read most of these sentences in {language}. Give their phones."
            )
        raise InputError(
            f"Most of the sentences are not in {language}: they look like '{likeliest}'. "
            "Give their --language, and their --encoding if it is not UTF-8."
        )
    calls = [
        partial(_transcribed, batch, voices[language], code if judged else "")
        for batch in batches(list(texts), 10_000)
    ]
    return list(chain.from_iterable(cluster.run("transcribing", calls)))


def _transcribed(texts: Sequence[str], voice: str, code: str) -> list[tuple[str, bool]]:
    found = []
    for text, spoken in zip(texts, _espeak(voice, texts=texts), strict=True):
        phones, switches = _SWITCH.subn(" ", spoken)
        found.append((" ".join(phones.translate(_STRESS).split()), bool(switches or _is_foreign(text, code))))
    return found


def _is_foreign(text: str, code: str) -> bool:
    """eSpeak NG reads French by the rules of English without a sign, so a classifier is asked as well."""
    if not code or (best := _langid().classify(text))[0] == code:
        return False
    return bool(best[1] - dict(_langid().rank(text)).get(code, best[1]) > tuning.FOREIGN)


def _langid() -> Any:
    return sys.modules.get("py3langid") or require("py3langid", extra="script")


def _espeak(*arguments: str, texts: Sequence[str] = ()) -> Any:
    if not importlib.util.find_spec("espeakng_loader"):
        require("espeakng_loader", extra="script")
    program = [sys.executable, "-P", str(Path(__file__).with_name("espeak.py")), *arguments]
    done = subprocess.run(program, input=json.dumps(texts).encode(), capture_output=True)
    if done.returncode:
        said = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise InputError(f"eSpeak NG failed with status {done.returncode}. {said}")
    return json.loads(done.stdout.splitlines()[-1])
