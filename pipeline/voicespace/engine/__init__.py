"""The machinery that every command runs on: options, building and resuming results, and clusters."""
