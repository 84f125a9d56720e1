"""A corpus's utterances, as `split` counts them and `export` writes them."""

import pandas as pd

from voicespace.stages.shared.voices import is_not_speech
from voicestore.inputs.corpus.utterances import words
from voicestore.store.results import Result
from voicestore.store.utterances import utterance_table


def take_table(features: Result) -> pd.DataFrame:
    """`utterance_table`, with these further columns.

    `text` is empty where unknown. `reading` is the same for takes of the same words, and is empty for one
    with neither text nor prompt. `usable` is false where the audit found no speech, or something else.
    """
    takes = utterance_table(features)
    takes["text"] = features.read("utterance_text")
    spoken = takes.text.map({text: words(text) for text in set(takes.text)})
    takes["reading"] = _readings(takes.prompt.tolist(), spoken.tolist())
    takes["usable"] = (takes.speech > 0) & ~is_not_speech(takes)
    return takes


def _readings(prompts: list[str], texts: list[str]) -> list[str]:
    """A take's words. One that has none takes those of its prompt, or else the prompt's name."""
    text_of = {prompt: text for prompt, text in zip(prompts, texts, strict=True) if prompt and text}
    return [text or text_of.get(prompt, prompt) for prompt, text in zip(prompts, texts, strict=True)]
