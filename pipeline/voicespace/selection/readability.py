"""Judge which sentences a person can read aloud at sight, with the sentence pool as the only dictionary.

Rare sounds come from foreign names and typos, so a search for coverage is drawn to just those sentences.
"""

import re
import sys
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import chain

import numpy as np
from scipy.sparse import csr_array

from voicespace.acoustics.arrays import Integers, Mask
from voicespace.selection import scripts

# Writing systems, by the first word of their letters' Unicode names, that put no spaces between words.
_UNSPACED = {"CJK", "HIRAGANA", "KATAKANA", "KATAKANA-HIRAGANA", "THAI", "LAO", "KHMER", "MYANMAR"}
_PHONES_A_WORD = 4
# Unicode counts these as punctuation, but a reader either says them or does not know what to do.
_SIGNS = "#%&*/@\\_§()[]{}"
_QUOTES = '"“”„«»'
_WHOLE = re.compile(rf"[{_QUOTES}‘'¿¡ ]*(\w).*[.!?。！？।։؟۔።][{_QUOTES}’' ]*")  # noqa: RUF001
# Dots that trail off or end an abbreviation, and punctuation that is doubled or wrongly spaced.
_BROKEN = re.compile(r"…|\.\W*\w|[.,;:!?][.,;:!?]|--|[,;:!?]\w| [,.]| [-–]\w")


def words_of(texts: Sequence[str]) -> list[list[str]]:
    """Split each text into words at spaces and punctuation. Scripts without spaces give characters.

    Punctuation and symbols are dropped, and case is kept.
    """
    characters = set("".join(texts))
    apart = {ord(c): " " for c in characters if unicodedata.category(c)[0] in "PS"}
    apart |= {ord(c): f" {c} " for c in characters if _writing_system(c) in _UNSPACED}
    return [list(map(sys.intern, text.translate(apart).split())) for text in texts]


def find_phrases(words: Sequence[list[str]], phrases: Sequence[list[str]]) -> list[list[int]]:
    """Return, for each phrase, the indices of the sentences that contain its words in a row, in any case."""
    wanted: dict[tuple[str, ...], list[int]] = {tuple(map(str.casefold, phrase)): [] for phrase in phrases}
    sizes = defaultdict(set)
    for phrase in filter(None, wanted):
        sizes[phrase[0]].add(len(phrase))
    for row, own in enumerate(words):
        folded = tuple(map(str.casefold, own))
        runs = {folded[k : k + size] for k, word in enumerate(folded) for size in sizes.get(word, ())}
        for run in runs & wanted.keys():
            wanted[run].append(row)
    return [wanted[tuple(map(str.casefold, phrase))] for phrase in phrases]


