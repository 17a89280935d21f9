"""Cascades: `fast` scores every document, and a slower stage rescores those with a low margin."""
