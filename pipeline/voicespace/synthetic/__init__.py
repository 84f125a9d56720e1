"""A seeded source-filter synthesiser: speakers with planted traits, reading invented words."""
