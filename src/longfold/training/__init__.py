"""The training pipeline, from labelled documents to a calibrated model."""
