"""What a plugin runs: `launch.py CLIENT ARGUMENTS` is `crystal-host ARGUMENTS` from this checkout.

The first start installs the checkout into a private environment, in the background. Until that is
done, this file answers the client itself, so it may use only the standard library.
"""

from __future__ import annotations

import fcntl
import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

CHECKOUT = Path(__file__).resolve().parent.parent
# No variable moves it, since clients pass different ones to servers and to hooks.
STORE = Path.home() / ".local" / "share" / "crystal-host-plugin"
LOG = STORE / "install.log"
READY = "ready"
UNUSED_SECONDS = 30 * 24 * 3600
# Codex gives up on a call after a minute.
CALL_WAIT_SECONDS = 45
NOT_READY = f"crystal-host is not installed yet. If this lasts, {LOG} says why."
OUR_HOOK = r"crystal[-_]host\S* hook session-start"
# Through `current`, so that what `setup` writes from here survives an upgrade.
COMMAND = '#!/bin/sh\nexec "$(dirname "$0")/current/bin/python" -P -m crystal_history "$@"\n'


def environment() -> Path:
    """Named after the source, so an upgrade gets a new one and clients share equal ones."""
    digest = hashlib.sha256(sys.version.encode() + (CHECKOUT / "pyproject.toml").read_bytes())
    for top in ("host", "toolsets", "prompt-attachments"):
        for folder, below, names in os.walk(CHECKOUT / top):
            below[:] = sorted(set(below) - {"__pycache__"})
            for name in sorted(names):
                with open(os.path.join(folder, name), "rb") as file:
                    digest.update(name.encode() + file.read())
    return STORE / "environments" / digest.hexdigest()[:16]


def program(folder: Path) -> list[str]:
    return [str(folder / "bin" / "python"), "-I", "-m", "crystal_history"]


def is_ready(folder: Path) -> bool:
    # The link to Python breaks when that Python is removed.
    return (folder / READY).exists() and (folder / "bin" / "python").exists()


