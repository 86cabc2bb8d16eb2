"""The main job in the real clients, after `crystal-host setup --yes` and nothing else."""

import json

import pytest

SUMMARY = "Finish the retry logic"
CONTEXT = "Backoff is in upload.py. The timeout test still fails."
HANDOFF = {"to": "codex", "summary": SUMMARY, "context": CONTEXT}


def test_a_handoff_goes_from_claude_code_to_codex(box, clients):
    clients.setup()

    claude = clients.claude("Hand this over to Codex.", ("create_handoff", HANDOFF))
    assert "Handoff created for codex." in claude.results[0]

    codex = clients.codex("Carry on.", ("read_handoff", {"agent": "codex"}))
    assert SUMMARY in codex.opening
    assert "To take it up, call read_handoff" in codex.opening
    assert CONTEXT in codex.results[0]
    assert box.ok("peek_handoff", agent="codex") == "No pending handoff."
    # Codex shows only the start of our instructions, and no tool's name.
    shown = codex.opening.partition("- mcp__crystal_host: ")[2].partition("\\n")[0]
    assert all(tool in shown for tool in ("remember", "recall", "create_handoff")), shown
    assert not shown.endswith("...")


def test_codex_is_not_briefed_until_its_hook_is_trusted(box, clients):
    box.ok("create_handoff", **HANDOFF)
    clients.setup("codex")

    codex = clients.codex("Carry on.", trust_hooks=False)

    assert SUMMARY not in codex.opening


def test_opencode_is_told_to_ask_for_its_briefing(box, clients):
    box.ok("create_handoff", **{**HANDOFF, "to": "opencode"})
    clients.setup("opencode")

    opencode = clients.opencode("Carry on.", ("agent-context", {}))

    assert "agent-context" in json.dumps(opencode.requests[0]["system"])
    assert SUMMARY in opencode.results[0]


def test_gemini_keeps_its_task_and_one_briefing_when_resumed(box, clients):
    box.ok("create_handoff", **{**HANDOFF, "to": "gemini"})
    clients.setup("gemini")

    first = clients.gemini("Paint the shed green.")
    resumed = clients.gemini("And then?", flags=["--resume", "latest"])

    assert first.opening.count(SUMMARY) == 1
    assert "Paint the shed green." in resumed.opening
    assert resumed.opening.count(SUMMARY) == 1


def test_a_long_chinese_briefing_reaches_codex_uncut(box, clients):
    for number in range(8):
        text = chr(ord("一") + number) * 10 + "上传队列保存在数据库里面。" * 60
        box.ok("create_handoff", to="codex", summary=text[:190], context=text[190:])
        box.ok("remember", type="decision", title=text[:190], content=text)
        box.ok("remember", type="mistake", title=text[:190], content=text)
        box.ok("task-write", title=text[:100], description=text, phase="build")
    clients.setup("codex")

    [request] = clients.codex("Carry on.").requests

    texts = [part["text"] for item in request["input"] for part in item.get("content", [])]
    [briefing] = [text for text in texts if "上传队列" in text]
    hook = box.run("hook", "session-start", "--client", "codex", "--profile", "core", input="{}")
    assert briefing == json.loads(hook.stdout)["hookSpecificOutput"]["additionalContext"]
    # Claude Code counts characters, and is given more than would have fitted.
    assert len(box.run("brief", "--client", "claude-code").stdout) > 6_400


@pytest.mark.parametrize("protocol", ["legacy", "modern"])
def test_inspector_finds_every_schema_portable(box, clients, protocol):
    # Unlike `setup`, this lists every tool.
    box.run("install", "claude-code")

    flags = ["--protocol-era", protocol, "--method", "tools/list", "--strict"]
    done = clients.inspector(box.user / ".claude.json", *flags)

    names = {tool["name"] for tool in json.loads(done.stdout)["tools"]}
    assert {"create_handoff", "memory_write", "recall"} <= names
