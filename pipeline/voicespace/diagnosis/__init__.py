"""Where a model does worse: means, tests and predictions in which the speaker is the unit of evidence."""
