"""`blend`: a weighted mean of two models of one architecture."""
