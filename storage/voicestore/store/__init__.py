"""The workspace, and the Zarr results in it."""
