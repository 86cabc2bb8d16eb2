"""Whole conversations, the lessons drawn from them, and what a session is told unasked.

Whatever `quick_hook` imports is loaded at every prompt, and must load nothing slow.
"""
