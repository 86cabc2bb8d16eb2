"""Two replicas, nginx, and a database that syncs its log as a user's does."""

import itertools
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import httpx2
import mcp_types as types
import pytest
from benchmarks.http_load import HANDSHAKE, STATELESS, LoadClient, missing
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from clients.model_api import ModelApi
from clients.real import Clients
from postgres_server import PASSWORD, PostgresServer
from support import eventually, text_of
from team_servers import Replica, health, nginx, wait_until_healthy

CLIENTS = 50
PROBE = """
from crystal_host import Context

def whoami(call: Context) -> str:
    "Name the caller."
    return f"{call.client} {call.session_id}"

def guarded() -> str:
    "Needs approval."
    return "ran"
"""


class Team:
    def __init__(self, root):
        self.database = PostgresServer()
        self.database.sql("ALTER SYSTEM SET fsync = on")
        self.database.sql("SELECT pg_reload_conf()")
        self.replicas = [Replica(root / name, self.database.url()) for name in ("one", "two")]
        for replica in self.replicas:
            replica.add_set("probe", PROBE, tools={"whoami": {"approval": "always"}})
        self._numbers = itertools.count()

    def start(self):
        self.database.start()
        for replica in self.replicas:
            replica.start()
        for replica in self.replicas:
            wait_until_healthy(replica.port, replica.process)

    def token(self):
        name = f"person-{next(self._numbers)}"
        return name, self.replicas[0].host.tokens().new(name, False, False)

    def close(self):
        for replica in self.replicas:
            replica.kill()
            replica.close()
        self.database.close()


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    with closing(Team(tmp_path_factory.mktemp("team"))) as team:
        yield team


@pytest.fixture
def team(built):
    built.start()
    yield built
    for replica in built.replicas:
        log = replica.server_log.read_text()
        assert "Traceback" not in log and PASSWORD not in log, log


def moved(client, replica):
    """The same client, whose next request reaches this replica."""
    client.connection.close()
    client.connection.port = replica.port
    return client


@pytest.mark.parametrize("name", ["plain", "Zoë's app 1.2 %41"])
def test_a_session_keeps_its_name_and_id_on_another_replica(team, name):
    one, two = team.replicas
    client = LoadClient(one.port, team.token()[1], HANDSHAKE, name)

    answers = [moved(client, replica).call("whoami") for replica in (one, two, one)]

    assert answers[0].startswith(f"{name} ")
    assert answers == [answers[0]] * 3


def test_a_session_is_of_no_use_to_another_token_or_once_altered(team):
    port = team.replicas[0].port
    owner, other = (LoadClient(port, team.token()[1], HANDSHAKE) for _ in range(2))
    session = owner.headers["mcp-session-id"]

    for client, given in [(other, session), (owner, f"{session}x"), (owner, "a.b.é.d")]:
        for replica in team.replicas:
            client.headers["mcp-session-id"] = given
            assert not moved(client, replica).call("whoami")
            assert client.errors[-1].startswith("404 ")


def test_tokens_notes_and_the_log_are_the_same_on_both(team):
    one, two = team.replicas
    name, secret = team.token()
    client = LoadClient(one.port, secret, STATELESS)

    client.call("memory_write", name="style", title="Style", body="Short lines.")
    assert "Short lines." in moved(client, two).call("memory_read", name="style")

    def logged():
        return {call.tool for call in two.host.recent_calls(50) if call.token == name}

    eventually(lambda: logged() == {"memory_write", "memory_read"})
    two.host.tokens().revoke(name)
    eventually(lambda: not moved(client, one).call("whoami"))
    assert client.errors[-1].startswith("401 ")


@pytest.mark.anyio
async def test_approval_works_with_sticky_routing(team, box, era):
    async def allow(context, params):
        [(key, choices)] = params.requested_schema["properties"].items()
        return types.ElicitResult(action="accept", content={key: choices["enum"][0]})

    headers = {"Authorization": f"Bearer {team.token()[1]}"}
    with nginx(box.root, team.replicas, sticky=True) as port:
        async with httpx2.AsyncClient(headers=headers, trust_env=False) as http:
            transport = streamable_http_client(f"http://127.0.0.1:{port}/mcp", http_client=http)
            mode = "legacy" if era == "legacy" else "auto"
            async with Client(transport, mode=mode, elicitation_callback=allow) as client:
                assert [text_of(await client.call_tool("guarded")) for _ in "ab"] == ["ran"] * 2


def test_claude_code_works_through_round_robin(team, box):
    name, secret = team.token()
    record = {"type": "decision", "title": "Queue uploads", "content": "SQLite holds the queue."}
    with closing(ModelApi()) as api, nginx(box.root, team.replicas) as port:
        clients = Clients(box, api)
        url = f"http://127.0.0.1:{port}/mcp"
        box.run("install", "claude-code", "--url", url, "--allow", "--repo", "shop")
        clients.environment["CRYSTAL_TOKEN"] = secret
        recall = ("recall", {"query": "uploads"})

        session = clients.ask("claude-code", "Note it.", ("remember", record), recall, recall)

    assert 'in "shop"' in session.results[0]
    assert all("SQLite holds the queue." in result for result in session.results[1:])
    for replica in team.replicas:
        assert f'"{name}"' in (replica.home / "host" / "activity.jsonl").read_text()


def test_nothing_is_lost_or_claimed_twice_when_a_replica_and_the_database_crash(team, box):
    one, two = team.replicas
    durability = "SELECT current_setting('fsync'), current_setting('synchronous_commit')"
    assert team.database.sql(durability) == [("on", "on")]
    stop, numbers = threading.Event(), itertools.count()

    def work(client):
        while not stop.is_set():
            errors = len(client.errors)
            client.do_a_round(next(numbers))
            stop.wait(1 if len(client.errors) > errors else 0)

    def until_every_client_has_more(attribute):
        before = {client: len(getattr(client, attribute)) for client in clients}
        eventually(
            lambda: all(len(getattr(client, attribute)) > before[client] for client in clients), 120
        )

    with nginx(box.root, team.replicas) as port, ThreadPoolExecutor(CLIENTS) as pool:
        eras = [HANDSHAKE, STATELESS] * (CLIENTS // 2)
        tokens = [team.token()[1] for _ in eras]
        clients = list(pool.map(LoadClient, [port] * CLIENTS, tokens, eras))
        working = [pool.submit(work, client) for client in clients]
        try:
            until_every_client_has_more("handed_off")
            assert [error for client in clients for error in client.errors] == []
            one.kill()
            until_every_client_has_more("saved")
            team.database.crash()
            until_every_client_has_more("errors")
            eventually(lambda: health(two.port)[0] == 503)
            assert "cannot use its database" in health(two.port)[1]
            team.database.start()
            until_every_client_has_more("handed_off")
        finally:
            stop.set()
        for job in working:
            job.result()
        wait_until_healthy(port)
        # A claim that the crash had undone would be given out again here.
        last = LoadClient(port, tokens[0], STATELESS)
        while last.claim():
            pass

    errors = [error for client in clients for error in client.errors]
    assert last.errors == []
    assert [error for error in errors if "timed out" in error or PASSWORD in error] == []
    acknowledged = [text for client in clients for text in (*client.saved, *client.handed_off)]
    assert missing(two.home, acknowledged) == []
    claims = Counter(ticket for client in (*clients, last) for ticket in client.claimed)
    assert len(claims) >= CLIENTS
    assert [ticket for ticket, count in claims.items() if count > 1] == []
