"""What `setup` and `doctor` say is what happens, also after the person has edited the files."""

import json
import sys

import pytest

from install.helpers import allowed, entry, files, run
from support import write

CLAUDE, CODEX, GEMINI = ".claude/settings.json", ".codex/config.toml", ".gemini/settings.json"


@pytest.fixture(autouse=True)
def without_a_download(box):
    box.configure(settings={"vault": {"semantic": False}})


def client_checks(box):
    checks = json.loads(box.run("doctor", "--json", check=False).stdout)
    return [check for check in checks if check["area"] == "Clients"]


@pytest.mark.parametrize(
    ("client", "file", "rule"),
    [
        ("claude-code", CLAUDE, '"mcp__crystal-host__remember",'),
        ("codex", CODEX, '[mcp_servers.crystal-host.tools.remember]\napproval_mode = "approve"'),
    ],
)
def test_the_plan_names_a_deleted_rule_and_nothing_else(box, client, file, rule):
    run("install", client, "--profile", "core", "--allow", "--capture")
    path = box.user / file
    write(path, path.read_text().replace(rule, ""))
    assert "remember" not in allowed(box, client)
    assert "+(allow remember)" in run("install", client, "--allow", "--dry-run")
    if client == "claude-code":
        assert "runs remember, and a headless run refuses it." in run("install", client)

    output = run("setup", client, "--yes")
    assert output.startswith(f"{client}: in {path}\n  allow without asking: remember\nCapture")
    assert "/hooks" not in output and "remember" in allowed(box, client)


def test_the_plan_says_that_the_profile_shrinks_and_which_rules_go(box):
    run("install", "claude-code", "--profile", "full", "--allow")
    before = allowed(box, "claude-code")
    output = run("setup", "claude-code", "--yes")
    gone = ", ".join(sorted(before - allowed(box, "claude-code")))
    assert "from full to core" in output and f"remove the rules that allow: {gone}\n" in output


@pytest.mark.parametrize(
    ("client", "file", "settings", "named", "usable"),
    [
        ("gemini", GEMINI, {"mcp": {"allowed": ["other"]}}, "mcp.allowed", False),
        ("gemini", GEMINI, {"mcp": {"excluded": ["crystal-host"]}}, "mcp.excluded", False),
        ("gemini", GEMINI, {"hooksConfig": {"enabled": False}}, "hooksConfig.enabled", True),
        (
            "claude-code",
            CLAUDE,
            {"permissions": {"deny": ["mcp__crystal-host"]}},
            "permissions.deny",
            False,
        ),
        ("claude-code", CLAUDE, {"disableAllHooks": True}, "disableAllHooks", True),
    ],
)
def test_a_setting_that_switches_us_off_is_named(box, client, file, settings, named, usable):
    path = write(box.user / file, json.dumps(settings))
    output = run("setup", client, "--yes")
    assert f"`{named}` in {path}" in output and (": ready" in output) == usable
    levels = {check["level"] for check in client_checks(box)}
    assert "warning" in levels and ("ok" in levels) == usable


def test_a_project_can_switch_hooks_on_again(box):
    write(box.user / CLAUDE, '{"disableAllHooks": true}')
    write(box.workspace / CLAUDE, '{"disableAllHooks": false}')
    assert "switched off" not in run("install", "claude-code")


def test_every_refused_tool_is_named_with_its_file(box):
    denied = ["mcp__crystal-host__*_*", "mcp__crystal-host__re*"]
    path = write(box.user / CLAUDE, json.dumps({"permissions": {"deny": denied}}))
    [line] = [line for line in run("install", "claude-code").splitlines() if "own rules" in line]
    assert "remember" in line and "recall" in line and str(path) in line


def test_uninstall_removes_the_files_that_setup_made_unless_they_hold_more(box):
    clients = ["claude-code", "codex", "gemini", "opencode", "cursor"]
    run("setup", *clients, "--yes")
    config = box.user / CODEX
    write(config, "# mine\n" + config.read_text())
    for client in clients:
        run("uninstall", client)
    assert list(files(box.user)) == [config] and "# mine" in config.read_text()


def test_doctor_starts_only_the_users_entries_for_this_program_and_home(box):
    run("install", "codex", "--profile", "core")
    run("install", "claude-code", "--project")
    run("install", "gemini", "--home", box.root / "other")
    another = {"command": sys.executable, "args": entry(box, "codex").args}
    write(box.user / ".cursor/mcp.json", json.dumps({"mcpServers": {"crystal-host": another}}))
    checks = client_checks(box)
    started = [check["message"] for check in checks if "It starts" in check["message"]]
    assert started == ["codex (user): It starts, with the core profile and 9 tools."]
    assert "broken" not in {check["level"] for check in checks}
