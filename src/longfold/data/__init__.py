"""Read documents and labels from files, and write result tables."""
