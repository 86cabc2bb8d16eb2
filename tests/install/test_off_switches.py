"""`doctor` names each setting with which a client leaves our server or hook unused."""

import json
import subprocess

import pytest

from crystal_agents.settings import application_folder
from install.helpers import run
from support import write

US = "crystal-host"
CLAUDE, GEMINI = ".claude/settings.json", ".gemini/settings.json"


def warnings(box):
    checks = json.loads(box.command("doctor", "--json"))
    return "\n".join(check["message"] for check in checks if check["level"] == "warning")


def add_keys(path, keys):
    if isinstance(keys, str):
        return write(path, f"{path.read_text()}\n{keys}\n")
    return write(path, json.dumps((json.loads(path.read_text()) if path.exists() else {}) | keys))


@pytest.fixture(autouse=True)
def without_starting_a_server(box, monkeypatch):
    box.configure(settings={"vault": {"semantic": False}})
    monkeypatch.setattr("crystal_clients.doctor.listed_tools", lambda *_: [])


@pytest.mark.parametrize(
    ("client", "file", "keys", "named"),
    [
        ("claude-code", CLAUDE, {"deniedMcpServers": [{"serverName": US}]}, "deniedMcpServers"),
        ("claude-code", CLAUDE, {"allowedMcpServers": []}, "allowedMcpServers"),
        ("claude-code", CLAUDE, {"allowedMcpServers": [{"serverName": US}]}, None),
        ("claude-code", CLAUDE, {"disabledMcpjsonServers": [US]}, None),
        ("gemini", ".gemini/mcp-server-enablement.json", {US: {"enabled": False}}, "enabled"),
        ("gemini", GEMINI, {"mcp": {"excluded": ["Crystal-Host"]}}, "mcp.excluded"),
        (
            "gemini",
            GEMINI,
            {"hooksConfig": {"disabled": [f"/bin/{US} hook session-start"]}},
            "hooksConfig.disabled",
        ),
        ("qwen", ".qwen/settings.json", {"mcp": {"excluded": ["crystal*"]}}, "mcp.excluded"),
        ("qwen", ".qwen/settings.json", {"mcp": {"allowed": ["other"]}}, "mcp.allowed"),
        ("qwen", ".qwen/settings.json", {"mcp": {"allowed": ["*"]}}, None),
        ("copilot", ".copilot/settings.json", {"disabledMcpServers": [US]}, "disabledMcpServers"),
        ("codex", ".codex/config.toml", "[features]\nhooks = false", "features.hooks"),
        ("codex", ".codex/config.toml", "[features]\ncodex_hooks = false", "features.codex_hooks"),
        ("codex", ".codex/config.toml", "[features]\nhooks = true\ncodex_hooks = false", None),
    ],
)
def test_a_switch_is_named_with_its_file(box, client, file, keys, named):
    run("install", client)
    path = add_keys(box.user / file, keys)
    assert f"`{named}` in {path}" in warnings(box) if named else "switched" not in warnings(box)


@pytest.mark.parametrize(
    ("client", "file", "event"),
    [
        ("claude-code", CLAUDE, "PostToolUseFailure"),
        ("codex", ".codex/hooks.json", "Stop"),
        ("gemini", GEMINI, "AfterTool"),
    ],
)
def test_a_hook_that_capture_lacks_is_named(box, client, file, event):
    run("install", client, "--capture")
    assert "lacks our hook" not in warnings(box)
    hooks = json.loads((box.user / file).read_text())["hooks"]
    del hooks[event]
    assert f"{add_keys(box.user / file, {'hooks': hooks})} lacks our hook at {event}." in warnings(
        box
    )


def test_geminis_rule_of_trust_for_the_nearest_folder_counts(box):
    run("install", "gemini")
    file = add_keys(
        box.user / ".gemini/trustedFolders.json", {str(box.workspace.parent): "DO_NOT_TRUST"}
    )
    assert f"`DO_NOT_TRUST` in {file}" in warnings(box)
    add_keys(file, {str(box.workspace / "web"): "TRUST_PARENT"})
    assert "switched" not in warnings(box)
    add_keys(file, {str(box.workspace): "DO_NOT_TRUST"})
    assert "switched" in warnings(box)
    add_keys(box.user / GEMINI, {"security": {"folderTrust": {"enabled": False}}})
    assert "switched" not in warnings(box)


def test_vs_codes_ban_on_servers_is_named(box):
    run("install", "vscode")
    path = application_folder("Code") / "User" / "settings.json"
    write(path, '{\n  // By the firm\n  "chat.mcp.access": "none",\n}')
    assert f"`chat.mcp.access` in {path}" in warnings(box)


def test_an_entry_that_cline_has_disabled_is_named(box):
    run("install", "cline")
    path = box.user / ".cline" / "data" / "settings" / "cline_mcp_settings.json"
    write(path, path.read_text().replace('"command"', '"disabled": true, "command"'))
    assert f"`disabled` in {path}" in warnings(box)


def test_claude_codes_choice_for_a_repository_holds_in_its_worktrees_only(box, monkeypatch):
    def git(*words):
        subprocess.run(["git", "-c", "user.name=A", "-c", "user.email=a@b", *words], check=True)

    run("install", "claude-code")
    git("init")
    git("commit", "--allow-empty", "-m", "Begin")
    git("worktree", "add", "../side")
    projects = {box.workspace.as_posix(): {"disabledMcpServers": [US]}}
    add_keys(box.user / ".claude.json", {"projects": projects})
    for folder, is_off in {"workspace/deep": True, "side": True, "other": False}.items():
        (box.root / folder).mkdir(exist_ok=True)
        monkeypatch.chdir(box.root / folder)
        assert ("disabledMcpServers" in warnings(box)) == is_off


def test_a_rejected_project_server_is_named(box):
    run("install", "claude-code", "--project")
    add_keys(box.workspace / ".claude/settings.local.json", {"disabledMcpjsonServers": [US]})
    assert "disabledMcpjsonServers" in warnings(box)


def test_a_hook_that_was_disabled_in_codex_is_named_if_it_is_ours(box):
    run("install", "codex")
    for group, is_ours in ((1, False), (0, True)):
        key = json.dumps(f"{box.user / '.codex/hooks.json'}:session_start:{group}:0")
        add_keys(box.user / ".codex/config.toml", f"[hooks.state.{key}]\nenabled = false")
        assert ("hooks.state" in warnings(box)) == is_ours


def test_a_project_may_switch_the_users_entry_off(box):
    run("install", "codex")
    write(box.workspace / ".codex/config.toml", f"[mcp_servers.{US}]\nenabled = false\n")
    assert "codex (project): its entry is off" in warnings(box)
