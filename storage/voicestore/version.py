"""The version of the distribution, and of what it stores."""

__version__ = "0.5.0"

FORMAT = 5
