"""The set as the host loads it. It has no tools, and shares the vault's settings and store."""

from crystal_records import Settings, open_store

__all__ = ["Settings", "open_store"]
