"""Qwen Code."""

from pathlib import Path

from crystal_agents.client import Client, Files, named_by

CLIENT = Client(
    "qwen",
    program="qwen",
    folder=lambda: named_by("QWEN_HOME") or Path.home() / ".qwen",
    user=lambda folder: Files(folder / "settings.json"),
    project=None,
)
