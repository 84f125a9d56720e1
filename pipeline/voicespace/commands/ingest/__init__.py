"""`ingest`: read a corpus, and store its features, measures and labels."""
