"""Read users' files: audio, tables, corpora, labels and embeddings."""
