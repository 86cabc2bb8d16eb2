"""The hooks of a client that uses a server over HTTP, against a real one."""

import json
import os
import re
import select
import shlex
import socket
import subprocess
import threading
import uuid
from contextlib import closing
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from capture.agents import Claude, command, files_holding, git, listed, start_repository, turn_on
from crystal_agents.hook_input import parse_hook_input
from crystal_clients.hooks import Answer
from crystal_host import Caller, Deadline, Host, HostError, Remote, ServerLink
from http_server import serving
from repositories import repository
from support import Sandbox, write

CODE = "def refresh_cache():\n    return retry(3)\n"
FACT = {"title": "Cache retries", "content": "`refresh_cache` in cache.py retries 3 times."}
STALE = "[stale: 3 is no longer in refresh_cache]"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    far = Sandbox(tmp_path_factory.mktemp("server"))
    far.configure(settings={"vault": {"semantic": False}})
    far.tokens = {
        name: command("token", "new", name, "--home", str(far.home)).split()[0]
        for name in ("ada", "bob")
    }
    with serving(far):
        yield far


@pytest.fixture
def repo(box, server, monkeypatch):
    """A checkout with a name of its own, after `setup --url`."""
    name = f"shop-{uuid.uuid4().hex[:8]}"
    start_repository(box)
    git(box, "remote", "add", "origin", f"../{name}.git")
    write(box.workspace / "cache.py", CODE)
    git(box, "add", ".")
    monkeypatch.setenv("CRYSTAL_TOKEN", server.tokens["ada"])
    turn_on(box)
    assert "ready, with" in command("setup", "claude-code", "--yes", "--url", server.url)
    return name


def told(box, url, event, agent=None, **given):
    """What the hook tells the model, without the cost of its process."""
    given = {"cwd": str(box.workspace), "session_id": agent.id if agent else "s1", **given}
    given |= {"transcript_path": str(agent.path)} if agent else {}
    answer = Answer(parse_hook_input("claude-code", event, given))
    answer.collect(box.host, "full", Deadline(10), ServerLink(url, "CRYSTAL_TOKEN"))
    text = answer.as_json()
    return text and json.loads(text)["hookSpecificOutput"]["additionalContext"]


def uses(box, server, tool, **arguments):
    """The agent calls a tool on the server. Returns its reply, and what the hook then adds."""
    link = ServerLink(server.url, "CRYSTAL_TOKEN")
    reply = link.call(box.host.places, "claude-code", tool, arguments, Deadline()).text
    use = {"tool_name": f"mcp__crystal-host__{tool}", "tool_input": arguments}
    response = [{"type": "text", "text": reply}]
    return reply, told(box, server.url, "file-touch", tool_response=response, **use)


def saved(box, server, repo, **more):
    return uses(box, server, "remember", repo=repo, **FACT, **more)[0].split("ID: ")[1].split()[0]


def installed_hook(box, event, **given):
    """Run the command that `setup` wrote."""
    hooks = json.loads((box.user / ".claude/settings.json").read_text())["hooks"]
    line = hooks[event][0]["hooks"][0]["command"]
    given = json.dumps({"cwd": str(box.workspace), "session_id": "s2", **given})
    done = subprocess.run(shlex.split(line), input=given, capture_output=True, text=True)
    assert done.returncode == 0 and os.environ["CRYSTAL_TOKEN"] not in done.stdout + done.stderr
    return json.loads(done.stdout)["hookSpecificOutput"]["additionalContext"]


def test_the_installed_hooks_brief_and_recall_with_marks_from_this_checkout(box, server, repo):
    saved(box, server, repo, type="mistake")
    assert "Cache retries [2" in told(box, server.url, "session-start")
    write(box.workspace / "cache.py", CODE.replace("3", "5"))

    prompted = installed_hook(box, "UserPromptSubmit", prompt="Why does refresh_cache give up?")
    briefing = installed_hook(box, "SessionStart")

    assert f"Cache retries {STALE}" in prompted and FACT["content"] in prompted
    assert f"Cache retries {STALE} [" in briefing and "confirm=true" in briefing
    assert f'Always pass repo="{repo}"' in briefing
    assert not files_holding(box, server.tokens["ada"]) and not files_holding(box, "Cache retries")


