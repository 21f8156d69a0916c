"""Read a table that has a row for each photo, with the photo's name and its labels."""
