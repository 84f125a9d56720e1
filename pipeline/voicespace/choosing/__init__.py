"""What `select` and `split` share: their options, their inputs and their constraints."""