def test_a_touched_file_brings_its_lesson_once_and_never_a_private_one(box, server, repo):
    saved(box, server, repo, type="mistake")
    hidden = {"title": "Hidden", "content": "Private words.", "files": ["cache.py"]}
    key = server.call("remember", repo=repo, type="mistake", json=True, **hidden).data["id"]
    server.ok("update_memory", id=key, visibility="private")
    touch = {"tool_input": {"file_path": "cache.py"}}

    first = told(box, server.url, "file-touch", **touch)

    assert FACT["content"] in first and "Hidden" not in first
    assert told(box, server.url, "file-touch", **touch) == ""
    remote = Caller(remote=Remote("bob", False, False, repo))
    assert server.call("hook-records", remote, keys=[key]).data["records"] == []


def test_recall_gets_its_marks_and_confirming_renews_the_evidence(box, server, repo):
    key = saved(box, server, repo)
    write(box.workspace / "cache.py", CODE.replace("3", "5"))
    uses(box, server, "remember", id=key, importance=5)
    uses(box, server, "remember", id=key, content=f"{FACT['content']} Ask Ana.")
    uses(box, server, "remember", id=key, files=["cache.py"])
    assert STALE in uses(box, server, "recall", query="cache retries", repo=repo)[1]

    uses(box, server, "remember", id=key, confirm=True)
    assert uses(box, server, "recall", id=key)[1].endswith("agree with your checkout.")

    uses(box, server, "remember", id=key, content="`refresh_cache` in cache.py retries 5 times.")
    write(box.workspace / "cache.py", CODE)
    assert "5 is no longer in refresh_cache" in uses(box, server, "recall", id=key)[1]

    uses(box, server, "remember", id=key, content="`refresh_cache` in cache.py: 3 tries, not 5.")
    assert uses(box, server, "recall", id=key)[1].endswith("agree with your checkout.")


def test_the_summary_an_archive_and_a_long_memory_get_evidence(box, server, repo):
    uses(box, server, "repo-summarize", repo=repo, signals=[FACT["content"]])
    task = {"repo": repo, "code": "T1"}
    uses(box, server, "task-write", title="Ship it", description=FACT["content"], **task)
    uses(box, server, "task-write", status="completed", force=True, **task)
    long = "Some words here. " * 2500 + FACT["content"]
    uses(box, server, "remember", repo=repo, title="Long", content=long)
    write(box.workspace / "cache.py", CODE.replace("3", "5"))
    briefing = told(box, server.url, "session-start")
    for title in (f"Summary of {repo}", "Completed Task: Ship it", "Long"):
        assert f"{title} {STALE}" in briefing


@pytest.mark.parametrize(
    "tool", ["search_memory", "list_contexts", "read_latest_context", "get_project_brief"]
)
def test_every_reading_tool_is_marked_by_the_server_or_the_hook(box, server, repo, tool):
    saved(box, server, repo)
    write(box.workspace / "cache.py", CODE.replace("3", "5"))
    reply, added = uses(box, server, tool, namespace=f"project/{repo}")
    assert "[unchecked]" in reply
    # The last two show no ids, so the hook cannot tell more.
    assert STALE in added if "id: " in reply else added == ""


def test_a_memory_that_no_hook_gave_evidence_is_unchecked_until_confirmed(box, server, repo):
    link = ServerLink(server.url, "CRYSTAL_TOKEN")
    reply = link.call(box.host.places, "codex", "remember", {"repo": repo, **FACT}, Deadline())
    assert "Cache retries [unchecked] [" in told(box, server.url, "session-start")
    uses(box, server, "remember", id=reply.text.split("ID: ")[1].split()[0], confirm=True)
    assert "unchecked" not in told(box, server.url, "session-start")