def install(folder: Path, wait: bool) -> None:
    """One process installs at a time. What a killed one left is not marked ready, and is redone."""
    with open(STORE / "install.lock", "w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        except BlockingIOError:
            return
        if is_ready(folder):
            return
        steps = [
            [sys.executable, "-I", "-m", "venv", "--clear", str(folder)],
            [str(folder / "bin" / "python"), "-I", "-m", "pip", "install", str(CHECKOUT)],
        ]
        (folder / READY).unlink(missing_ok=True)
        with LOG.open("w") as log:
            for step in steps:
                # It inherits the lock, in case it outlives this process.
                if subprocess.call(step, stdout=log, stderr=log, pass_fds=[lock.fileno()]):
                    return
        link = STORE / "next"
        link.unlink(missing_ok=True)
        link.symlink_to(folder)
        link.replace(STORE / "current")
        (STORE / "crystal-host").write_text(COMMAND)
        (STORE / "crystal-host").chmod(0o755)
        (folder / READY).touch()
        for other in folder.parent.iterdir():
            marker = other / READY
            if not marker.exists() or marker.stat().st_mtime < time.time() - UNUSED_SECONDS:
                shutil.rmtree(other, ignore_errors=True)


def start_installing(wait: bool) -> subprocess.Popen[bytes]:
    """Apart from the client, which may end first, and would otherwise wait for its output."""
    STORE.mkdir(parents=True, exist_ok=True)
    command = [sys.executable, "-I", __file__, "--install" if wait else "--install-if-idle"]
    null = subprocess.DEVNULL
    return subprocess.Popen(
        command, stdin=null, stdout=null, stderr=null, cwd=STORE, start_new_session=True
    )


def is_set_up(name: str, command: str) -> bool:
    """Whether the client's own settings already have our server, or our hooks."""
    # The client descriptions need only the standard library too.
    sys.path[:0] = [str(CHECKOUT / "host"), str(CHECKOUT / "toolsets")]
    from crystal_agents.client import ENTRY
    from crystal_agents.clients import client_named

    client, here = client_named(name), Path.cwd()
    root = next((folder for folder in (here, *here.parents) if (folder / ".git").exists()), here)
    for files in filter(None, (client.files("user", root), client.files("project", root))):
        path = files.servers if command == "serve" else files.hooks
        with suppress(OSError, ValueError, LookupError, TypeError):
            if path and command == "serve":
                if ENTRY in parse(path)[client.servers_key]:
                    return True
            elif path and re.search(OUR_HOOK, path.read_text("utf-8", "replace")):
                return True
    return False


def parse(path: Path) -> Any:
    """Fails on Gemini CLI's comments, but that client prefers its own entry to ours anyway."""
    import tomllib  # Not at the top, where an older Python would fail before it is told why.

    text = path.read_text("utf-8-sig")
    return tomllib.loads(text) if path.suffix == ".toml" else json.loads(text)


def stand_in(arguments: list[str], folder: Path | None) -> None:
    """Serve MCP until a tool is called and `folder` is ready. Without a folder, offer nothing."""
    answers: dict[str, Any] = {"initialize": {}, "tools/list": {"tools": []}}
    if folder:
        answers = json.loads((CHECKOUT / "integrations" / "handshake.json").read_bytes())
        installing = start_installing(wait=True)
    answers["ping"] = {}
    opening = []
    for line in sys.stdin.buffer:
        try:
            message = json.loads(line)
            method = str(message["method"])
        except (ValueError, LookupError, TypeError):
            continue
        if method in ("initialize", "notifications/initialized"):
            opening.append(line)
        if "id" not in message:
            continue
        if method == "initialize":
            # Tools are listed and called alike in every version that has this handshake.
            params = message.get("params")
            asked = params.get("protocolVersion") if isinstance(params, dict) else None
            basics = {"capabilities": {}, "serverInfo": {"name": "crystal-host", "version": "0"}}
            reply = {"result": {**basics, **answers[method], "protocolVersion": asked}}
        elif method in answers:
            reply = {"result": answers[method]}
        elif folder and opening and method in ("tools/call", "prompts/get"):
            if installing.poll() is not None and not is_ready(folder):
                installing = start_installing(wait=True)
            give_up = time.monotonic() + CALL_WAIT_SECONDS
            while not is_ready(folder) and installing.poll() is None and time.monotonic() < give_up:
                time.sleep(0.1)
            if is_ready(folder):
                hand_over([*program(folder), *arguments], opening, line)
            reply = {"error": {"code": -32603, "message": NOT_READY}}
        else:
            reply = {"error": {"code": -32601, "message": "Method not found"}}
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"], **reply}), flush=True)


def hand_over(command: list[str], opening: list[bytes], request: bytes) -> None:
    """Repeat the handshake to the real server, and then relay both ways until it ends."""
    server = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    assert server.stdin and server.stdout
    server.stdin.write(opening[0])
    server.stdin.flush()
    server.stdout.readline()  # The client has had its answer.
    server.stdin.writelines([*opening[1:], request])
    server.stdin.flush()
    threading.Thread(target=relay, args=(sys.stdin.buffer, server.stdin), daemon=True).start()
    relay(server.stdout, sys.stdout.buffer)
    # At once, since the other thread may still be reading.
    os._exit(server.wait())


def relay(source: IO[bytes], target: IO[bytes]) -> None:
    with suppress(BrokenPipeError), target:
        for line in source:
            target.write(line)
            target.flush()


def excuse_briefing() -> None:
    try:
        event = json.load(sys.stdin)["hook_event_name"]
    except (ValueError, LookupError, TypeError):
        return
    text = f"{NOT_READY} For the briefing, call its tool agent-context, which waits for it."
    print(json.dumps({"hookSpecificOutput": {"hookEventName": event, "additionalContext": text}}))


def main(words: list[str]) -> None:
    if words in (["--install"], ["--install-if-idle"]):
        return install(environment(), wait=words == ["--install"])
    if len(words) < 2:
        sys.exit("usage: launch.py CLIENT serve|hook ...")
    client, *arguments = words
    serves = arguments[0] == "serve"
    briefs = arguments[:2] == ["hook", "session-start"]
    if is_set_up(client, arguments[0]):
        # What `setup` wrote may run our environment, which must then follow the plugin.
        if briefs and (STORE / "current").is_symlink() and not is_ready(environment()):
            start_installing(wait=False)
        return stand_in(arguments, None) if serves else None
    folder = environment()
    if is_ready(folder):
        (folder / READY).touch()
        command = [*program(folder), *arguments]
        os.execv(command[0], command)
    if serves:
        return stand_in(arguments, folder)
    if briefs:
        start_installing(wait=False)
        excuse_briefing()
    return None


if __name__ == "__main__":
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit(f"crystal-host needs Python 3.11 or later as python3. {sys.executable} is older.")
    try:
        main(sys.argv[1:])
    except (OSError, ImportError) as error:
        sys.exit(f"crystal-host could not start: {error}")
