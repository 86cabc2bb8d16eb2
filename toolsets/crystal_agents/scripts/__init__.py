"""Plugins for the clients whose hooks are JavaScript.

`install` writes one as a single file: our hooks as settings in the usual layout, then `shared.js`,
then the client's part. It passes its client's events to those hooks in Claude Code's form.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from crystal_agents.settings import dig


def source(name: str) -> str:
    return "\n".join(Path(__file__).with_name(f).read_text("utf-8") for f in ("shared.js", name))


def shell_outcome(given: Mapping[str, Any]) -> tuple[str, bool]:
    response = dig(given, ["tool_response"], dict)
    return str(response.get("output", "")), response.get("failed") is True
