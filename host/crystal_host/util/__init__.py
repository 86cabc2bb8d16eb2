"""Helpers for files and text, which know nothing of the host."""
