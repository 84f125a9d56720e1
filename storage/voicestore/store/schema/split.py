"""The result of `split`."""

from voicestore.store.schema.choosing import COUNTED
from voicestore.store.schema.variable import count, flag, real, short, text

POSITION = 41

KINDS = {
    "split": {
        "panel": text("speaker", "name of the speaker's panel; empty if none"),
        "panel_size": count("panel_name", "speakers in the panel"),
        "mismatch": real("metric panel_name", "energy distance to the pool ÷ mean distance in it", "percent"),
        "random_mismatch": real("metric panel_name", "its mean over random panels of that size", "percent"),
        "supported_mismatch": real(
            "metric panel_name",
            "the mismatch to expect on other speech, by the metric's reliability",
            "percent",
        ),
        "is_arrival": flag(
            "speaker", "whether the speaker is in a panel, and was in none of an earlier split"
        ),
        "group_panel": count("panel_name group", "speakers of the panel in the group"),
        "panel_speech": real("panel_name", "with audio: speech that the panel keeps", "s"),
        "panel_duration": real("panel_name", "with audio: length of the takes that the panel keeps", "s"),
        "panel_takes": count("panel_name", "with audio: takes that the panel keeps"),
        "take_panel": short("utterance", "with audio: place of the take's panel in panel_name; -1 if none"),
        "withheld_takes": count(
            "speaker", "with audio: takes left out, as another panel has or had the recording"
        ),
        "dropped_speech": real("panel_name", "with audio: speech lost to keeping the prompts apart", "s"),
        "speaker_speech": real("speaker", "with audio: speech of the speaker that their panel keeps", "s"),
        "prompt_panel": text("prompt", "with disjoint_prompts: the one panel that keeps its takes"),
        "unprompted": count("", "with disjoint_prompts: takes with no prompt or text, which are all kept"),
        "label_column": text("label", "with balance or match: column of the takes"),
        "label_value": text("label", "with balance or match: class or band of that column"),
        "label_pool": count("label", "with balance or match: takes of the class in the population"),
        "label_takes": count(
            "panel_name label", "with balance or match: takes of the class that the panel keeps"
        ),
        **COUNTED,
        "panel_name": text("panel_name", "name of the panel"),
        "prompt": text("prompt", "words of the prompt, or its name where they are unknown"),
    },
}
