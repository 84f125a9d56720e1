"""Looking into a workspace and tidying it: `status`, `report`, `forget` and `clean`."""
