"""`distances`: compute the distance between every two speakers."""
