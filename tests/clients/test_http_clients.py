"""The real clients and the conformance suite, against `serve --http` on loopback."""

import re
from contextlib import closing

import pytest

from clients.token_proxy import TokenProxy
from http_server import serving
from support import Sandbox, write

RECORD = {"type": "decision", "title": "Queue uploads", "content": "SQLite holds the queue."}
# The others need an optional capability, or tools and prompts of the suite's own design.
GENERIC = [
    "server-initialize",
    "ping",
    "tools-list",
    "prompts-list",
    "server-sse-multiple-streams",
    "dns-rebinding-protection",
]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """A server with a home of its own, which the clients can reach only over HTTP."""
    far = Sandbox(tmp_path_factory.mktemp("server"))
    far.token = far.run("token", "new", "laptop").stdout.strip()
    with serving(far):
        yield far


@pytest.mark.parametrize(
    "client", ["claude-code", "codex", "gemini", "opencode", "copilot", "qwen"]
)
def test_after_setup_an_agent_is_briefed_and_saves_in_the_headers_repo(
    box, clients, server, client
):
    repo, content = f"café-{client}", f"Saved by {client}: `flush_queue` in uploads.py."
    write(box.workspace / "uploads.py", "def flush_queue():\n    pass\n")
    server.ok("remember", title="Deploy on Tuesdays", content="A teammate said so.", repo=repo)
    box.run("setup", client, "--yes", "--url", server.url, "--repo", repo)
    clients.environment["CRYSTAL_TOKEN"] = server.token

    session = clients.ask(client, "Note it.", ("remember", {**RECORD, "content": content}))

    assert f'in "{repo}"' in session.results[0]
    assert content in server.ok("recall", query=client, repo=repo)
    assert "Deploy on Tuesdays" in session.opening
    [record] = server.call("recall", query="flush_queue", repo=repo).value
    assert record.files == ["uploads.py"]
    for path in box.root.rglob("*"):
        assert not path.is_file() or server.token.encode() not in path.read_bytes(), path


@pytest.mark.parametrize("scenario", GENERIC)
def test_the_conformance_suite_passes(clients, server, scenario):
    with closing(TokenProxy(server.url, server.token)) as proxy:
        done = clients.run("conformance", "server", "--url", proxy.url, "--scenario", scenario)

    assert re.search(r"Passed: ([1-9]\d*)/\1, 0 failed", done.stdout), done.stdout