def faults(texts: Sequence[str], words: Sequence[list[str]], length: Integers) -> dict[str, Mask]:
    """Return, for each reason that a sentence is hard to read, a mask of the sentences to which it applies.

    `length` is in phones. A stylistic fault that most sentences have is ignored: the pool may be a list of
    words, or German, whose nouns look like names. The reasons are another alphabet, digits or symbols, more
    than `MOST_WORDS` words, and the same words as an earlier faultless sentence. The stylistic reasons are
    fewer than `FEWEST_WORDS` words, an abbreviation, a broken sentence and a name. Each of these four is
    omitted if `STYLE` of the sentences have it.
    """
    sample = Counter(
        _writing_system(c) for text in texts[:: 1 + len(texts) // 2000] for c in text if c.isalpha()
    )
    usual = {name for name, count in sample.items() if count >= scripts.USUAL_WRITING * sample.total()}
    characters = set("".join(texts))
    signs = {c for c in characters if c in _SIGNS or unicodedata.category(c)[0] in "NS"}
    foreign = {c for c in characters if c.isalpha() and _writing_system(c) not in usual | {"MODIFIER"}}
    size = np.array([sum(token not in ":;!?«»—–-" for token in text.split()) for text in texts])
    size = length / _PHONES_A_WORD if usual & _UNSPACED else size
    first: dict[str, int] = {}
    found: dict[str, Mask | list[bool]] = {
        "another alphabet": [not foreign.isdisjoint(text) for text in texts],
        "digits or symbols": [not signs.isdisjoint(text) for text in texts],
        "too long": size > scripts.MOST_WORDS,
    }
    styles: dict[str, Mask | list[bool]] = {
        "too short": size < scripts.FEWEST_WORDS,
        "abbreviation": [any(word[1:] != word[1:].lower() for word in own) for own in words],
        "not one whole sentence": list(map(_is_broken, texts)),
        "name": _has_name(words),
    }
    found |= {reason: has for reason, has in styles.items() if np.mean(has) < scripts.STYLE}
    at_fault = np.array(list(found.values())).sum(axis=0) > 0
    found["same words as another"] = [
        not bad and first.setdefault(" ".join(own).casefold(), row) != row
        for row, (own, bad) in enumerate(zip(words, at_fault, strict=True))
    ]
    return {reason: np.asarray(has, bool) for reason, has in found.items()}


def charges(words: Sequence[list[str]]) -> Integers:
    """Return each sentence's penalty for rare words, in phones.

    A word that hardly any sentences use gets the full penalty, which then falls in inverse proportion to its
    uses. A small pool says little about which words are rare, so its penalties are lower. The full penalty is
    `CHARGE`, for a word in at most `RARE_USES` sentences of a large pool. A sentence's penalty is the sum
    over its words, ignoring case.
    """
    uses = Counter(chain.from_iterable({word.lower() for word in own} for own in words))
    rare = (_fewest_holders(len(words)) - 1) * scripts.RARE_USES / (scripts.FEWEST_HOLDERS - 1)
    charge = {word: int(scripts.CHARGE * min(1, rare / count)) for word, count in uses.items()}
    return np.array([sum(charge[word.lower()] for word in own) for own in words])


def trusted_units(holds: csr_array, readable: Mask, charge: Integers) -> Mask:
    """Return which phonetic units occur often enough to be required. A rare unit is often due to a typo.

    A unit must be in several readable sentences, or else in several sentences of which one is readable and
    has no rare word. `holds` has shape (sentences, units). The number of sentences needed is
    `FEWEST_HOLDERS`, or fewer in a small pool. A sentence has no rare word if its `charge` is below `CHARGE`.
    """
    fewest = _fewest_holders(len(readable))
    has = holds > 0
    plain = has[readable & (charge < scripts.CHARGE)].sum(axis=0) > 0
    return np.asarray((has[readable].sum(axis=0) >= fewest) | (plain & (has.sum(axis=0) >= fewest)))


def _fewest_holders(sentences: int) -> int:
    """Return how many sentences must contain a unit for it to be trusted, in a pool of this size.

    It is 1, plus 1 for every `SENTENCES_A_HOLDER` sentences, up to `FEWEST_HOLDERS`.
    """
    return min(scripts.FEWEST_HOLDERS, 1 + sentences // scripts.SENTENCES_A_HOLDER)


def _has_name(words: Sequence[list[str]]) -> list[bool]:
    """Return whether each sentence seems to contain a proper name.

    A name is a capitalised word after the first. A first word is a name if it is mostly capitalised within
    other sentences.
    """
    within = Counter(chain.from_iterable(own[1:] for own in words))
    capital = {word for word in within if word[0].isupper() and len(word) > 1}
    names = {word for word in capital if within[word] > within[word.lower()]}
    return [not (names.isdisjoint(own[:1]) and capital.isdisjoint(own[1:])) for own in words]


def _is_broken(text: str) -> bool:
    """Return whether a text is not one whole sentence, judging by its capital, punctuation and quotes."""
    whole = _WHOLE.fullmatch(text)
    return not whole or whole[1].islower() or bool(_BROKEN.search(text) or sum(map(text.count, _QUOTES)) % 2)


def _writing_system(character: str) -> str:
    """Return the first word of a character's Unicode name, such as LATIN or CJK."""
    return unicodedata.name(character, "").partition(" ")[0]
