"""Pseudo-labels for unlabelled documents, from a few labels or from class descriptions."""
