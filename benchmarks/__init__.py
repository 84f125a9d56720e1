"""voicespace beside its peers, in one run."""
