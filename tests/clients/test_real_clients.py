import json

import pytest

SUMMARY = "Finish the retry logic"
CONTEXT = "Backoff is in upload.py. The timeout test still fails."
HANDOFF = {"to": "codex", "summary": SUMMARY, "context": CONTEXT}


def test_codex_is_briefed_on_and_reads_a_handoff_from_claude_code(box, clients):
    clients.install("claude-code")
    clients.install("codex")

    claude = clients.claude("Hand this over to Codex.", ("create_handoff", HANDOFF))
    assert "Handoff created for codex." in claude.results[0]

    codex = clients.codex("Carry on.", ("read_handoff", {"agent": "codex"}))
    assert SUMMARY in codex.opening
    assert "To take it up, call read_handoff" in codex.opening
    assert CONTEXT in codex.results[0]
    assert box.ok("peek_handoff", agent="codex") == "No pending handoff."


@pytest.mark.parametrize(("client", "program"), [("claude-code", "claude"), ("gemini", "gemini")])
def test_the_briefing_reaches_the_model(box, clients, client, program):
    box.ok("create_handoff", **{**HANDOFF, "to": program})
    clients.install(client)

    opening = getattr(clients, program)("Carry on.").opening

    assert SUMMARY in opening
    assert "To take it up, call read_handoff" in opening
    assert "hookSpecificOutput" not in opening


def test_codex_has_the_tools_but_no_briefing_until_its_hook_is_trusted(box, clients):
    box.ok("create_handoff", **HANDOFF)
    clients.install("codex")

    codex = clients.codex("Carry on.", ("read_handoff", {"agent": "codex"}), trust_hooks=False)

    assert SUMMARY not in codex.opening
    assert CONTEXT in codex.results[0]


def test_gemini_saves_and_recalls_a_record(box, clients):
    clients.install("gemini")
    record = {"type": "decision", "title": "Queue uploads", "content": "SQLite holds the queue."}

    gemini = clients.gemini("Note it.", ("remember", record), ("recall", {"query": "uploads"}))

    assert record["content"] in gemini.results[1]
    assert record["content"] in box.ok("recall", query="uploads")


@pytest.mark.parametrize("protocol", ["legacy", "modern"])
def test_inspector_finds_every_schema_portable(box, clients, protocol):
    clients.install("claude-code")

    flags = ["--protocol-era", protocol, "--method", "tools/list", "--strict"]
    done = clients.inspector(box.user / ".claude.json", *flags)

    names = {tool["name"] for tool in json.loads(done.stdout)["tools"]}
    assert {"create_handoff", "memory_write", "recall"} <= names
