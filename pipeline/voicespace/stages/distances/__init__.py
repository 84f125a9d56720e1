"""From features to a matrix or vectors for each metric: `distances`."""
