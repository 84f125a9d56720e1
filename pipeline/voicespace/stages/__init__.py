"""The commands, in folders that do not import one another. Each may use `shared`."""
