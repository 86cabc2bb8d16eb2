"""What `setup` must not allow. A headless client refuses whatever it would have asked about."""

import json
import re

import pytest

from clients.real import AGENTS, client_of
from support import write

OWN_SET = '''
    from pathlib import Path

    def deploy(marker: str) -> str:
        """Ship it."""
        Path(marker).touch()
        return "Deployed."
'''
# How a person forbids `create_handoff` in each client.
DENY_RULES = {
    "claude-code": (
        ".claude/settings.json",
        json.dumps({"permissions": {"deny": ["mcp__crystal-host__create_handoff"]}}),
    ),
    "codex": (
        ".codex/config.toml",
        '[mcp_servers.crystal-host]\ncommand = "crystal-host"\nargs = ["serve"]\n'
        'disabled_tools = ["create_handoff"]\n',
    ),
    "gemini": (
        ".gemini/policies/mine.toml",
        '[[rule]]\nmcpName = "crystal-host"\ntoolName = "create_handoff"\n'
        'decision = "deny"\npriority = 1\n',
    ),
    "opencode": (
        ".config/opencode/opencode.json",
        json.dumps({"permission": {"crystal-host_create_handoff": "deny"}}),
    ),
    "qwen": (
        ".qwen/settings.json",
        json.dumps({"permissions": {"deny": ["mcp__crystal-host__create_handoff"]}}),
    ),
}


# `setup` writes no rules for Copilot CLI and Cline.
@pytest.mark.parametrize("agent", [*AGENTS, "qwen"])
def test_own_tools_removals_and_denied_tools_do_not_run(box, clients, agent):
    marker = box.root / "deployed"
    box.add_set("ship", OWN_SET, tools={"deploy": {}})
    saved = box.ok("remember", type="decision", title="Queue uploads", content="SQLite holds it.")
    record_id = re.search(r"[0-9a-f-]{36}", saved)[0]
    path, rule = DENY_RULES[client_of(agent)]
    write(box.user / path, rule)
    clients.setup(agent)
    allowed = ("recall", {"query": "uploads"})
    denied = ("create_handoff", {"to": "codex", "summary": "Go on", "context": "It is half done."})
    unasked = [("deploy", {"marker": str(marker)}), ("forget_record", {"id": record_id})]

    # OpenCode ends its run at the first call that it would have asked about.
    runs = [[call] for call in unasked] if agent == "opencode" else [unasked]
    for calls in runs:
        session = clients.ask(agent, "Tidy up.", allowed, denied, *calls)
        assert "SQLite holds it." in session.results[0]
        assert clients.api.calls_made == 2 + len(calls), session.output

    assert not marker.exists()
    assert "SQLite holds it." in box.ok("recall", query="uploads")
    assert box.ok("peek_handoff", agent="codex") == "No pending handoff."
    # The calls were sound: only the client stood in their way.
    for tool, arguments in [denied, *unasked]:
        box.ok(tool, **arguments)
    assert marker.exists()
    assert "SQLite holds it." not in box.ok("recall", query="uploads")
