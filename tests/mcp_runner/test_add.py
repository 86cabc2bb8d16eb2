"""`tools add` and `tools remove`, and the manifests that they deal in."""

import json
import os
import shutil
import subprocess
import sys

import psutil
import pytest

from crystal_host import Caller, Host
from crystal_mcp.doctor import server_checks
from crystal_mcp.secrets import Secrets
from crystal_mcp.server_set import ServerKeys
from mcp_runner.adding import SCRIPT, Listing, cli, listed, refusal, tool
from support import write

SECRET = "hunter2hunter2"
GENERATED = "f3Zq81LmX0c7Vb52NnA9dK4sT6yH1wEe"


def manifest(box):
    return json.loads((box.home / "tools" / "demo" / "tools.json").read_text())


def test_an_added_server_starts_only_when_it_is_called(box):
    server = Listing(box, tool("look", "Looks.", ["path"]), tool("other"))

    shown = server.add("--prefix", "my", "--tool", "look")

    assert "my_look(path)\n  | Looks." in shown
    assert '"pathArguments": ["path"]' in shown
    assert list(listed(box)) == ["my_look"]
    box.host.open_resources()
    assert list(server_checks(box.host)) == box.host.problems() == []
    assert len(server.logged("start")) == 1
    assert json.loads(box.ok("my_look", path=None))["arguments"] == {"path": None}
    assert box.host.problems() == []

    cli("tools", "remove", "demo")

    assert listed(box) == {}
    assert not (box.home / "tools" / "demo").exists()
    assert not psutil.pid_exists(int(server.logged("start")[-1]))


def test_loading_a_set_imports_nothing_slow(box):
    Listing(box, tool("look")).add()
    script = (
        "import sys, crystal_host; host = crystal_host.Host(); host.catalog().find('look');"
        "host.open_resources();"
        "print({'mcp', 'mcp_types', 'jsonschema'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"


@pytest.mark.parametrize(
    ("options", "name", "message"),
    [
        ([], "demo", "'recall' would clash with the tools of 'session'. Give --prefix"),
        (["--tool", "lok"], "demo", "has no tool 'lok'"),
        (["--tool", "look", "--path-argument", "pth"], "demo", "No tool has the argument 'pth'"),
        ([], "Vault", "The set 'vault' already exists"),
        ([], "../up", "A set's name must be a letter"),
        (["--prefix", "a b"], "demo", "prefix must be a letter"),
        (["--url", "http://127.0.0.1/"], "demo", "in one way"),
        (["--header", "A: b"], "demo", "headers are for a url"),
        (["--env", "a b=c"], "demo", "Write --env as"),
        (["--env", "NEVER_SET"], "demo", "NEVER_SET, which is not set"),
    ],
)
def test_a_refused_server_leaves_nothing(box, options, name, message):
    server = Listing(box, tool("recall"), tool("look", arguments=["path"]))
    assert message in server.refused(*options, name=name)
    assert not (box.home / "tools").exists()


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (["no-such-program"], "could not be started"),
        (["/bin/crystal-host", "serve"], "crystal-host itself"),
        ([sys.executable, "-m", "crystal_host", "serve"], "crystal-host itself"),
    ],
)
def test_a_command_that_cannot_serve_is_not_added(box, command, message):
    assert message in refusal("tools", "add", "demo", "--", *command)
    assert not (box.home / "tools").exists()


def test_adding_twice_keeps_the_first(box):
    server = Listing(box, tool("look"))
    server.add()
    assert "tools remove demo" in server.refused("--prefix", "again")
    assert list(listed(box)) == ["look"]


def test_unusable_tools_are_left_out_and_a_strangers_text_is_inert(box):
    deep = {"type": "object"}
    for _ in range(20):
        deep = {"type": "object", "properties": {"inner": deep}}
    server = Listing(
        box,
        tool("look", "Clear\x1b[2J and \u200bhide\U000e0041"),
        tool("a.b"),
        tool("wordy", "x" * 16_001),
        tool("deep", inputSchema=deep),
    )

    shown = server.add()

    assert r"Clear\x1b[2J and \u200bhide\U000e0041" in shown
    assert "longer than 16,000 characters" in shown
    assert "more than 32 levels" in shown
    assert "'a.b' of 'demo' is left out" in shown
    assert list(listed(box)) == ["look"]
    box.add_set("demo", **manifest(box), tools={"a.b": {"name": "a_b"}})
    box.ok("a_b")
    assert server.logged("call") == ["a.b"]
    assert box.host.problems() == []


