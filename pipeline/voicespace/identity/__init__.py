"""Who is who: one person under two ids, takes under the wrong id, two people under one, and copies."""
