"""Decision rules: from logits to calibrated probabilities and predictions, for each task type."""
