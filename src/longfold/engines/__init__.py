"""From texts to logits. `protocols` defines an engine, and `registry` selects a recipe's."""
