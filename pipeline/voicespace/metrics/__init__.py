"""Distances between speakers. `base` says what a metric provides, and `registry` lists the metrics."""
