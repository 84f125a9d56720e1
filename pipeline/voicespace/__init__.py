"""Choose reference speakers and convert voices."""
