"""The audit of identities."""