@pytest.mark.both_backends
def test_the_hooks_tools_write_only_where_and_when_they_may(box):
    def as_ann(tool, repo, **arguments):
        return box.call(
            tool, Caller(remote=Remote("ann", False, False, repo, ("shop",))), **arguments
        )

    own, other = (box.call("remember", repo=r, json=True, **FACT).data["id"] for r in ("shop", "b"))
    noted = {"revision": 1, "git_repo": "shop", "evidence": ["cache.py | 0123abcd"]}
    assert "No memory" in as_ann("hook-evidence", "shop", id=other, **noted).text
    assert not as_ann("hook-evidence", "shop", id=own, **noted).is_error
    assert "has changed" in as_ann("hook-evidence", "shop", id=own, **noted).text
    [sent] = as_ann("hook-records", "shop", keys=[own, other]).data["records"]
    assert sent["fields"]["evidence"] == noted["evidence"]

    session = {"agent": "codex", "session": "1", "title": "Work", "ending": "quota"}
    session |= dict.fromkeys(["started", "last_active"], datetime.now(UTC).isoformat())
    assert "cannot write" in as_ann("hook-share-session", "b", content="", **session).text
    for request in ("Begin", "Go further"):
        shared = as_ann(
            "hook-share-session", "shop", content=f"## Request 1\n> {request}", **session
        )
    assert "Request: Go further" in as_ann("agent-context", "shop").text
    as_ann("hook-forget-session", "shop", code=shared.data["code"])
    assert "Request:" not in as_ann("agent-context", "shop").text


def test_work_that_stopped_is_told_but_stays_on_this_machine(box, server, repo):
    agent = Claude(box).asked("Add retries to the zeppelin").edits("upload.py").hits_quota()
    told(box, server.url, "turn-end", agent)

    briefing = told(box, server.url, "session-start")

    assert "Request: Add retries to the zeppelin" in briefing and "Uncommitted now" in briefing
    assert f'Active Context for "{repo}"' in briefing
    assert not files_holding(server, "zeppelin")


def test_a_shared_session_briefs_a_teammate_until_it_is_forgotten(box, server, repo, monkeypatch):
    def teammate(tool="agent-context", **arguments):
        return server.call(tool, Caller(remote=Remote("bob", False, False, repo)), **arguments)

    turn_on(box, share=True)
    agent = Claude(box).asked("Add retries to the uploader").edits("upload.py")
    told(box, server.url, "prompt", agent)
    told(box, server.url, "turn-end", agent.hits_quota())
    assert "stopped at its usage limit" in teammate().text
    briefing = told(box, server.url, "session-start", Claude(box))
    assert briefing.count("Add retries") == briefing.count("Where work stopped") == 1

    code = teammate().text.partition("- [")[2].partition("]")[0]
    assert "another token" in teammate("hook-forget-session", code=code).text
    times = dict.fromkeys(["started", "last_active"], agent.now.isoformat())
    same = {"agent": "claude-code", "session": agent.id, "title": "Mine", "content": "", **times}
    assert teammate("hook-share-session", **same).data["code"] != code
    assert "Add retries" in teammate("recall", code=code).text

    with monkeypatch.context() as patch, pytest.raises(HostError, match="not yet on the server"):
        patch.delenv("CRYSTAL_TOKEN")
        command("sessions", "forget", listed()[0]["id"])
    assert listed() == []
    assert "not found" in teammate("recall", code=code).text


