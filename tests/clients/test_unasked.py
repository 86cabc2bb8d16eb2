"""After `setup` alone, each real client's model is told of memories that nobody asked for."""

import json

import pytest

from clients.steps import Write
from support import write


@pytest.mark.parametrize(
    "agent", ["claude-code", "codex", "gemini", "opencode", "copilot", "qwen", "cline"]
)
def test_a_prompt_and_a_file_bring_their_memories(box, clients, agent):
    clients.setup(agent)
    file = write(box.workspace / "cones.txt", "6\n")
    # These fill the briefing, so that it has no room for the two that are to come unasked.
    for number in range(20):
        box.ok("remember", title=f"Rule {number}", content="word " * 120, importance=5)
    minor = {"type": "mistake", "importance": 1}
    box.ok("remember", title="Glaze crawls on dusty bisque", content="Sponge it. " * 40, **minor)
    box.ok("remember", title="Cone limit", content="Stop at six. " * 40, files=[file.name], **minor)
    # Claude Code will not overwrite a file that it has not read.
    file.unlink()

    session = clients.ask(agent, "Why does the glaze crawl on bisque?", Write(file, "7\n"))

    assert "Sponge it." in session.opening.partition("may bear on this request")[2]
    assert "Stop at six." not in session.opening
    assert "Stop at six." in json.dumps(session.requests[-1]).partition("cite a file")[2]
    assert "client-event" not in session.opening.replace("_", "-")
