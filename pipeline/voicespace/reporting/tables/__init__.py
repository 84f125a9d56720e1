"""Results as the titled tables that the terminal, the report and exported files all show."""
