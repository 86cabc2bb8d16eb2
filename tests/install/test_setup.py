"""`setup`, on real files and with the real server."""

import json
import os
import subprocess
import sys

import pytest

from crystal_host import HostError
from install.helpers import CORE, allowed, entry, files, run, set_up_as_0_1
from support import COMMAND, write


@pytest.fixture(autouse=True)
def only_the_sandboxs_clients(box, monkeypatch):
    monkeypatch.setenv("PATH", str(box.root / "nowhere"))
    box.configure(settings={"vault": {"semantic": False}})


def test_the_clients_that_are_found_are_set_up_and_checked_once(box):
    for folder in (".claude", ".codex", ".gemini"):
        (box.user / folder).mkdir()
    output = run("setup", "--yes")
    for client in ("claude-code", "codex", "gemini"):
        assert f"{client}: ready, with 9 tools." in output
        assert entry(box, client).hook and entry(box, client).profile == "core"
        assert allowed(box, client) == CORE
    assert not entry(box, "cursor").command
    for left in ("Restart claude-code, codex, gemini", "/hooks", "folders that you trust"):
        assert left in output

    before = files(box.user)
    again = run("setup")
    assert again.count("already set up") == 3 and "Restart" not in again
    assert files(box.user) == before


def test_nothing_is_written_in_a_dry_run_or_without_a_terminal(box):
    before = files(box.root)
    output = run("setup", "codex", "--dry-run")
    assert "config.toml" in output and "remember" in output
    with pytest.raises(HostError, match="add --yes"):
        run("setup", "codex")
    assert files(box.root) == before


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
@pytest.mark.parametrize("answer", ["y", "n"])
def test_it_asks_once_and_keeps_what_a_client_wrote_meanwhile(box, answer):
    keyboard, terminal = os.openpty()
    command = [*COMMAND, "setup", "claude-code", "codex"]
    with subprocess.Popen(command, stdin=terminal, stdout=subprocess.PIPE) as process:
        shown = b""
        while b"Go ahead?" not in shown and (more := process.stdout.read1()):
            shown += more
        assert not files(box.user)
        write(box.user / ".claude.json", '{"numStartups": 1}')
        os.write(keyboard, f"{answer}\n".encode())
        assert b"Go ahead?" not in process.communicate(timeout=60)[0]
    os.close(keyboard)
    os.close(terminal)
    assert process.returncode == (answer == "n")
    assert bool(entry(box, "claude-code").command) == (answer == "y")
    assert "numStartups" in (box.user / ".claude.json").read_text()


def test_one_clients_broken_file_does_not_stop_the_others(box):
    write(box.user / ".claude/settings.json", "{")
    (box.user / ".codex").mkdir()
    done = box.run("setup", "--yes", check=False)
    assert done.returncode == 1
    assert "settings.json is not valid JSON" in done.stderr and "codex: ready" in done.stdout
    assert not (box.user / ".claude.json").exists()


def test_an_entry_whose_server_does_not_start_fails_the_run(box):
    set_up_as_0_1(box, "--toolsets", "gone")
    done = box.run("setup", "codex", "--yes", check=False)
    assert done.returncode == 1 and "'gone' was not found" in done.stderr


def test_release_0_1_counts_as_working_and_is_upgraded_without_doubling(box):
    options = ("--workspace", str(box.workspace), "--attach", "crystal-memory")
    set_up_as_0_1(box, *options)
    config, settings = box.user / ".codex/config.toml", box.user / ".gemini/settings.json"
    write(config, config.read_text() + "tool_timeout_sec = 9\n")
    write(settings, settings.read_text().replace("10000", "7000"))
    checks = [c for c in json.loads(box.run("doctor", "--json").stdout) if c["area"] == "Clients"]
    assert {check["level"] for check in checks} == {"ok", "note"}
    assert sum("earlier release" in c["message"] and "setup" in c["fix"] for c in checks) == 2

    run("setup", "--yes")
    for client in ("codex", "gemini"):
        found = entry(box, client)
        assert found.args[-9:] == ("serve", "--home", str(box.home), "--profile", "core", *options)
        assert found.hook_file.read_text().count("session-start") == 1
        assert not found.outdated
    assert "required" not in config.read_text() and "tool_timeout_sec = 9" in config.read_text()
    hooks = json.loads(settings.read_text())["hooks"]
    [group] = hooks["BeforeAgent"]
    assert "SessionStart" not in hooks and group["hooks"][0]["timeout"] == 7000


def test_a_project_installation_is_upgraded_where_it_is(box):
    (box.user / ".claude").mkdir()
    run("install", "claude-code", "--project")
    run("setup", "--yes")
    assert allowed(box, "claude-code", "project") == CORE
    assert not files(box.user)


def test_an_entry_that_came_with_the_repository_is_neither_changed_nor_run(box):
    shared = {"mcpServers": {"crystal-host": {"command": "crystal-host", "args": ["serve"]}}}
    write(box.workspace / ".mcp.json", json.dumps(shared))
    before = files(box.workspace)
    assert "claude-code: ready" in run("setup", "claude-code", "--yes")
    assert files(box.workspace) == before


def test_an_entry_for_another_server_is_left_alone(box):
    run("install", "codex", "--url", "https://example.com/mcp")
    run("install", "gemini", "--home", box.root / "other")
    wrapped = {"command": "ssh", "args": ["desk", "crystal-host", "serve"]}
    write(box.user / ".cursor/mcp.json", json.dumps({"mcpServers": {"crystal-host": wrapped}}))
    by_variable = {"command": "crystal-host", "args": ["serve"], "env": {"CRYSTAL_HOME": "~/b"}}
    write(box.user / ".claude.json", json.dumps({"mcpServers": {"crystal-host": by_variable}}))
    before = files(box.user)
    output = run("setup", "--yes")
    assert "the server at https://example.com/mcp" in output and "through ssh" in output
    assert output.count("uses another home") == 2
    assert files(box.user) == before


def test_an_entry_that_the_person_switched_off_stays_off_and_is_reported(box):
    set_up_as_0_1(box)
    config = box.user / ".codex/config.toml"
    write(config, config.read_text() + "enabled = false\n")
    output = run("setup", "codex", "--yes")
    assert "its entry is off" in output and "ready" not in output
    assert "enabled = false" in config.read_text()


def test_a_plugins_steps_are_planned_then_run_and_one_may_fail(box, monkeypatch):
    site = box.root / "site"
    write(site / "steps-1.dist-info/METADATA", "Name: steps\nVersion: 1\n")
    write(site / "steps-1.dist-info/entry_points.txt", "[crystal_host]\nsteps = their_steps\n")
    source = """from crystal_host import HostError, SetupStep, hookimpl
def fail():
    raise HostError("No network.")
@hookimpl
def crystal_setup():
    return [SetupStep("Fetch it.", fail), SetupStep("Tidy up.", lambda: "Tidied.")]
"""
    write(site / "their_steps.py", source)
    monkeypatch.syspath_prepend(site)
    planned = run("setup", "--dry-run")
    assert "No client was found" in planned and "Tidy up." in planned and "Tidied." not in planned
    done = run("setup", "--yes")
    assert "No network." in done and "Tidied." in done
