"""The version of the distribution, and of what it stores."""

__version__ = "0.5.1"

FORMAT = 5
