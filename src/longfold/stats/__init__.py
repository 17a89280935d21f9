"""Metrics, calibration, stacking and corpus statistics."""
