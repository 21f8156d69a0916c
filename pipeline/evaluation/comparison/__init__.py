"""Compare two models photo by photo, from their `predictions.csv`. All but the report works without NumPy."""
