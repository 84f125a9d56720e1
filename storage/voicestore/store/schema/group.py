"""What `group` returns. It is not stored: its manifest is."""

from voicestore.store.schema.variable import index, real, text

POSITION = 5

KINDS = {
    "group": {
        "path": text("take", "audio file"),
        "speaker": text("take", "id that the take is given"),
        "listed_speaker": text("take", "id that the corpus gave it; empty if none"),
        "start": real("take", "start of the take within the file", "s"),
        "end": real("take", "end of the take within the file; NaN if it is the file's", "s"),
        "channel": index("take", "channel that the corpus names; -1 if none"),
        "duration": real("take", "length of the take", "s"),
        "ungrouped_path": text("ungrouped", "audio file of a take that is given no id"),
        "ungrouped_reason": text("ungrouped", "why"),
    },
}
