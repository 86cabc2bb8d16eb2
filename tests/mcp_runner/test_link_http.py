"""A link to the misbehaving server, served over HTTP from this process."""

import json
import os
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from crystal_host import Remote, ToolError
from crystal_mcp.server_set import Url
from mcp_runner.link_server import Peer
from mcp_runner.link_support import ELICITATION, failure
from support import eventually


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def begin(self, status, **headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()

    def do_GET(self):
        self.begin(405)

    def do_DELETE(self):
        self.server.peers.pop(self.headers["mcp-session-id"], None)
        self.begin(200)

    def do_POST(self):
        site = self.server
        message = json.loads(self.rfile.read(int(self.headers["content-length"])))
        site.keys.append(self.headers["x-key"])
        session = self.headers["mcp-session-id"]
        if site.instead:
            return site.instead(self)
        if session and session not in site.peers:
            return self.begin(site.unknown_session)
        peer = site.peers.get(session) or Peer(site.quirks, site.received.append)
        headers = {}
        if message.get("method") == "initialize":
            headers["mcp_session_id"] = session = os.urandom(8).hex()
            site.peers[session] = peer
        if "id" in message and "method" in message:
            self.begin(200, content_type="text/event-stream", **headers)
        else:
            self.begin(202)
        return peer.receive(message, self.send_event)

    def send_event(self, message):
        with suppress(OSError, ValueError):
            self.wfile.write(f"data: {json.dumps({'jsonrpc': '2.0'} | message)}\n\n".encode())


@contextmanager
def serving():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as site:
        site.peers, site.received, site.keys, site.quirks = {}, [], [], []
        site.instead, site.unknown_session = None, 404
        site.url = f"http://127.0.0.1:{site.server_port}/mcp"
        threading.Thread(target=site.serve_forever, args=[0.01], daemon=True).start()
        yield site
        site.shutdown()


@pytest.fixture
def site(link, monkeypatch):
    monkeypatch.setenv("MINE", "plum-tree")
    with serving() as served:
        link.open(Url(served.url, {"X-Key": "Bearer ${MINE}"}))
        yield served
        link.server.close()


@pytest.mark.parametrize("quirk", ["handshake", "modern"])
def test_calls_progress_and_questions_pass_with_the_headers(link, site, quirk):
    site.quirks.append(quirk)
    reports = []
    link.call("progress", {"steps": 2}, progress=lambda done, *rest: reports.append(done))
    question = {"method": "elicitation/create", "params": ELICITATION}
    declined = {"action": "decline"}
    assert link.value("ask", question, ask_client=lambda *request: declined) == declined
    assert reports == [0, 1] and set(site.keys) == {"Bearer plum-tree"}


def test_each_remote_caller_has_a_session_that_closing_ends(link, site):
    for name in "aba":
        link.call("first", session_id=name, remote=Remote("ann", False, False))
    assert len(site.peers) == 2
    link.server.close()
    assert not site.peers


def test_a_call_to_an_expired_session_runs_once_in_a_new_one(link, site):
    link.call("first")
    site.peers.clear()
    assert link.value("second") == "done"
    calls = [sent["params"]["name"] for sent in site.received if sent["method"] == "tools/call"]
    assert calls == ["first", "second"]


@pytest.mark.parametrize("status", [400, 401, 403, 408, 429, 500, 503])
def test_no_other_status_ends_a_session(link, site, status):
    link.call("first")
    sessions = list(site.peers)
    site.instead = lambda handler: handler.begin(status)
    assert f"HTTP status was {status}" in failure(link.call, "first")
    site.instead = None
    assert link.value("first") == "done" and list(site.peers) == sessions


def test_calls_that_get_400_do_not_keep_a_forgotten_session_from_going_idle(link, site):
    def works():
        with suppress(ToolError):
            return link.call("first")

    link.open(Url(site.url), idle_seconds=1)
    link.call("first")
    site.peers.clear()
    site.unknown_session = 400
    eventually(works)


def test_a_call_whose_reply_is_lost_is_not_posted_again(link, site):
    link.call("first")
    sessions = list(site.peers)
    site.keys.clear()
    site.instead = lambda handler: None
    assert "may have run" in failure(link.call, "first")
    assert len(site.keys) == 1
    site.instead = None
    assert link.value("first") == "done" and list(site.peers) == sessions


def test_a_timeout_is_posted_as_a_cancellation(link, site):
    link.call("first")
    question = {"method": "ping", "params": {}}
    site.peers[next(iter(site.peers))].ask = lambda *_, **__: threading.Event().wait(5)
    assert "timed out" in failure(link.call, "ask", question, seconds=0.3)
    eventually(lambda: site.received[-1]["method"] == "notifications/cancelled")


def test_headers_do_not_follow_a_redirect_to_another_origin(link, site):
    with serving() as other:
        site.instead = lambda handler: handler.begin(307, location=other.url)
        assert "not followed" in failure(link.call, "first")
        assert not other.keys


def test_a_refused_key_is_explained_and_not_shown(link, site, caplog):
    def refuse(handler):
        handler.begin(401, content_type="application/json")
        error = {"code": -32001, "message": f"unknown {handler.headers['x-key']}"}
        handler.wfile.write(json.dumps({"jsonrpc": "2.0", "id": None, "error": error}).encode())

    caplog.set_level("DEBUG")
    site.instead = refuse
    message = failure(link.call, "first")
    assert "unknown Bearer ${MINE}" in message and "401. Check its headers" in message
    assert "plum-tree" not in caplog.text


def test_a_header_that_cannot_be_sent_is_named_and_not_shown(link, site, monkeypatch):
    monkeypatch.setenv("MINE", "plum\ntree")
    message = failure(link.call, "first")
    assert "header X-Key" in message and "plum" not in message


@pytest.mark.parametrize("kind", ["application/json", "text/event-stream"])
def test_an_endless_body_is_cut_off(link, site, kind, monkeypatch):
    def flood(handler):
        handler.begin(200, content_type=kind)
        with suppress(OSError):
            while True:
                handler.wfile.write(b"x" * 65536)

    monkeypatch.setattr("crystal_mcp.link.transports.MAX_MESSAGE_BYTES", 100_000)
    link.call("first")
    site.instead = flood
    message = failure(link.call, "first")
    site.instead = None
    assert "more than" in message or "limit" in message


def test_a_server_that_hangs_up_at_once_is_reported(link, site):
    site.instead = lambda handler: None
    assert "could not be reached or hung up" in failure(link.call, "first")
