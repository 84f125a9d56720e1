"""Study files and the demo: the only code that calls several stages."""
