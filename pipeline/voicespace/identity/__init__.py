"""Find duplicate speakers, mislabelled takes, ids that several people share, and copied recordings."""
