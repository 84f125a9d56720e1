"""The result of `script`. It is returned and written as a table, and no workspace holds it."""

from voicestore.store.schema.variable import Variable, flag, index, real, text

POSITION = 5
KINDS: dict[str, dict[str, Variable]] = {
    "script": {
        "text": text("prompt", "sentence to read"),
        "phones": text("prompt", "its phones, with spaces between them"),
        "history": text("prompt", "part of the encoded record of used ids and struck prompts, for `keep`"),
        "kept": flag("prompt", "whether it comes from the earlier script"),
        "prompt": text("prompt", "prompt id"),
        "count": index("unit", "occurrences in the script"),
        "pool_count": index("unit", "occurrences in the pool"),
        "need": index("unit", "occurrences asked for; 0 if the unit is too rare or only in unreadable text"),
        "unit": text("unit", "phone, diphone or triphone, with spaces between its phones"),
        "length": index("", "phones in the script"),
        "cost": real("", "the sentences' lengths or given costs, and their charges for rare words"),
        "bound": real("", "no script that meets the needs costs less; NaN for a script of a given size"),
        "imbalance": real("", "total variation between the script's phones and the pool's"),
        "random_units": real("", "mean number of units in random scripts of the same length"),
        "random_running": real("", "mean share of the pool's running units that those hold"),
        "random_imbalance": real("", "their mean imbalance"),
    }
}
