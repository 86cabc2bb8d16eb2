"""`install` and `uninstall`, on real files in a scratch user folder."""

import codecs
import json
import os
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from crystal_agents.clients import installable_names
from crystal_agents.editing import SettingsFile as Document
from crystal_agents.editing import jsonc
from crystal_clients.launch import hook_event, shell_line
from crystal_host import HostError
from install.helpers import entry, files, run
from support import text_of, write

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX")
APPS = {"win32": "AppData/Roaming", "darwin": "Library/Application Support"}.get(
    sys.platform, ".config"
)
JSONC = '// mine\n{\n\t"mcpServers": {\n\t\t"é": {"env": {"K": "s3cret"}}, // why\n\t},\n}\n'
TOML = '# mine\n[mcp_servers.other]\nenv = { K = "s3cret" } # why\n\n# next\n[tui]\na = 1\n'


@pytest.mark.parametrize(
    ("client", "file", "key", "hook"),
    [
        ("claude-code", "user/.claude.json", "mcpServers", True),
        ("claude-code", "workspace/.mcp.json", "mcpServers", True),
        ("codex", "user/.codex/config.toml", "mcp_servers", True),
        ("codex", "workspace/.codex/config.toml", "mcp_servers", True),
        ("gemini", "user/.gemini/settings.json", "mcpServers", True),
        ("gemini", "workspace/.gemini/settings.json", "mcpServers", True),
        ("cursor", "user/.cursor/mcp.json", "mcpServers", False),
        ("cursor", "workspace/.cursor/mcp.json", "mcpServers", False),
        ("vscode", f"user/{APPS}/Code/User/mcp.json", "servers", False),
        ("vscode", "workspace/.vscode/mcp.json", "servers", False),
        ("claude-desktop", f"user/{APPS}/Claude/claude_desktop_config.json", "mcpServers", False),
    ],
)
def test_install_adds_one_entry_and_uninstall_removes_it(box, client, file, key, hook):
    scope, flags = ("user", []) if file.startswith("user") else ("project", ["--project"])
    run("install", client, *flags)
    loads = tomllib.loads if client == "codex" else json.loads
    ours = loads((box.root / file).read_text("utf-8"))[key]["crystal-host"]
    assert Path(ours["command"]).is_absolute()
    assert ours["args"][ours["args"].index("--home") + 1] == str(box.home)
    assert "required" not in ours
    assert ("--workspace" in ours["args"]) == (scope == "project" and not hook)
    found = entry(box, client, scope)
    assert (found.command, list(found.args), found.hook) == (ours["command"], ours["args"], hook)

    before = files(box.root)
    assert "nothing changed" in run("install", client, *flags)
    assert files(box.root) == before

    run("uninstall", client, *flags)
    assert loads((box.root / file).read_text("utf-8")) == {}
    assert not entry(box, client, scope).hook
    assert "nothing changed" in run("uninstall", client, *flags)


@pytest.mark.anyio
async def test_the_entry_starts_a_server_on_the_same_home_with_a_bare_environment(box):
    from mcp import Client, StdioServerParameters

    source = "from crystal_host import tool\n@tool()\ndef hi() -> str:\n  'Hi.'\n  return 'here'\n"
    box.add_set("mine", source)
    box.run("install", "codex")
    found = entry(box, "codex")
    server = StdioServerParameters(
        command=found.command, args=list(found.args), env={"HF_HUB_OFFLINE": "1"}
    )
    async with Client(server) as client:
        assert text_of(await client.call_tool("hi", {})) == "here"


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("mark", "encoding"),
    [(b"", "utf-8"), (codecs.BOM_UTF8, "utf-8"), (codecs.BOM_UTF16_LE, "utf-16-le")],
)
@pytest.mark.parametrize(("client", "text"), [("gemini", JSONC), ("codex", TOML)], ids=["j", "t"])
def test_a_file_is_backed_up_and_comes_back_exactly(box, client, text, mark, encoding, newline):
    data = mark + text.replace("\n", newline).encode(encoding)
    path = write(entry(box, client).file, data)
    run("install", client)
    assert "\n" not in path.read_bytes().decode(encoding).replace(newline, "")
    assert entry(box, client).command
    assert list(files(box.home / "host" / "backups").values()) == [data]
    run("uninstall", client)
    assert path.read_bytes() == data


