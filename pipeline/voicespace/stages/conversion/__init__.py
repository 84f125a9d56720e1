"""From one voice to another: `train`, `convert`, `evaluate` and `experiment`."""
