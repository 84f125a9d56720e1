"""From distances to lists of speakers: `select`, `split` and `export`."""
