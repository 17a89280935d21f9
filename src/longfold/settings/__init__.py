"""Typed settings for each part of a model."""
