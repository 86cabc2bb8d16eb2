"""The clients: where each keeps its settings, and the shape of its entry."""

import os
import re
import shutil
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from crystal_host.clients.endpoint import Endpoint
from crystal_host.errors import HostError

Scope = Literal["user", "project"]

_BEARER = re.compile(r"Bearer \$\{(?:env:)?(\w+)\}")


@dataclass(frozen=True)
class Http:
    """How a client's entry names a server's URL."""

    keys: Mapping[str, Any] = field(default_factory=dict)
    headers_key: str = "headers"
    variable: str = "${%s}"
    """How a header refers to an environment variable."""
    token_key: str | None = None
    """The key that names the token's variable, where the client makes the header itself."""

    def token_env(self, entry: Mapping[str, Any]) -> str | None:
        if self.token_key:
            return name if isinstance(name := entry.get(self.token_key), str) else None
        headers = entry.get(self.headers_key)
        value = headers.get("Authorization") if isinstance(headers, dict) else None
        return found[1] if (found := _BEARER.fullmatch(str(value))) else None


@dataclass(frozen=True)
class Files:
    servers: Path
    hooks: Path | None = None


@dataclass(frozen=True)
class Client:
    name: str
    program: str | None
    folder: Callable[[], Path]
    """The client's own folder of settings for this user."""
    user: Callable[[Path], Files]
    project: Callable[[Path], Files] | None
    servers_key: str = "mcpServers"
    stdio_keys: Mapping[str, Any] = field(default_factory=dict)
    http: Http | None = None
    hook_keys: Mapping[str, Any] = field(default_factory=dict)
    powershell: bool = False
    """Whether PowerShell runs its hooks on Windows."""
    starts_in_project: bool = True
    note: str = ""
    hook_note: str = ""
    project_note: str = ""

    def entry(self, command: Sequence[str]) -> dict[str, Any]:
        return {"command": command[0], "args": list(command[1:]), **self.stdio_keys}

    def url_entry(self, endpoint: Endpoint) -> dict[str, Any]:
        if not (http := self.http):
            raise HostError(
                f"{self.name} cannot use --url: its settings file holds only local commands. "
                "Leave out --url, and share the vault with `crystal-host vault sync`."
            )
        entry, headers = {"url": endpoint.url, **http.keys}, endpoint.headers
        if http.token_key:
            entry[http.token_key] = endpoint.token_env
        else:
            headers = {"Authorization": f"Bearer {http.variable % endpoint.token_env}", **headers}
        return entry | ({http.headers_key: headers} if headers else {})

    def files(self, scope: Scope, workspace: Path) -> Files | None:
        if scope == "user":
            return self.user(self.folder())
        return self.project(workspace) if self.project else None

    def present(self) -> bool:
        return os.path.isdir(self.folder()) or bool(self.program and shutil.which(self.program))


def _named(variable: str) -> Path | None:
    value = os.environ.get(variable, "").strip()
    return Path(os.path.abspath(os.path.expanduser(value))) if value else None


def _application(name: str) -> Path:
    # Not platformdirs: Electron applications follow these variables on exactly these systems.
    folders = {
        "win32": _named("APPDATA") or Path.home() / "AppData" / "Roaming",
        "darwin": Path.home() / "Library" / "Application Support",
    }
    return folders.get(sys.platform, _named("XDG_CONFIG_HOME") or Path.home() / ".config") / name


def _claude(folder: Path) -> Files:
    servers = (_named("CLAUDE_CONFIG_DIR") or Path.home()) / ".claude.json"
    return Files(servers, folder / "settings.json")


def _codex(folder: Path) -> Files:
    return Files(folder / "config.toml", folder / "hooks.json")


def _gemini(folder: Path) -> Files:
    return Files(folder / "settings.json", folder / "settings.json")


CLIENTS = {
    client.name: client
    for client in (
        Client(
            "claude-code",
            program="claude",
            folder=lambda: _named("CLAUDE_CONFIG_DIR") or Path.home() / ".claude",
            user=_claude,
            project=lambda root: Files(root / ".mcp.json", root / ".claude/settings.local.json"),
            stdio_keys={"type": "stdio"},
            http=Http({"type": "http"}),
            hook_keys={"timeout": 10},
            project_note="Claude Code asks you to approve a project's server when it starts.",
        ),
        Client(
            "codex",
            program="codex",
            folder=lambda: _named("CODEX_HOME") or Path.home() / ".codex",
            user=_codex,
            project=lambda root: _codex(root / ".codex"),
            servers_key="mcp_servers",
            # Otherwise Codex waits one second, then starts its first turn without our tools.
            stdio_keys={"required": True},
            http=Http({"required": True}, "http_headers", token_key="bearer_token_env_var"),
            hook_keys={"timeout": 10},
            powershell=True,
            hook_note="Codex skips a new or changed hook until you trust it: run /hooks in Codex.",
            project_note="Codex reads a project's settings only if you trust the project.",
        ),
        Client(
            "gemini",
            program="gemini",
            folder=lambda: (_named("GEMINI_CLI_HOME") or Path.home()) / ".gemini",
            user=_gemini,
            project=lambda root: _gemini(root / ".gemini"),
            # It fills in variables as it loads settings, before it filters token-like names.
            http=Http({"type": "http"}),
            hook_keys={"timeout": 10_000},
            powershell=True,
            note="Gemini CLI starts servers only in folders that you trust.",
        ),
        Client(
            "cursor",
            program="cursor",
            folder=lambda: Path.home() / ".cursor",
            user=lambda folder: Files(folder / "mcp.json"),
            project=lambda root: Files(root / ".cursor" / "mcp.json"),
            http=Http(variable="${env:%s}"),
            stdio_keys={"type": "stdio"},
            starts_in_project=False,
        ),
        Client(
            "vscode",
            program="code",
            folder=lambda: _application("Code"),
            user=lambda folder: Files(folder / "User" / "mcp.json"),
            project=lambda root: Files(root / ".vscode" / "mcp.json"),
            servers_key="servers",
            http=Http({"type": "http"}, variable="${env:%s}"),
            stdio_keys={"type": "stdio"},
            starts_in_project=False,
        ),
        Client(
            "claude-desktop",
            program=None,
            folder=lambda: _application("Claude"),
            user=lambda folder: Files(folder / "claude_desktop_config.json"),
            project=None,
            starts_in_project=False,
        ),
    )
}
