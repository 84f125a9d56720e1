"""Write users' files: tables, manifests and audio, all through `writer`."""
