"""Starting a server and asking for its tools, as a client would, without loading `mcp`."""

import json
import subprocess
import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any

from crystal_host.errors import HostError
from crystal_host.util.text import one_line

PATIENCE_SECONDS = 30


def listed_tools(command: Sequence[str], cwd: Path) -> list[str]:
    pipe = subprocess.PIPE
    with (
        TemporaryFile() as errors,
        subprocess.Popen(command, cwd=cwd, stdin=pipe, stdout=pipe, stderr=errors) as server,
    ):
        assert server.stdin and server.stdout
        watchdog = threading.Timer(PATIENCE_SECONDS, server.kill)
        watchdog.start()
        try:
            return _converse(server.stdin, server.stdout)
        except (OSError, ValueError, LookupError):
            errors.seek(0)
            said = one_line(errors.read()[-400:].decode(errors="replace"))
            raise HostError(f"The server gave no list of tools. {said}") from None
        finally:
            with suppress(OSError):
                server.stdin.close()
            server.wait()
            watchdog.cancel()


def _converse(to_server: IO[bytes], from_server: IO[bytes]) -> list[str]:
    def send(method: str, **rest: Any) -> Any:
        to_server.write(json.dumps({"jsonrpc": "2.0", "method": method, **rest}).encode() + b"\n")
        to_server.flush()
        while "id" in rest:
            if (reply := json.loads(from_server.readline())).get("id") == rest["id"]:
                return reply["result"]
        return None

    client = {"name": "doctor", "version": "1"}
    hello = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": client}
    send("initialize", id=1, params=hello)
    send("notifications/initialized")
    # The front leaves a ping to the real server, so the list is live and proves that it loads.
    send("ping", id=2)
    return [tool["name"] for tool in send("tools/list", id=3)["tools"]]
