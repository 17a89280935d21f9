"""A trained model: prediction, evaluation, explanation and serialization for any engine."""
