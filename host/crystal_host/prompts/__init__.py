"""The text that a model is given before its first call."""
