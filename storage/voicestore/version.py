"""The version of the distribution, and of what it stores."""

__version__ = "0.4.0"

FORMAT = 4