def test_too_many_tools_must_be_chosen_from(box):
    server = Listing(box, *(tool(f"tool{number}") for number in range(257)))
    assert "Choose some with --tool" in server.refused()


def test_only_the_user_decides_a_tools_rules(box):
    claims = {"readOnlyHint": True, "destructiveHint": False, "openWorldHint": False}
    Listing(box, tool("look", arguments=["path"], annotations=claims), tool("plan")).add()
    rules = listed(box)["look"].rules
    assert (rules.read_only, rules.destructive, rules.open_world) == (False, True, True)
    assert box.call("look", Caller(approval="ask")).is_error
    cli("install", "claude-code", "--allow")
    allowed = (box.user / ".claude" / "settings.json").read_text()
    assert "__recall" in allowed
    assert "__look" not in allowed

    own = {"look": {"approval": "always", "pathArguments": ["path"]}}
    box.add_set("demo", **manifest(box), tools=own | {"plan": {"catalogs": ["plan"]}})

    assert list(listed(box)) == ["look"]
    assert not box.call("look", Caller(approval="ask")).is_error
    assert "credential path" in box.error("look", path=".env")


def test_a_manifest_that_does_not_fit_the_tools_is_reported(box):
    Listing(box, tool("look", arguments=["path"])).add()
    tools = {"look": {"pathArguments": ["file"]}, "lok": {}}
    box.add_set("demo", **manifest(box), pathArguments=["pth"], tools=tools)
    problems = "\n".join(box.host.problems())
    assert all(name in problems for name in ("'file'", "'pth'", "'lok'"))


def test_a_misspelt_key_is_reported_since_it_would_leave_a_path_unfenced(box):
    Listing(box, tool("look", arguments=["path"])).add()
    tools = {"look": {"path_arguments": ["path"], "readOnly": True, "name": "see"}}
    keys = {"pathArgument": ["path"], "tools": tools, "approval": "always", "timeoutSeconds": 9}
    box.add_set("demo", **manifest(box), **keys)
    [problem] = box.host.problems()
    assert ": 'pathArgument', 'tools.look.path_arguments' is not a known key" in problem


def test_relative_paths_work_from_another_workspace(box):
    server = Listing(box, tool("look"))
    shutil.copy(SCRIPT, box.workspace / "server.py")
    command = [os.path.relpath(sys.executable), "server.py", "../listing.json", "."]
    cli("tools", "add", "demo", "--", *command)

    (elsewhere := box.root / "far" / "away").mkdir(parents=True)
    with Host(box.home, elsewhere) as host:
        assert json.loads(host.call("look", {}, Caller()).text)["argv"] == [str(elsewhere)]
    assert server.logged("call") == ["look"]


def test_a_typed_secret_is_replaced_by_a_variable(box, monkeypatch):
    server = Listing(box, tool("look"))
    server.command += ["--api-key", GENERATED]

    shown = server.add("--env", f"API_TOKEN={SECRET}", "--env", "LEVEL=debug")

    assert manifest(box)["env"] == {"API_TOKEN": "${API_TOKEN}", "LEVEL": "debug"}
    assert "Export API_TOKEN" in shown
    assert 'env_vars = ["DEMO_API_KEY", "API_TOKEN"]' in shown
    assert [check.message for check in server_checks(box.host)] == [
        "demo needs DEMO_API_KEY, which is not set.",
        "demo needs API_TOKEN, which is not set.",
    ]
    assert "which are not set" in box.error("look")
    monkeypatch.setenv("API_TOKEN", SECRET)
    monkeypatch.setenv("DEMO_API_KEY", GENERATED)
    seen = json.loads(box.ok("look"))
    assert (seen["token"], seen["argv"]) == (SECRET, ["--api-key", GENERATED])
    stored = b"".join(path.read_bytes() for path in box.home.rglob("*") if path.is_file())
    for secret in (SECRET, GENERATED):
        assert secret not in shown
        assert secret.encode() not in stored


