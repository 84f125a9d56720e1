"""Everything that voicespace reads or writes: corpora, labels, tables and results."""
