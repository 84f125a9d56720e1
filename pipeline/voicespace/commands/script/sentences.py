"""Read the candidate sentences, and find their phones."""

import importlib.util
import json
import logging
import re
import signal
import subprocess
import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xxhash

from voicespace.acoustics.arrays import Floats, Integers, Mask
from voicespace.data.corpus import closest_language
from voicespace.engine import cluster
from voicespace.engine.building import batches
from voicespace.engine.options import known
from voicespace.selection import readability, scripts
from voicestore.errors import InputError, require, some, tally
from voicestore.inputs.sentences import UsedPrompt

log = logging.getLogger("voicespace")

_SAMPLE = 200
_CRASHES = (signal.SIGSEGV, signal.SIGABRT, signal.SIGFPE, signal.SIGILL)
# eSpeak NG marks a change of language as `(en)`.
_SWITCH = re.compile(r"\([\w-]+\)")
_STRESS = str.maketrans("", "", "ˈˌ")
# In French a dash marks a vowel that cannot bear stress. In Korean or Vietnamese it marks another phoneme.
_FRENCH_STRESS = str.maketrans("", "", "ˈˌ-")
# The languages whose phones are wrong, with what eSpeak NG does to them.
_UNTRUSTED = {
    **dict.fromkeys(("th", "my", "ht"), "has only placeholder rules"),
    **dict.fromkeys(("fo", "kaa", "xex"), "has no dictionary"),
    **dict.fromkeys(("shn", "chr"), "loses tones"),
    "he": "loses most vowels",
    "kok": "reads vowel signs by their names",
}
# The languages that do not write short vowels, which eSpeak NG then guesses.
_GUESSED = ("fa", "ur", "sd")
_ARABIC_VOWEL = re.compile("[\u064b-\u0652]")
_GIVE_PHONES = "Give a table with the columns `text` and `phones`."
# A sentence in double quotation marks or brackets, or in single marks that cannot be apostrophes.
_MARKS = '"“”„«»「」『』'
_ENCLOSED = re.compile(
    rf"[{_MARKS}] ?([^{_MARKS}]+?) ?[{_MARKS}]([.!?。]?)|['‘]((?:[^'‘’]|\b['’]\b)+[.!?])['’]"  # noqa: RUF001
)
# py3langid's codes, where they are not eSpeak NG's.
_CODES = {"cmn": "zh", "nb": "no", "gn": "gug"}

FOREIGN = "another language"


@dataclass(frozen=True)
class Pool:
    """The distinct candidate sentences in sorted order, followed by those only in the earlier script."""

    text: list[str]
    phones: list[str]
    length: Integers
    # Each sentence's penalty for rare words, in phones, and its total cost with that penalty.
    charge: Integers
    cost: Floats
    # Why it may not be chosen; "" if it may.
    fault: pd.Series
    # Whether it counts as a sample of the language.
    counted: Mask
    # The rows of the earlier script's sentences that stay, by prompt id, in its order.
    kept: pd.Series
    # The prompts that were struck, in this run or before, by id.
    struck: dict[str, UsedPrompt]


