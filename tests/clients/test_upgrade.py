"""The settings that release 0.1 wrote, in the real clients, before and after `setup`."""

import json
import shlex
import sys
from pathlib import Path

import pytest

from support import write

PROGRAM = str(Path(sys.executable).with_name("crystal-host"))
SUMMARY = "Finish the retry logic"
RECORD = {"type": "decision", "title": "Queue uploads", "content": "SQLite holds the queue."}
# What shows that the server is connected. Gemini hides tools that it may not run.
CONNECTED = {
    "claude-code": "mcp__crystal-host__save_memory",
    "codex": "- mcp__crystal_host: ",
    "gemini": "provided by the tool server 'crystal-host'",
}


def install_as_release_0_1(box, client):
    entry = {"command": PROGRAM, "args": ["serve", "--home", str(box.home)]}
    words = [PROGRAM, "hook", "session-start", "--client", client, "--home", str(box.home)]
    hook = {"type": "command", "command": shlex.join(words)}
    hook["timeout"] = 10_000 if client == "gemini" else 10
    hooks = {"hooks": {"SessionStart": [{"hooks": [hook]}]}}
    files = {
        "claude-code": {
            ".claude.json": {"mcpServers": {"crystal-host": {**entry, "type": "stdio"}}},
            ".claude/settings.json": hooks,
        },
        "codex": {".codex/hooks.json": hooks},
        "gemini": {".gemini/settings.json": {"mcpServers": {"crystal-host": entry}, **hooks}},
    }
    for path, settings in files[client].items():
        write(box.user / path, json.dumps(settings, indent=2) + "\n")
    if client == "codex":
        keys = [f"{key} = {json.dumps(value)}\n" for key, value in entry.items()]
        text = "".join(["[mcp_servers.crystal-host]\n", *keys, "required = true\n"])
        write(box.user / ".codex" / "config.toml", text)


@pytest.mark.parametrize("client", CONNECTED)
def test_it_works_untouched_and_is_briefed_once_after_setup(box, clients, client):
    box.ok("create_handoff", to=client, summary=SUMMARY, context="Backoff is in upload.py.")
    install_as_release_0_1(box, client)

    before = clients.ask(client, "Carry on.", ("recall", {"query": "uploads"}))
    assert before.opening.count(SUMMARY) == 1
    assert CONNECTED[client] in json.dumps(before.requests[-1])

    clients.setup(client)

    after = clients.ask(client, "Carry on.", ("remember", RECORD))
    assert after.opening.count(SUMMARY) == 1
    assert "hookSpecificOutput" not in after.opening
    assert RECORD["content"] in box.ok("recall", query="uploads")
