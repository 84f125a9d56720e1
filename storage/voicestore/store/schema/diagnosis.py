"""The result of `diagnose`."""

from voicestore.store.schema.variable import SPEAKER, count, flag, real, text

POSITION = 45
MADE_BY = {"diagnosis": "diagnose"}

KINDS = {
    "diagnosis": {
        "mean": real("group", "mean score of the group's rows"),
        "low": real("group", "lower end of its 95% interval, with the speaker as the unit"),
        "high": real("group", "upper end of that interval"),
        "others": real("group", "mean score of all other rows"),
        "p": real("group", "chance of a group that seems so much worse, corrected for all that were tried"),
        "finding": flag("group", "whether the model does worse there, beyond chance"),
        "strength": real("group", "z-score of the strongest test of the group"),
        "group_column": text("group", "the column or trait that defines the group, or `voices`"),
        "group_about": text("group", "the group in words, such as `slow speech`; may be empty"),
        "group_speakers": count("group", "speakers with a score in the group"),
        "collect": count("group", "the group's place among those to collect more of; 0 if it is not one"),
        "explained": real("", "held-out share of the speakers' variance that voices and traits account for"),
        "voices_matter": flag("", "whether they account for more than chance would"),
        "chance_share": real("", "share of the speakers' variance that comes from having few rows each"),
        "score": real("speaker", "the speaker's mean score; NaN if they have none"),
        "expected": real("speaker", "the score that their voice predicts; NaN unless voices matter"),
        "region": text("speaker", "the speaker's region of the voice space; empty without distances"),
        "group": text("group", "`all`, COLUMN=VALUE, COLUMN=LOW..HIGH, or voices=near SPEAKER"),
        **SPEAKER,
    }
}
