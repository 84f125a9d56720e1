"""Recording scripts: which sentences can be read aloud, and which of those hold the most sounds."""
