"""An agent starts with our tools on a busy machine, and without them if we cannot be reached."""

import os
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager

import pytest

from support import write

# It ends by itself, in case the test is killed.
SPIN = "import time\nend = time.monotonic() + 120\nwhile time.monotonic() < end: pass"
# Once the file exists, no server can finish loading, so only the front can name our tools.
STALLING = """
    import os, sys, time

    while "serve" in sys.argv and os.path.exists({stall!r}):
        time.sleep(0.05)

    def water_the_ferns() -> str:
        "Water them."
        return "done"
"""
# Codex names only the server, and only once it has the server's tools.
IN_FIRST_REQUEST = {
    "claude-code": "mcp__crystal-host__remember",
    "codex": "- mcp__crystal_host: ",
    "gemini": "mcp_crystal-host_remember",
    "opencode": "crystal-host_remember",
}


@contextmanager
def busy_cores():
    with ExitStack() as stack:
        for _ in range(os.cpu_count()):
            process = stack.enter_context(subprocess.Popen([sys.executable, "-c", SPIN]))
            stack.callback(process.kill)
        yield


@pytest.mark.parametrize("client", IN_FIRST_REQUEST)
def test_the_first_request_after_setup_has_our_tools_on_a_busy_machine(box, clients, client):
    stall = box.root / "stall"
    box.add_set("ferns", STALLING.format(stall=str(stall)))
    clients.setup(client)
    stall.touch()

    try:
        with busy_cores():
            session = clients.ask(client, "Carry on.")
    finally:
        stall.unlink()

    assert IN_FIRST_REQUEST[client] in session.opening


def test_codex_starts_although_the_program_has_moved(box, clients):
    clients.setup("codex")
    for path in (box.user / ".codex" / "config.toml", box.user / ".codex" / "hooks.json"):
        write(path, path.read_text().replace(os.path.dirname(sys.executable), "/moved"))

    session = clients.codex("Carry on.")

    assert "Done." in session.output
    assert IN_FIRST_REQUEST["codex"] not in session.opening


def test_codex_starts_although_the_server_is_down(box, clients):
    clients.environment["CRYSTAL_TOKEN"] = "any-token"
    # A port that is bound but not listening refuses connections, and nothing else can take it.
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}/mcp"
        box.run("install", "codex", "--url", url, "--allow")

        session = clients.codex("Carry on.")

    assert "Done." in session.output
    assert IN_FIRST_REQUEST["codex"] not in session.opening
