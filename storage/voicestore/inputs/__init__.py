"""Users' files, read: audio, tables, corpora, labels and embeddings."""
