"""The result of `split`."""

from voicestore.store.schema.choosing import COUNTED
from voicestore.store.schema.variable import count, real, text

POSITION = 41

KINDS = {
    "split": {
        "panel": text("speaker", "name of the speaker's panel; empty if none"),
        "panel_size": count("panel_name", "speakers in the panel"),
        "mismatch": real("metric panel_name", "energy distance to the pool ÷ mean distance in it", "percent"),
        "random_mismatch": real("metric panel_name", "its mean over random panels of that size", "percent"),
        "group_panel": count("panel_name group", "speakers of the panel in the group"),
        "panel_speech": real("panel_name", "with audio: speech that the panel keeps", "s"),
        "dropped_speech": real("panel_name", "with audio: speech lost to keeping the prompts apart", "s"),
        "speaker_speech": real("speaker", "with audio: speech of the speaker that their panel keeps", "s"),
        "prompt_panel": text("prompt", "with disjoint_prompts: the one panel that keeps its takes"),
        "unprompted": count("", "with disjoint_prompts: takes with no prompt or text, which are all kept"),
        **COUNTED,
        "panel_name": text("panel_name", "name of the panel"),
        "prompt": text("prompt", "words of the prompt, or its name where they are unknown"),
    },
}
