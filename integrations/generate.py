"""Writes the plugins' files from pyproject.toml, the client descriptions and the server itself."""

import json
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path
from typing import Any

from crystal_agents.client import ENTRY
from crystal_agents.clients import client_named

ROOT = Path(__file__).resolve().parent.parent
LAUNCHER = "integrations/launch.py"
SERVE = ["serve", "--profile", "core"]
SKILLS = "./integrations/skills"
# Codex tells a server where its plugin is only by starting it there, and not in the project.
FIND_IN_CODEX = (
    "import os, pathlib, runpy; "
    "home = pathlib.Path(os.environ.get('CODEX_HOME') or pathlib.Path.home() / '.codex'); "
    f"copies = home.glob('plugins/cache/{ENTRY}/{ENTRY}/*/{LAUNCHER}'); "
    "runpy.run_path(str(max(copies, key=os.path.getctime)), run_name='__main__')"
)
# It also passes on only the variables that are named. The last ones are for pip.
CODEX_VARIABLES = ["CODEX_HOME", "CRYSTAL_HOME", "XDG_DATA_HOME"]
CODEX_VARIABLES += ["HTTPS_PROXY", "NO_PROXY", "PIP_CERT", "PIP_INDEX_URL"]


def server(client: str, *launcher: str, **keys: Any) -> dict[str, Any]:
    return {ENTRY: {"command": "python3", "args": ["-I", *launcher, client, *SERVE], **keys}}


def hooks(name: str, root: str) -> dict[str, Any]:
    """All are commands, so that the launcher can stand down where `setup` has run."""
    client = client_named(name)
    assert client.shell
    groups: dict[str, list[dict[str, Any]]] = {}
    for event in client.events:
        line = f'python3 -I "{root}/{LAUNCHER}" {name} hook {event} --client {name} --profile core'
        for point in client.hook_points(event):
            matcher = {"file-touch": client.file_tools, "command-done": client.shell.tools}.get(
                event
            )
            if point == client.shell.failure_event:
                matcher = f"{matcher}|{client.shell.lookup_tools}"
            group = {"hooks": [{"type": "command", "command": line, **client.hook_keys}]}
            if matcher:
                groups.setdefault(point, []).append({"matcher": matcher, **group})
            else:
                # Events that are one event to the client share the first one's hook.
                groups.setdefault(point, [group])
    return {"hooks": groups}


def handshake() -> dict[str, Any]:
    """What the server answers at a start, for the launcher to answer while it installs."""
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}}
    hello["clientInfo"] = {"name": "plugin", "version": "0"}
    requests = {"initialize": hello, "tools/list": {}, "prompts/list": {}}
    answers = {}
    with tempfile.TemporaryDirectory() as empty:
        command = [sys.executable, "-m", "crystal_host", *SERVE, "--home", f"{empty}/home"]
        pipe = subprocess.PIPE
        with subprocess.Popen(command, stdin=pipe, stdout=pipe, cwd=empty, text=True) as process:
            for method, params in requests.items():
                request = {"jsonrpc": "2.0", "id": method, "method": method, "params": params}
                print(json.dumps(request), file=process.stdin, flush=True)
                answers[method] = json.loads(process.stdout.readline())["result"]
    return answers


def generated() -> dict[str, str]:
    """Each plugin's root is the repository's, since a client copies nothing outside that root."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    about = {key: project[key] for key in ("name", "version", "description")}
    plugin = {**about, "author": {"name": ENTRY}, "license": project["license"], "skills": SKILLS}
    claude, codex, gemini = "${CLAUDE_PLUGIN_ROOT}", "${PLUGIN_ROOT}", "${extensionPath}"
    files = {
        ".claude-plugin/marketplace.json": {
            "name": ENTRY,
            "description": project["description"],
            "owner": {"name": ENTRY},
            "plugins": [{"name": ENTRY, "source": "./", "description": project["description"]}],
        },
        ".claude-plugin/plugin.json": {
            **plugin,
            "mcpServers": server("claude-code", f"{claude}/{LAUNCHER}"),
            "hooks": "./integrations/claude-code/hooks.json",
        },
        "integrations/claude-code/hooks.json": hooks("claude-code", claude),
        # Codex finds the plugin through Claude Code's marketplace.
        ".codex-plugin/plugin.json": {
            **plugin,
            "mcpServers": "./integrations/codex/mcp.json",
            "hooks": "./integrations/codex/hooks.json",
        },
        "integrations/codex/mcp.json": {
            "mcpServers": server("codex", "-c", FIND_IN_CODEX, env_vars=CODEX_VARIABLES)
        },
        "integrations/codex/hooks.json": hooks("codex", codex),
        "gemini-extension.json": {**about, "mcpServers": server("gemini", f"{gemini}/{LAUNCHER}")},
        # Gemini CLI looks nowhere else.
        "hooks/hooks.json": hooks("gemini", gemini),
        "integrations/handshake.json": handshake(),
    }
    return {path: json.dumps(value, indent=2) + "\n" for path, value in files.items()}


if __name__ == "__main__":
    for path, text in generated().items():
        (ROOT / path).parent.mkdir(exist_ok=True)
        (ROOT / path).write_text(text, "utf-8")
