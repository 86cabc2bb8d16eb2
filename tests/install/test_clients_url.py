"""`install --url`, and what the other commands make of its entries."""

import json
import re
import select
import socket
import tomllib
from itertools import chain

import pytest
from click.testing import CliRunner

from crystal_agents.clients import client_named
from crystal_clients.doctor import entry_checks
from crystal_clients.entries import installed_entries
from crystal_host import HostError
from crystal_host.cli.root import root
from support import write

URL = "https://memory.example.com/mcp"
SENT = {"X-Crystal-Repo": "caf%C3%A9%20%24X%2F1", "X-Crystal-Attach": "a,b"}
PLAIN = {"headers": {"Authorization": "Bearer ${MINE}", **SENT}}
PREFIXED = {"headers": {"Authorization": "Bearer ${env:MINE}", **SENT}}
SHAPES = {
    "claude-code": {"type": "http", **PLAIN},
    "codex": {"bearer_token_env_var": "MINE", "http_headers": SENT},
    "gemini": {"type": "http", **PLAIN},
    "cursor": PREFIXED,
    "vscode": {"type": "http", **PREFIXED},
}


def run(*arguments, ok=True):
    done = CliRunner().invoke(root, list(arguments))
    assert (done.exit_code == 0) == ok, (done.output, done.exception)
    return done.output + (str(done.exception) if isinstance(done.exception, HostError) else "")


def found(box, client):
    return next(one for one in installed_entries(box.host) if one.client == client)


def entry(box, client):
    loads = tomllib.loads if client == "codex" else json.loads
    settings = loads(found(box, client).file.read_text("utf-8"))
    return settings.get(client_named(client).servers_key, {}).get("crystal-host")


@pytest.mark.parametrize("client", SHAPES)
def test_each_client_gets_its_own_shape_and_switching_leaves_nothing_stale(box, client):
    flags = ["--url", URL, "--token-env", "MINE", "--repo", "café $X/1", "--attach=a", "--attach=b"]
    run("install", client)
    local = entry(box, client), found(box, client)

    run("install", client, *flags)
    assert entry(box, client) == {"url": URL, **SHAPES[client]}
    assert (found(box, client).token_env, found(box, client).hook) == ("MINE", local[1].hook)
    assert found(box, client).hooks_agree
    assert URL in run("install")
    assert "nothing changed" in run("install", client, *flags)

    run("install", client, "--url", URL, "--repo", "")
    assert "X-Crystal" not in str(entry(box, client))

    run("install", client, *flags)
    run("install", client)
    assert (entry(box, client), found(box, client)) == local

    run("install", client, *flags)
    run("uninstall", client)
    assert entry(box, client) is None


def test_a_users_own_keys_stay_unless_they_belong_to_the_other_transport(box):
    text = '[mcp_servers.crystal-host]\ncommand = "x"\ncwd = "y"\ntool_timeout_sec = 9\n'
    write(box.user / ".codex/config.toml", text + '[mcp_servers.crystal-host.env]\nA = "b"\n')
    run("install", "codex", "--url", URL)
    assert set(entry(box, "codex")) == {
        "url",
        "bearer_token_env_var",
        "tool_timeout_sec",
    }


def test_a_written_token_is_replaced_and_never_shown(box, monkeypatch):
    monkeypatch.setenv("CRYSTAL_TOKEN", "s3cret")
    headers = {"authorization": "Bearer s3cret", "X-Proxy": "s3cret too"}
    old = {"url": "https://me:s3cret@example.com/mcp?k=s3cret", "headers": headers}
    write(box.user / ".claude.json", json.dumps({"mcpServers": {"crystal-host": old}}))

    diff = run("install", "claude-code", "--url", URL, "--dry-run")
    assert URL in diff
    assert "s3cret" not in diff + run("install") + run("install", "--json")

    run("install", "claude-code", "--url", URL)
    wanted = {"Authorization": "Bearer ${CRYSTAL_TOKEN}", "X-Proxy": "s3cret too"}
    assert entry(box, "claude-code")["headers"] == wanted


@pytest.mark.parametrize("flags", [[], ["--project"]])
def test_the_repository_is_the_workspaces_with_a_warning_at_user_scope(box, flags):
    write(box.workspace / ".git/config", '[remote "origin"]\nurl = ../shop.git\n')
    output = run("install", "cursor", "--url", URL, *flags)
    assert "repository 'shop'" in output
    assert ("every project" in output) == (not flags)
    file = (box.workspace if flags else box.user) / ".cursor/mcp.json"
    assert '"X-Crystal-Repo": "shop"' in file.read_text()


