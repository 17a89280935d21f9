"""A reader for each document format. Each extracts the visible text, once and in reading order."""