def gather(
    given: pd.DataFrame,
    earlier: pd.DataFrame,
    history: Mapping[str, UsedPrompt],
    exclude: list[str],
    language: str,
    raw: bool,
) -> Pool:
    """Build the pool from the candidates and the earlier script, with each one's phones, cost and fault.

    A prompt that is in the earlier script's `history` and has no row there is struck.

    Of several candidates with one text, the cheapest stays. Missing phones are transcribed in `language`.
    `exclude` has prompt ids, sentences or phrases to strike. With `raw`, no sentence is rejected or penalised
    for being hard to read or foreign. `InputError` is raised if no sentence can be used, or if the candidates
    come with phones and an earlier sentence has none.
    """
    # A kept prompt may have been recorded with its quotation marks, so its text stays as it is.
    kept_texts = dict(zip(map(_unquote, earlier.text), earlier.text, strict=True))
    given = given.assign(text=[kept_texts.get(text, text) for text in map(_unquote, given.text)])
    # Of two rows with one text, the cheaper stays.
    own = given.sort_values([name for name in ("text", "cost", "phones") if name in given])
    rows = pd.concat([own, earlier[["text"]]]).drop_duplicates("text", ignore_index=True)
    in_pool = rows.text.isin(own.text).to_numpy()
    kept = pd.Index(rows.text).get_indexer(earlier.text)
    phones = rows.reindex(columns=["phones"]).phones.to_numpy(object, copy=True)
    if "phones" in earlier:
        phones[kept] = np.where(earlier.phones != "", earlier.phones, phones[kept])
    foreign = np.zeros(len(rows), bool)
    unknown = pd.isna(phones)
    if "phones" in own and unknown.any():
        raise InputError(f"--keep: '{rows.text[unknown].iloc[0]}' is not in the pool. Give its phones too.")
    if unknown.any():
        phones[unknown], foreign[unknown] = zip(
            *transcribe(rows.text[unknown].tolist(), language, judged=not raw), strict=True
        )

    texts = rows.text.tolist()
    length = np.array([len(each.split()) for each in phones])
    prompts = dict(zip(earlier.prompt, kept, strict=True))
    struck, was_struck = _find_struck(history, prompts, texts)
    exclude = [kept_texts.get(line, line) for line in map(_unquote, exclude) if line not in struck]
    words = readability.words_of(texts) if exclude or not raw else []
    faults = {"excluded": was_struck | _find_excluded(texts, words, exclude, prompts)}
    leaving = earlier[faults["excluded"][kept]]
    entries = map(UsedPrompt, fingerprints(leaving.text.tolist()), leaving.text)
    struck |= dict(zip(leaving.prompt, entries, strict=True))
    faults["no phones"] = length == 0
    if not raw:
        faults |= {FOREIGN: foreign} | readability.faults(texts, words, length)
    fault = pd.Series(np.select(list(faults.values()), np.array(list(faults), object), ""))
    staying = pd.Series(kept, earlier.prompt)[~faults["excluded"][kept]]
    fault[staying] = ""
    if (fault != "").all():
        raise InputError(
            f"None of the sentences is fit to read: {tally(fault)}."
            + ("" if raw else " With --raw, they are taken as they are.")
        )

    charge = np.zeros(len(rows), int) if raw else readability.charges(words)
    # Penalties are in phones, so they are converted to the unit of the user's costs.
    cost_per_phone = own.cost.sum() / len(own) / length[in_pool].mean() if "cost" in own else 1.0
    cost = (
        rows.reindex(columns=["cost"]).cost.fillna(pd.Series(cost_per_phone * length)).to_numpy()
        + cost_per_phone * charge
    )
    return Pool(
        texts, phones.tolist(), length, charge, cost, fault, in_pool & (raw | ~foreign), staying, struck
    )


def _unquote(text: str) -> str:
    """Return a text without the quotation marks that enclose all of it."""
    enclosed = _ENCLOSED.fullmatch(text)
    return "".join(enclosed.groups("")) if enclosed else text


def fingerprints(texts: Sequence[str]) -> list[str]:
    """Return a short hash of each text's words, which ignores case and punctuation."""
    return [
        xxhash.xxh3_64_hexdigest(" ".join(own).casefold().encode())[:10]
        for own in readability.words_of(texts)
    ]


