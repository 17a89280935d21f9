"""A reader for each table format."""
