"""The files that `tools new` writes."""

import json
import re
from pathlib import Path
from typing import Any

from crystal_host.api.manifest import MANIFEST_FILE, check_set_name
from crystal_host.errors import HostError

_MODULE = '''\
"""Every public function here is a tool. A running server picks up your edits."""

from crystal_host import Context


def {tool}(name: str, context: Context, excited: bool = False) -> str:
    """Greet someone by name."""
    return f"Hello, {{name}}, from {{context.workspace.name}}" + ("!" if excited else ".")
'''

_PROGRAM = '''\
#!/usr/bin/env python3
"""Reads its arguments as JSON on standard input, and prints its answer."""

import json
import sys

arguments = json.load(sys.stdin.buffer)
sys.stdout.buffer.write(f"Hello, {arguments['name']}.".encode())
'''


def scaffold(parent: Path, name: str, runner: str) -> str:
    """Write a set with one tool, and return that tool's name."""
    try:
        directory = parent / check_set_name(name)
    except ValueError as error:
        raise HostError(f"A set's name {error}.") from None
    if directory.exists():
        raise HostError(f"{directory} already exists. Pick another name.")
    directory.mkdir(parents=True)
    tool = re.sub(r"\W", "_", name)[:58] + "_greet"
    rules = {"approval": "always", "readOnly": True}
    manifest: dict[str, Any] = {"runner": runner}
    if runner == "python":
        manifest |= {"module": "tools", "tools": {tool: rules}}
        (directory / "tools.py").write_text(_MODULE.format(tool=tool), "utf-8")
    else:
        schema = {
            "type": "object",
            "properties": {"name": {"type": "string"}},
            "required": ["name"],
        }
        entry = {"name": tool, "description": "Greet someone by name.", "schema": schema}
        manifest |= {"command": ["greet.py"], "tools": [entry | rules]}
        (directory / "greet.py").write_text(_PROGRAM, "utf-8")
        (directory / "greet.py").chmod(0o755)
    (directory / MANIFEST_FILE).write_text(json.dumps(manifest, indent=2) + "\n", "utf-8")
    return tool
