"""Results as the titled tables that the terminal, the report and exported files all show."""

from voicespace.reporting.tables import choosing, conversion, corpus, distances, identity

__all__ = ["choosing", "conversion", "corpus", "distances", "identity"]
