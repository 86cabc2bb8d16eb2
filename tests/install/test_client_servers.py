"""Reading another server's entry from each client's settings."""

import json

import pytest

from crystal_agents.clients import client_named, installable_names
from crystal_host import HostError
from support import write

LOCAL = {"command": ["npx", "files"], "env": {"KEY": "${KEY}"}}
REMOTE = {"url": "https://mcp.example/", "headers": {"Authorization": "Bearer ${KEY}"}}
CODEX = """
[mcp_servers.local]
command = "npx"
args = ["files"]
env_vars = ["KEY"]
[mcp_servers.remote]
url = "https://mcp.example/"
bearer_token_env_var = "KEY"
"""
SPELLINGS = {"cursor": "${env:KEY}", "vscode": "${env:KEY}", "gemini": "$KEY"}


def settings(client):
    if client.name == "codex":
        return CODEX
    variable = "{env:KEY}" if client.name == "opencode" else SPELLINGS.get(client.name, "${KEY}")
    env = {"environment" if client.name == "opencode" else "env": {"KEY": variable}}
    url = {"httpUrl" if client.name == "gemini" else "url": REMOTE["url"]}
    remote = url | {"headers": {"Authorization": f"Bearer {variable}"}}
    servers = {"local": client.entry(LOCAL["command"]) | env, "remote": remote}
    return json.dumps({client.servers_key: servers})


@pytest.mark.parametrize("name", installable_names())
def test_every_clients_entries_read_alike(box, name):
    for scope in ("project", "user"):
        if files := client_named(name).files(scope, box.workspace):
            write(files.servers, settings(client_named(name)).encode("utf-16"))
            found = {"file": str(files.servers), "scope": scope}
            assert box.host.client_server(name, "local") == LOCAL | found
            assert box.host.client_server(name, "remote") == REMOTE | found


def test_claude_codes_entry_for_this_project_comes_first(box):
    def servers(program):
        return {"mcpServers": {"files": {"command": program}}}

    projects = {str(box.root / "other"): servers("other"), str(box.workspace): servers("here")}
    write(box.user / ".claude.json", json.dumps(servers("everywhere") | {"projects": projects}))
    assert box.host.client_server("claude-code", "files")["command"] == ["here"]


@pytest.mark.parametrize(
    ("client", "name", "message"),
    [
        ("emacs", "odd", "Choose from: claude-code, "),
        ("cursor", "files", "It has: odd, old."),
        ("cursor", "odd", "has no usable command or URL"),
        ("cursor", "old", "old SSE transport"),
        ("cursor", "crystal-host", "cannot host itself"),
        ("codex", "files", "It has none"),
    ],
)
def test_an_entry_that_cannot_be_copied_says_why(box, client, name, message):
    servers = {"odd": 3, "old": {"type": "sse", "url": "https://mcp.example/"}}
    write(box.user / ".cursor/mcp.json", json.dumps({"mcpServers": servers}))
    with pytest.raises(HostError, match=message):
        box.host.client_server(client, name)