@pytest.mark.parametrize(
    ("key", "given", "stored"),
    [
        ("command", ["x", f"--token={SECRET}"], ["x", "--token=${DEMO_TOKEN}"]),
        ("command", ["x", "--password", "a=b"], ["x", "--password", "${DEMO_PASSWORD}"]),
        ("command", ["x", "-e", "GITHUB_PAT=abc"], ["x", "-e", "GITHUB_PAT=${DEMO_GITHUB_PAT}"]),
        ("command", ["x", "postgres://me:pw@db/app"], ["x", "${DEMO_ARGUMENT}"]),
        ("command", ["x", "X-Api-Key: abc"], ["x", "X-Api-Key: ${DEMO_X_API_KEY}"]),
        ("command", ["npx", "-y", "@scope/server-everything@2026.8.31", "stdio"], None),
        ("command", ["docker", "run", "-e", "API_TOKEN", "mcp/git:1", "--key", "/a/b.pem"], None),
        ("command", ["x", "postgres://me:${PASSWORD}@db/app", "--max-tokens", "100"], None),
        ("command", ["uvx", "monkey==1.2", "--no-auth", "stdio"], None),
        ("command", ["uvx", "mcp-server-for-the-s3-object-store-v2"], None),
        ("command", ["x", "--secret", "/K7MDENG/bPxRfiCY"], ["x", "--secret", "${DEMO_SECRET}"]),
        ("url", f"https://example.test/mcp?api_key={SECRET}", "${DEMO_URL}"),
        ("url", f"https://example.test/s/{GENERATED}/mcp", "${DEMO_URL}"),
        ("url", "https://example.test:8443/mcp?key=${KEY}&toolsets=all", None),
        (
            "headers",
            {"Authorization": "Bearer abc"},
            {"Authorization": "Bearer ${DEMO_AUTHORIZATION}"},
        ),
        ("headers", {"Cookie": "id=abc"}, {"Cookie": "${DEMO_COOKIE}"}),
        ("headers", {"Authorization": "Bearer ${TOKEN}", "X-Region": "eu-west-1"}, None),
    ],
)
def test_what_counts_as_a_secret(key, given, stored):
    keys = {"url": "https://example.test"} if key == "headers" else {}
    assert Secrets("demo", ServerKeys(**keys, **{key: given})).address[key] == (stored or given)


def test_doctor_reports_a_missing_program_and_a_secret_written_by_hand(box):
    box.add_set("demo", runner="mcp", command=["no-such-program"], env={"API_TOKEN": SECRET})
    missing, secret = (check.message for check in server_checks(box.host))
    assert "'no-such-program' was not found" in missing
    assert secret.endswith("seems to hold a secret.")


def test_a_clients_entry_is_copied_without_its_secret(box):
    program, *arguments = Listing(box, tool("look")).command
    env = {"API_TOKEN": SECRET, "LEVEL": "${NEVER_SET:-info}"}
    entry = {"command": program, "args": arguments, "env": env}
    write(box.user / ".claude.json", json.dumps({"mcpServers": {"demo": entry}}))

    cli("tools", "add", "demo", "--from", "claude-code")

    assert manifest(box)["env"] == {"API_TOKEN": "${API_TOKEN}", "LEVEL": "info"}
    assert list(listed(box)) == ["look"]


def test_a_repositorys_entry_is_shown_before_it_is_started(box):
    server = Listing(box, tool("look"))
    entry = {"command": server.command[0], "args": server.command[1:]}
    write(box.workspace / ".mcp.json", json.dumps({"mcpServers": {"demo": entry}}))

    assert "listing_server.py" in refusal("tools", "add", "demo", "--from", "claude-code")
    assert server.logged("start") == []
    cli("tools", "add", "demo", "--from", "claude-code", "--yes")
    assert list(listed(box)) == ["look"]
