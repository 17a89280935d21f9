"""From raw text to tokens and segments."""
