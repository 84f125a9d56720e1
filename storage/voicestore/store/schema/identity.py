"""The results of `audit`."""

from voicestore.store.schema.variable import Variable

KINDS: dict[str, dict[str, Variable]] = {}
