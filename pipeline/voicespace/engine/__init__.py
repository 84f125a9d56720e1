"""What every stage runs on: options, recipes, resuming, chunks and clusters."""
