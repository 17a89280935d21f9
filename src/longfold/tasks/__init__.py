"""Task types, label parsing, examples and splits."""