def test_a_silent_server_is_named_at_the_start_and_then_left_alone(box, monkeypatch):
    monkeypatch.setenv("CRYSTAL_TOKEN", "s3cret")
    monkeypatch.setattr("crystal_host.api.server_link.HOOK_SECONDS", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        command("install", "claude-code", "--url", url, "--capture")
        for _ in range(2):
            briefing = told(box, url, "session-start")
            assert "memories may exist" in briefing and f"{url} cannot be reached" in briefing
            assert select.select([listener], [], [], 5)[0]
            listener.accept()[0].close()
            assert told(box, url, "prompt", prompt="Why does refresh_cache give up?") == ""
            assert not select.select([listener], [], [], 0)[0]


@pytest.mark.parametrize(
    ("token", "message"),
    [("s3cret", "does not accept"), ("", "Set CRYSTAL_TOKEN"), ("s3cret\nb", "Set CRYSTAL_TOKEN")],
)
def test_a_bad_token_is_explained_and_not_shown(box, server, monkeypatch, token, message):
    monkeypatch.setenv("CRYSTAL_TOKEN", token)
    command("install", "codex", "--url", server.url)
    briefing = command("brief", "--url", server.url)
    assert message in briefing and "s3cret" not in briefing


def test_the_token_goes_only_to_a_url_that_the_user_installed(box, monkeypatch):
    class Redirecting(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(307)
            self.send_header("Location", other)
            self.end_headers()

    monkeypatch.setenv("CRYSTAL_TOKEN", "s3cret")
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        HTTPServer(("127.0.0.1", 0), Redirecting) as proxy,
    ):
        other = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        url = f"http://127.0.0.1:{proxy.server_port}/mcp"
        threading.Thread(target=proxy.handle_request, daemon=True).start()
        command("install", "codex", "--url", url)
        assert "redirect is not followed" in command("brief", "--url", url)
        assert "No token was sent" in command("brief", "--url", other)
        assert "No token was sent" in command("brief", "--url", url, "--token-env", "PATH")
        brought = ["--url", other, "--home", str(box.workspace / "home")]
        command("install", "codex", "--project", *brought)
        assert "No token was sent" in command("brief", *brought)
        assert not select.select([listener], [], [], 0)[0]


def test_namesakes_stay_apart_on_a_server(box, server, repo):
    def briefing(folder):
        given = {"cwd": str(folder), "session_id": "s1"}
        answer = Answer(parse_hook_input("claude-code", "session-start", given))
        with closing(Host(box.home, folder)) as host:
            answer.collect(host, "full", Deadline(20), ServerLink(server.url, "CRYSTAL_TOKEN"))
        return json.loads(answer.as_json())["hookSpecificOutput"]["additionalContext"]

    saved(box, server, repo)
    # As release 0.2 left it, with no claim.
    for claim in server.home.glob(f"**/_projects/project-{repo}-*"):
        claim.unlink()
    namesake = repository(box.root, f"globex/{repo}")
    for _ in range(2):
        theirs, ours = briefing(namesake), briefing(box.workspace)
        assert "Cache retries" not in theirs and f'pass repo="globex-{repo}"' in theirs
        assert "Cache retries" in ours and f'pass repo="{repo}"' in ours
    plain = [write(box.root / name / "notes" / "a.txt", "").parent for name in "ab"]
    assert len({re.search('repo="(notes@.+?)"', briefing(folder))[1] for folder in plain}) == 2
    git(box, "remote", "set-url", "origin", "../renamed.git")
    assert f'pass repo="{repo}"' in briefing(box.workspace)


@pytest.fixture
def sent(monkeypatch):
    """The arguments of each call that reaches the server."""
    calls, call = [], ServerLink.call

    def noted(link, places, client, tool, arguments, deadline):
        calls.append(arguments)
        return call(link, places, client, tool, arguments, deadline)

    monkeypatch.setattr(ServerLink, "call", noted)
    return calls


def test_nothing_of_an_excluded_folder_is_sent(box, server, repo, sent):
    turn_on(box, exclude=[str(box.workspace / "client")])
    for name in ("client/deal.py", "cache.py"):
        told(box, server.url, "file-touch", tool_input={"file_path": name})
    assert [arguments["paths"] for arguments in sent] == [["cache.py"]]

    turn_on(box, exclude=[str(box.root)])
    told(box, server.url, "prompt", prompt="Why does refresh_cache give up?")
    told(box, server.url, "file-touch", tool_input={"file_path": "cache.py"})
    assert len(sent) == 1


def test_private_text_and_a_secret_at_the_cut_are_not_sent(box, server, repo, sent):
    ending = "marmalade " + "a " * 494 + "b"
    prompt = f"Why <private>quince</private>? {'log ' * 900}DB_PASSWORD=x{ending}"
    told(box, server.url, "prompt", prompt=prompt)
    assert "Why" in str(sent) and "quince" not in str(sent) and "marmalade" not in str(sent)
