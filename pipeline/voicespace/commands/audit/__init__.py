"""`audit`: find one person under two ids, takes under the wrong id, copies and leaks."""
