"""A bare MCP client, so that a timing holds the server's work and little else."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import psutil

from benchmarks.checkout import REPO

FLOOR = [sys.executable, str(Path(__file__).with_name("floor.py"))]


def ours(home: Path, *words: str) -> list[str]:
    """A crystal-host command whose home is `home`, with the workspace inside it."""
    workspace = home / REPO
    workspace.mkdir(parents=True, exist_ok=True)
    places = [f"--home={home}", f"--workspace={workspace}"]
    return [sys.executable, "-m", "crystal_host", *words, *places]


class Connection:
    """A server process that has answered `tools/list`."""

    def __init__(self, command: Sequence[str], env: Mapping[str, str] | None = None) -> None:
        started = time.perf_counter()
        self._process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env={**os.environ, **(env or {})},
        )
        self.process = psutil.Process(self._process.pid)
        self._requests = 0
        client = {"name": "benchmark", "version": "1"}
        self._request(
            "initialize", protocolVersion="2025-11-25", capabilities={}, clientInfo=client
        )
        self._send({"method": "notifications/initialized"})
        tools = self._request("tools/list")
        self.start_seconds = time.perf_counter() - started
        self.tools_bytes = len(json.dumps(tools, separators=(",", ":")).encode())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        try:
            self._process.communicate(timeout=10)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.communicate()

    def call(self, tool: str, /, **arguments: Any) -> str:
        result = self._request("tools/call", name=tool, arguments=arguments)
        text = "\n".join(block.get("text", "") for block in result["content"])
        if result.get("isError"):
            raise RuntimeError(f"{tool} failed: {text}")
        return text

    def memory_mib(self) -> float:
        tree = (self.process, *self.process.children(recursive=True))
        return sum(process.memory_info().rss for process in tree) / 2**20

    def settle(self) -> None:
        """Wait, for three minutes at most, until the server's background work is done."""
        for _ in range(90):
            if self.process.cpu_percent(interval=2) < 10:
                return

    def _send(self, message: dict[str, Any]) -> None:
        assert self._process.stdin
        self._process.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
        self._process.stdin.flush()

    def _request(self, method: str, **params: Any) -> Any:
        assert self._process.stdout
        self._requests += 1
        self._send({"id": self._requests, "method": method, "params": params})
        for line in self._process.stdout:
            reply = json.loads(line)
            if reply.get("id") == self._requests and "method" not in reply:
                if "error" in reply:
                    raise RuntimeError(f"{method} failed: {reply['error']}")
                return reply["result"]
        raise RuntimeError(f"The server ended before answering {method}.")
