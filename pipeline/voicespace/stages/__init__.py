"""One file for each command: options become tasks, and tasks a labelled result."""
