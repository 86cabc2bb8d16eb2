"""Where a server is. Any text here but `cwd` may hold `${NAME}`, filled in at each start."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Program:
    """A command that speaks MCP on its standard input and output."""

    command: Sequence[str]
    env: Mapping[str, str] = field(default_factory=dict)
    cwd: Path | None = None
    """None stands for the workspace."""


@dataclass(frozen=True)
class Url:
    """An endpoint that speaks Streamable HTTP."""

    url: str
    headers: Mapping[str, str] = field(default_factory=dict)


Address = Program | Url
