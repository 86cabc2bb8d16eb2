"""Sharing a vault through a git remote. Git stores and carries; the merging is ours."""

from crystal_records.sync.run import Choices, sync_vault

__all__ = ["Choices", "sync_vault"]
