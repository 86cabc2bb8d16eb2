"""Aider. It uses no MCP server and runs no hook, so we only read its history."""

from pathlib import Path

from crystal_agents.client import Client, Transcripts

CLIENT = Client(
    "aider",
    program="aider",
    folder=lambda: Path.home() / ".aider",
    transcripts=Transcripts(
        shared_files=lambda folders: [folder / ".aider.chat.history.md" for folder in folders],
    ),
)