@pytest.mark.parametrize(
    ("site", "warns"),
    [
        ("http://example.com", True),
        ("http://127.0.0.1.example.com", True),
        ("https://example.com", False),
        ("http://LOCALHOST:1", False),
        ("http://127.0.0.1:1", False),
        ("http://[::1]:1", False),
    ],
)
def test_plain_http_warns_beyond_loopback(site, warns):
    assert ("unencrypted" in run("install", "cursor", "--url", f"{site}/mcp")) == warns


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["claude-desktop", "--url", URL], "only local commands"),
        (["--url", URL], "Name the client"),
        (["codex", "--repo", ""], "need --url"),
        (["codex", "--url", URL, "--token-env", "s3cret"], "not the token itself"),
        (["codex", "--url", URL, "--repo", "a\nb"], "printable"),
        (["codex", "--url", URL, "--attach", "a,b"], "--attach takes"),
        *(
            (["codex", "--url", url], "--url needs")
            for url in ("", "a:1", "http://[", "http://a:x", "http://u:s3cret@a", URL + "?s3cret")
        ),
    ],
)
def test_bad_input_is_explained_and_writes_nothing(box, arguments, message):
    output = run("install", *arguments, ok=False)
    assert message in output
    assert "s3cret" not in output
    assert not list(box.user.iterdir())


def test_doctor_judges_url_entries_without_a_request(box):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        run("install", "codex", "--url", url, "--token-env", "MINE")
        run("install", "gemini", "--url", url)
        output = box.run("doctor", env={"MINE": "s3cret"}).stdout
        assert not select.select([listener], [], [], 0)[0]
    assert f"codex (user): uses {url} (not contacted)" in output
    assert f"gemini (user): uses {url}. CRYSTAL_TOKEN is not set" in output
    assert "s3cret" not in output


def hooks(box, client):
    return json.loads(found(box, client).hook_file.read_text())["hooks"]


@pytest.mark.parametrize(
    ("client", "event", "tools"),
    [
        ("claude-code", "PostToolUse", ["Edit", "mcp__crystal-host__recall"]),
        ("codex", "PostToolUse", ["apply_patch", "mcp__crystal_host__recall"]),
        ("gemini", "AfterTool", ["replace", "mcp_crystal-host_recall"]),
    ],
)
def test_capture_hooks_are_commands_that_also_follow_our_tools(box, client, event, tools):
    run("install", client, "--capture")
    local = hooks(box, client)

    assert "Sessions do not" in run("install", client, "--url", URL, "--capture")
    assert "nothing changed" in run("install", client, "--url", URL)
    for group in chain.from_iterable(hooks(box, client).values()):
        assert [URL in hook["command"] for hook in group["hooks"]] == [True]
    assert all(re.search(hooks(box, client)[event][0]["matcher"], tool) for tool in tools)

    run("install", client)
    assert hooks(box, client) == local
    run("install", client, "--url", URL, "--capture")
    assert "Capture is off" in run("install", client, "--url", "https://other.example.com/mcp")
    assert len(hooks(box, client)) == 1


def test_setup_keeps_an_entrys_options_and_leaves_other_servers_alone(box):
    run("install", "codex", "--url", URL, "--token-env", "MINE", "--repo", "café", "--attach=a")
    run("install", "gemini", "--url", "https://other.example.com/mcp")
    run("install", "claude-code")
    before = entry(box, "codex")
    clients = ["codex", "gemini", "claude-code", "claude-desktop"]

    output = run("setup", *clients, "--url", URL, "--yes")

    assert before.items() <= entry(box, "codex").items()
    assert "in place of the local one" in output and "CRYSTAL_TOKEN is not set" in output
    assert output.count("left alone") == 2 and "X-Crystal" not in str(entry(box, "claude-code"))
    assert "need --url" in run("setup", "--repo", "shop", ok=False)


def test_doctor_tells_hooks_that_would_not_reach_the_entrys_server(box):
    def findings():
        return " ".join(check.message for check in entry_checks(box.host, found(box, "codex")))

    run("install", "codex", "--url", URL)
    for file in (box.home / "host" / "links").iterdir():
        file.unlink()
    assert "send no token" in findings()
    file = found(box, "codex").hook_file
    file.write_text(file.read_text().replace("memory.", "other."))
    assert "another server" in findings()
    file.unlink()
    assert "An earlier release" in findings()
