"""From recordings to features and labels: `synth` and `ingest`."""