def _find_struck(
    history: Mapping[str, UsedPrompt], prompts: Mapping[str, int], texts: list[str]
) -> tuple[dict[str, UsedPrompt], Mask]:
    """Return the prompts of the history that have no row, and which texts have the words of such a prompt.

    `prompts` has the index among the texts of each prompt that has a row.

    Texts that have a row are never marked. A struck prompt with no recorded text gets it back from `texts` if
    possible, with a warning that its row was deleted.
    """
    struck = {prompt: used for prompt, used in history.items() if prompt not in prompts}
    if not struck:
        return {}, np.zeros(len(texts), bool)
    hashes = fingerprints(texts)
    text_of = dict(zip(hashes, texts, strict=True))
    found = {name: text_of.get(used.fingerprint, "") for name, used in struck.items() if not used.text}
    if deleted := [name for name, text in found.items() if text]:
        log.warning("--keep: the rows of %s were deleted, so these prompts are struck.", some(deleted))
    struck |= {name: struck[name]._replace(text=found[name]) for name in deleted}
    is_struck = pd.Index(hashes).isin([used.fingerprint for used in struck.values()])
    # A sentence that the user has put back in the table stays.
    is_struck[list(prompts.values())] = False
    return struck, is_struck


def prompt_ids(earlier: list[str], count: int) -> list[str]:
    """Return `count` new prompt ids that continue the numbering of the `earlier` ids.

    They follow the id that ends in the highest number, with its prefix and width. If no id ends in a number,
    they start at `p001`, with more digits if `count` needs them.
    """
    numbered = [match for name in earlier if (match := re.fullmatch(r"(.*?)(\d+)", name))]
    last = max(numbered, key=lambda match: int(match[2]), default=None)
    stem, digits = last.groups() if last else ("p", "0" * max(3, len(str(count))))
    return [f"{stem}{int(digits) + k + 1:0{len(digits)}}" for k in range(count)]


def _find_excluded(
    texts: list[str], words: list[list[str]], struck: list[str], prompts: dict[str, int]
) -> Mask:
    """Return a mask of the texts that the lines of --exclude remove, and warn of lines that match none.

    A line may be an earlier prompt's id, or a whole sentence. Any other line removes every sentence that
    contains it.

    `struck` has the lines, `words` each text's words, and `prompts` each earlier prompt's index among the
    texts. A line that is a single bare word removes every sentence with that word, even if it is a sentence
    too.
    """
    excluded = np.zeros(len(texts), bool)
    unmatched = []
    rows = {text: row for row, text in enumerate(texts)} if struck else {}
    phrases = readability.words_of(struck)
    for line, phrase, found in zip(struck, phrases, readability.find_phrases(words, phrases), strict=True):
        if line in prompts:
            found = [prompts[line]]
        elif line in rows and (len(phrase) != 1 or line != phrase[0]):
            found = [rows[line], *(row for row in found if len(words[row]) == len(phrase))]
        excluded[found] = True
        unmatched += [] if found else [line]
    if unmatched:
        log.warning("--exclude: no sentence has %s.", some(f"'{line}'" for line in unmatched))
    return excluded


