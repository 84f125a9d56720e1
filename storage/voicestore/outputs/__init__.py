"""Users' files, written: tables, manifests and audio, all through `writer`."""