@pytest.mark.parametrize("text", ["", "// only this", '{"mcpServers": null, "hooks": null}'])
def test_a_file_with_no_settings_is_filled_in(box, text):
    write(box.user / ".gemini/settings.json", text)
    run("install", "gemini")
    assert entry(box, "gemini").command and entry(box, "gemini").hook


def test_the_users_keys_and_hooks_survive_an_update_and_only_ours_are_removed(box):
    theirs = {"type": "command", "command": "crystal-host hook session-start && echo hi"}
    stale = {"command": "/old/crystal-host hook session-start --client gemini", "timeout": 5}
    settings = {
        "mcpServers": {"crystal-host": {"url": "http://127.0.0.1", "trust": True}},
        "hooks": {"BeforeAgent": [{"matcher": "startup", "hooks": [stale, theirs]}, 7]},
    }
    path = write(box.user / ".gemini/settings.json", json.dumps(settings))
    run("install", "gemini")
    now = json.loads(path.read_text())
    assert set(now["mcpServers"]["crystal-host"]) == {"trust", "command", "args"}
    [group, _] = now["hooks"]["BeforeAgent"]
    assert group["hooks"][0]["timeout"] == 5 and str(box.home) in group["hooks"][0]["command"]
    run("uninstall", "gemini")
    left = [{"matcher": "startup", "hooks": [theirs]}, 7]
    assert json.loads(path.read_text()) == {"hooks": {"BeforeAgent": left}}


@pytest.mark.parametrize(
    ("client", "file", "text", "problem"),
    [
        ("claude-code", ".claude/settings.json", "{", "not valid JSON"),
        ("claude-code", ".claude/settings.json", '{"hooks": {"SessionStart": {}}}', "a list"),
        ("claude-code", ".claude.json", "[]", "JSON object"),
        ("claude-code", ".claude.json", '{"mcpServers": []}', "must be an object"),
        ("claude-code", ".claude.json", b'{"\xff": 1}', "UTF-8"),
        ("codex", ".codex/config.toml", "a = ", "not valid TOML"),
        ("codex", ".codex/config.toml", "[[mcp_servers]]", "must be a table"),
        ("codex", ".codex/hooks.json/x", "", "not a regular file"),
    ],
)
def test_one_bad_file_leaves_all_of_a_clients_files_alone(box, client, file, text, problem):
    write(box.user / file, text)
    before = files(box.root)
    for command in ("install", "uninstall"):
        with pytest.raises(HostError, match=problem):
            run(command, client)
    assert files(box.root) == before
    assert problem in entry(box, client).problem
    assert problem in run("install")


def test_a_file_in_place_of_a_folder_is_found_before_any_write(box):
    write(box.user / ".claude", "")
    with pytest.raises(HostError, match="not a folder"):
        run("install", "claude-code")
    assert not (box.user / ".claude.json").exists()


def test_a_file_that_changed_since_it_was_read_is_not_overwritten(box):
    document = Document(path := write(box.user / "a.json", "{}"))
    write(path, "[]")
    with pytest.raises(HostError, match="just changed"):
        document.save(b"1", box.home)
    assert path.read_text() == "[]"


@pytest.mark.parametrize(("command", "sign"), [("install", "+"), ("uninstall", "-")])
@pytest.mark.parametrize(
    ("client", "text"),
    [
        ("gemini", '{"mcpServers":{"o":{"args":["s3cret"]},"crystal-host":{"env":"s3cret"}}}'),
        ("codex", TOML + '[mcp_servers.crystal-host]\nenv = { K = "s3cret" }\n'),
    ],
)
def test_a_dry_run_shows_the_change_without_secrets(box, client, text, command, sign):
    write(entry(box, client).file, text)
    if command == "uninstall":
        run("install", client)
    before = files(box.root)
    output = run(command, client, "--dry-run")
    changed = "".join(line for line in output.splitlines() if line.startswith(sign))
    assert '"serve"' in changed and "session-start" in changed
    assert "s3cret" not in output
    assert files(box.root) == before


