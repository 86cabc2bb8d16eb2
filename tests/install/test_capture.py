"""The capture hooks and their setting, through `install`, `setup` and `uninstall`."""

import json

import pytest

from crystal_host import read_json
from install.helpers import entry, files, run
from support import write


@pytest.fixture(autouse=True)
def no_server_is_started(monkeypatch):
    """`test_setup.py` has the check that ends `setup`."""
    monkeypatch.setattr("crystal_clients.installing.setup.listed_tools", lambda *_: [])


def hooks(box, client, scope="user"):
    events = json.loads(entry(box, client, scope).hook_file.read_text())["hooks"]
    return {
        name: [h["type"] for g in groups for h in g["hooks"]] for name, groups in events.items()
    }


def enabled(box):
    vault = read_json(box.home / "host.json").get("settings", {}).get("vault", {})
    return vault.get("capture", {}).get("enabled")


COMMAND, TOOL = ["command"], ["mcp_tool"]
SERVED = {"SessionStart": COMMAND, "PreCompact": COMMAND}
SERVED |= {"UserPromptSubmit": TOOL, "PostToolUse": 2 * TOOL, "Stop": TOOL}
FOR_CLAUDE = SERVED | {"PostToolUseFailure": TOOL}
GEMINI = {"BeforeAgent": COMMAND, "AfterTool": 2 * COMMAND, "AfterAgent": COMMAND}


@pytest.mark.parametrize(
    ("client", "wanted"), [("claude-code", FOR_CLAUDE), ("codex", SERVED), ("gemini", GEMINI)]
)
def test_capture_is_added_on_request_kept_and_removed(box, client, wanted):
    run("install", client)
    assert len(hooks(box, client)) == 1 and enabled(box) is None
    before = files(box.user)
    assert "Would set" in run("install", client, "--capture", "--dry-run")
    assert files(box.user) == before and enabled(box) is None

    assert "<private>" in run("install", client, "--capture")
    assert hooks(box, client) == wanted and enabled(box)
    after_tools = sum(len(types) for name, types in wanted.items() if "Tool" in name)
    assert entry(box, client).hook_file.read_text().count('"matcher"') == after_tools
    assert "nothing changed" in run("install", client)

    assert "Capture is off" in run("uninstall", client)
    assert not any(b"hooks" in data for data in files(box.user).values())
    assert read_json(box.home / "host.json") == {}


def test_capture_stays_on_while_another_project_has_its_hooks(box):
    (other := box.root / "other").mkdir()
    run("install", "codex", "--capture")
    run("install", "claude-code", "--capture", "--project", "--workspace", other)
    run("install", "codex", "--url", "https://example.com/mcp")
    assert enabled(box)
    run("uninstall", "claude-code", "--project", "--workspace", other)
    assert enabled(box) is None


def test_setup_says_what_it_captures_and_can_be_told_not_to(box):
    box.configure(settings={"vault": {"semantic": False}})
    assert "Capture stays off" in run("setup", "codex", "--yes", "--no-capture")
    assert len(hooks(box, "codex")) == 1 and enabled(box) is None
    plan = run("setup", "codex", "--dry-run")
    assert "your requests" in plan and f"under {box.home}, for 365 days" in plan
    run("setup", "codex", "--yes")
    assert hooks(box, "codex") == SERVED and enabled(box)
    assert "stays on" in run("setup", "codex", "--no-capture")


def test_a_person_who_turned_capture_off_is_overruled_only_by_the_flag(box):
    box.configure(settings={"vault": {"semantic": False, "capture": {"enabled": False}}})
    assert "since you set" in run("setup", "codex", "--yes")
    assert len(hooks(box, "codex")) == 1 and enabled(box) is False
    run("install", "codex", "--capture")
    assert enabled(box)


def test_a_server_with_only_some_sets_gets_commands_and_the_persons_keys_stay(box):
    box.configure(settings={"vault": {"semantic": False}})
    run("install", "claude-code", "--capture")
    found = entry(box, "claude-code")
    write(found.file, found.file.read_text().replace('"serve"', '"serve", "--toolsets", "vault"'))
    write(found.hook_file, found.hook_file.read_text().replace('"timeout": 10', '"timeout": 7'))
    run("setup", "claude-code", "--yes")
    assert hooks(box, "claude-code") == {
        name: COMMAND * len(types) for name, types in FOR_CLAUDE.items()
    }
    text = found.hook_file.read_text()
    assert (
        text.count('"timeout": 7') == sum(map(len, FOR_CLAUDE.values())) and '"input"' not in text
    )


def test_capture_needs_hooks(box):
    assert "added nothing" in run("install", "cursor", "--capture")
    assert enabled(box) is None