def transcribe(texts: Sequence[str], language: str, *, judged: bool) -> list[tuple[str, bool]]:
    """Return each text's IPA phones from eSpeak NG, and whether any of it is in another language.

    With `judged`, a language classifier checks each text too. Otherwise only eSpeak NG's own language
    switches count, which is quicker.

    Phones are separated by spaces, and have no stress marks. `language` is a code or a name, and is matched
    to the closest voice. A sample is always checked by the classifier first. A text on which eSpeak NG
    crashes gets no phones, and is named in a warning.

    Raises:
        InputError: The language is unknown or untrusted, or most of the texts are in another.
    """
    language, voice = find_voice(language)
    code = _CODES.get(base := language.partition("-")[0], base)
    sample = texts[:: 1 + len(texts) // _SAMPLE]
    _check_language(language, sample)
    if 2 * sum(foreign for _, foreign in _transcribe_batch(sample, voice, code)) > len(sample):
        ((likeliest, _),) = Counter(_langid().classify(text)[0] for text in sample).most_common(1)
        if likeliest == code:
            raise InputError(f"eSpeak NG cannot read most of these sentences in {language}. {_GIVE_PHONES}")
        raise InputError(
            f"Most of the sentences are not in {language}: they look like '{likeliest}'. "
            "Give their --language, and their --encoding if it is not UTF-8."
        )
    calls = [
        partial(_transcribe_batch, batch, voice, code if judged else "")
        for batch in batches(list(texts), 10_000)
    ]
    found = list(chain.from_iterable(cluster.run("transcribing", calls)))
    unread = (text for text, (phones, _) in zip(texts, found, strict=True) if not phones)
    if named := [f"'{text}'" for text in unread if any(map(str.isalpha, text))]:
        log.warning("Skipped, since eSpeak NG crashes on them or gives no phones: %s.", some(named))
    return found


def find_voice(language: str) -> tuple[str, str]:
    """Return eSpeak NG's closest language and its voice, or raise `InputError` if it has none."""
    voices = run_espeak()
    if language not in voices:
        (language,) = known("--language", [closest_language(language, voices) or language], sorted(voices))
    return language, voices[language]


def _check_language(language: str, sample: Sequence[str]) -> None:
    """Raise `InputError` if eSpeak NG's phones are wrong for such texts, and warn if it guesses some."""
    fault = _UNTRUSTED.get(language.partition("-")[0])
    text = "".join(sample)
    # Fully vocalised Arabic has a mark for about every third character.
    if language == "ar" and len(_ARABIC_VOWEL.findall(text)) < len(text) / 5:
        fault = "loses the vowels that are not written"
    if fault:
        raise InputError(f"The phones of {language} cannot be trusted: eSpeak NG {fault}. {_GIVE_PHONES}")
    if language in _GUESSED:
        log.warning("eSpeak NG guesses the short vowels of %s, so some are wrong. %s", language, _GIVE_PHONES)


def _transcribe_batch(texts: Sequence[str], voice: str, code: str) -> list[tuple[str, bool]]:
    """Return each text's phones without stress marks, and whether it has another language than `code`.

    A text has another language if eSpeak NG switches language in it, or the classifier prefers another. An
    empty `code` turns the classifier off.
    """
    stress = _FRENCH_STRESS if Path(voice).name.partition("-")[0] == "fr" else _STRESS
    found = []
    for text, spoken in zip(texts, run_espeak(voice, texts=texts), strict=True):
        phones, switches = _SWITCH.subn(" ", spoken)
        found.append((" ".join(phones.translate(stress).split()), bool(switches or _is_foreign(text, code))))
    return found


def _is_foreign(text: str, code: str) -> bool:
    """Return whether the language classifier clearly prefers another language to `code`, if one is given.

    This is needed because eSpeak NG reads French by English rules without any warning.

    The other language's score must lead by more than `scripts.FOREIGN`. A `code` that is empty, or unknown to
    the classifier, gives False.
    """
    if not code or (best := _langid().classify(text))[0] == code:
        return False
    return bool(best[1] - dict(_langid().rank(text)).get(code, best[1]) > scripts.FOREIGN)


def _langid() -> Any:
    """Return the py3langid module, or raise an error that says how to install it."""
    return sys.modules.get("py3langid") or require("py3langid", extra="script")


def run_espeak(*arguments: str, texts: Sequence[str] = ()) -> Any:
    """Run `espeak.py` in a subprocess with these arguments and texts, and return its parsed JSON output.

    With no argument, that is a map from languages to voices. With a voice, it is a list with a string for
    each text, which is empty if eSpeak NG crashes on the text. `InputError` is raised if it fails otherwise.
    """
    if not importlib.util.find_spec("espeakng_loader"):
        require("espeakng_loader", extra="script")
    program = [sys.executable, "-P", str(Path(__file__).with_name("espeak.py")), *arguments]
    found: list[Any] = []
    while True:
        done = subprocess.run(program, input=json.dumps(texts[len(found) :]).encode(), capture_output=True)
        # The library prints its own complaints to the same stream.
        found += [json.loads(line) for line in done.stdout.splitlines() if line.startswith((b'"', b"{"))]
        if not done.returncode:
            return found if arguments else found[0]
        if -done.returncode not in _CRASHES or len(found) >= len(texts):
            said = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            raise InputError(f"eSpeak NG failed with status {done.returncode}. {said}")
        found.append("")