@posix
def test_a_link_and_the_mode_of_its_target_stay(box):
    target = write(box.root / "dotfiles/claude.json", "{}")
    target.chmod(0o664)
    (box.user / ".claude.json").symlink_to(target)
    run("install", "claude-code")
    assert "mcpServers" in jsonc.loads(target.read_text())
    assert target.stat().st_mode & 0o777 == 0o664


def test_a_project_link_that_leaves_the_workspace_is_refused(box):
    (box.workspace / ".mcp.json").symlink_to(write(box.user / "other.json", "{}"))
    with pytest.raises(HostError, match="leads out of the workspace"):
        run("install", "claude-code", "--project")


@pytest.mark.parametrize(
    ("variable", "client", "names"),
    [
        ("CLAUDE_CONFIG_DIR", "claude-code", {".claude.json", "settings.json"}),
        ("CODEX_HOME", "codex", {"config.toml", "hooks.json"}),
        ("GEMINI_CLI_HOME", "gemini", {".gemini"}),
    ],
)
def test_a_clients_own_variable_moves_its_files(box, monkeypatch, variable, client, names):
    monkeypatch.setenv(variable, str(box.root / "moved"))
    run("install", client)
    assert set(os.listdir(box.root / "moved")) == names
    assert not files(box.user)


@posix
def test_a_shell_reads_an_awkward_home_in_the_hook_as_one_word(box):
    home = box.root / 'it\'s $HOME; `a` & "é" #'
    for _ in range(2):
        run("install", "gemini", "--home", home)
    [group] = json.loads(entry(box, "gemini").file.read_bytes())["hooks"]["BeforeAgent"]
    script = "printf '%s\\n' " + group["hooks"][0]["command"]
    words = subprocess.check_output(["sh", "-c", script], encoding="utf-8").splitlines()
    assert words[-6:] == ["hook", "session-start", "--client", "gemini", "--home", str(home)]


@pytest.mark.parametrize("powershell", [False, True])
@pytest.mark.parametrize(
    "program", [[r"C:\O'Neil x\crystal-host.exe"], shlex.split("/bin/python -P -m crystal_host")]
)
def test_our_hook_is_recognised_in_each_form(program, powershell):
    words = [*program, "hook", "session-start"]
    assert hook_event({"command": shell_line(words, powershell)})
    assert not hook_event({"command": shell_line(["echo", *words], powershell)})


def test_attachments_are_checked_and_passed_to_the_server(box):
    with pytest.raises(HostError, match="Did you mean 'crystal-memory'"):
        run("install", "codex", "--attach", "crystal-memry")
    assert not files(box.user)
    run("install", "codex", "--attach", "crystal-memory")
    assert entry(box, "codex").args[-2:] == ("--attach", "crystal-memory")


def test_a_projects_attachment_is_refused_for_the_user_scope(box):
    write(box.workspace / ".crystal/prompt-attachments/ours/prompt.json", "{}")
    write(box.workspace / ".crystal/prompt-attachments/ours/work.md", "Be brief.")
    run("trust")
    with pytest.raises(HostError, match="Add --project"):
        run("install", "codex", "--attach", "ours")
    run("install", "codex", "--attach", "ours", "--project")


def test_claude_desktop_takes_a_workspace_but_has_no_project_scope(box):
    with pytest.raises(HostError, match="no project settings"):
        run("install", "claude-desktop", "--project")
    run("install", "claude-desktop", "--workspace", box.workspace)
    assert entry(box, "claude-desktop").args[-2:] == ("--workspace", str(box.workspace))


def test_the_listing_says_which_clients_are_present(box, monkeypatch):
    monkeypatch.setenv("PATH", str(box.root / "nowhere"))
    (box.user / ".cursor").mkdir()
    listed = json.loads(run("install", "--json"))
    assert {one["client"] for one in listed} == set(installable_names())
    assert {one["client"] for one in listed if one["present"]} == {"cursor"}
