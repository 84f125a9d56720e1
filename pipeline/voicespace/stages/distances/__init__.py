"""From features to a matrix for each metric: `distances`."""
