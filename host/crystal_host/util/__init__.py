"""Helpers for files, text, time limits and threads, which know nothing of the host."""
