"""Qwen Code."""

import re
from collections.abc import Collection, Iterator
from pathlib import Path

from crystal_agents.client import Client, Files, Transcripts, named_by


def _folder() -> Path:
    return named_by("QWEN_HOME") or Path.home() / ".qwen"


def _candidates(folders: Collection[Path]) -> Iterator[Path]:
    slugs = tuple(re.sub("[^A-Za-z0-9]", "-", str(folder)).lower() for folder in folders)
    for project in (named_by("QWEN_RUNTIME_DIR") or _folder()).glob("projects/*/"):
        if project.name.lower().startswith(slugs):
            yield from project.glob("chats/*.jsonl")


CLIENT = Client(
    "qwen",
    program="qwen",
    folder=_folder,
    user=lambda folder: Files(folder / "settings.json"),
    project=None,
    transcripts=Transcripts(_candidates, "qwen"),
)
