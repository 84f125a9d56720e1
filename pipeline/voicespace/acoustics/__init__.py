"""Signal processing and the models of it that the other numerical packages share."""
