"""What the commands share: the corpus, the decisions about it, its audio, metrics and models."""
