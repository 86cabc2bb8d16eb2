"""Fifty clients on one HTTP server on loopback, for a fixed number of calls."""

import json
import re
import subprocess
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from http.client import HTTPConnection
from pathlib import Path
from statistics import quantiles
from typing import Any

from benchmarks.corpus import sample
from benchmarks.wire import ours

CLIENTS = 50
ROUNDS = 20


@dataclass
class LoadClient:
    """An MCP client that starts its session with `initialize` and has its own connection."""

    connection: HTTPConnection
    headers: dict[str, str]
    seconds: list[float] = field(default_factory=list)
    errors: int = 0

    def send(self, method: str, **message: Any) -> Any:
        body = json.dumps({"jsonrpc": "2.0", "method": method, **message})
        self.connection.request("POST", "/mcp", body, self.headers)
        response = self.connection.getresponse()
        if session := response.getheader("mcp-session-id"):
            self.headers["mcp-session-id"] = session
        events = re.findall(rb"^data: (\{.*)", response.read(), re.MULTILINE)
        return json.loads(events[-1]).get("result") if events else None

    def call(self, tool: str, **arguments: Any) -> str:
        started = time.perf_counter()
        result = self.send("tools/call", id=1, params={"name": tool, "arguments": arguments})
        self.seconds.append(time.perf_counter() - started)
        if result is None or result.get("isError"):
            self.errors += 1
            return ""
        return str(result["content"][0]["text"])


def work(port: int, token: str, number: int) -> tuple[LoadClient, list[str], list[str]]:
    """Run one client. Return it, the ids that it saved, and the handoffs that it claimed."""
    accept = "application/json, text/event-stream"
    headers = {"authorization": f"Bearer {token}", "content-type": "application/json"}
    client = LoadClient(HTTPConnection("127.0.0.1", port, timeout=60), headers | {"accept": accept})
    hello = {"protocolVersion": "2025-11-25", "capabilities": {}}
    client.send("initialize", id=0, params=hello | {"clientInfo": {"name": "load", "version": "1"}})
    client.send("notifications/initialized")
    saved, claimed = [], []
    for turn in range(ROUNDS):
        record, ticket = sample(number * ROUNDS + turn), f"ticket-{number}-{turn}"
        saved += re.findall(r"ID: (\S+)", client.call("save_context", agent="load", **vars(record)))
        client.call("search_memory", query=record.keywords(2))
        client.call("create_handoff", to="anyone", summary=ticket, context="Carry on.")
        claimed += re.findall(r"ticket-\S+", client.call("read_handoff", agent="anyone"))
    client.connection.close()
    return client, saved, claimed


def measure(home: Path) -> dict[str, float]:
    (home / "host.json").write_text(json.dumps({"settings": {"vault": {"semantic": False}}}))
    made = subprocess.run(ours(home, "token", "new", "load"), capture_output=True, check=True)
    token = made.stdout.decode().strip()
    with subprocess.Popen(ours(home, "serve", "--http=0"), stderr=subprocess.PIPE) as server:
        try:
            assert server.stderr
            port = int(re.findall(rb":(\d+)/mcp", server.stderr.readline())[0])
            started = time.perf_counter()
            with ThreadPoolExecutor(CLIENTS) as pool:
                runs = list(pool.map(lambda number: work(port, token, number), range(CLIENTS)))
            elapsed = time.perf_counter() - started
        finally:
            server.terminate()
    seconds = [duration for client, _, _ in runs for duration in client.seconds]
    on_disk = "".join(path.read_text() for path in home.glob("data/**/note/*.md"))
    claims = Counter(ticket for _, _, claimed in runs for ticket in claimed)
    return {
        "Calls": len(seconds),
        "Calls a second": len(seconds) / elapsed,
        "p95, ms": quantiles(seconds, n=20)[-1] * 1000,
        "Errors": sum(client.errors for client, _, _ in runs),
        "Lost writes": sum(f"id: {key}" not in on_disk for _, saved, _ in runs for key in saved),
        "Handoffs claimed": len(claims),
        "Claimed twice": sum(count > 1 for count in claims.values()),
    }
