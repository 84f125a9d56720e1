"""The methods that serve only to reproduce the two papers."""
