"""The version of the distribution, and of what it stores."""

__version__ = "0.3.1"

FORMAT = 3
