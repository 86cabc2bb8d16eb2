"""The host's own health checks, and a handshake with a real server."""

import json
import os
import subprocess
import sys
import threading
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any

from crystal_host.api.context import Host, ToolSet
from crystal_host.api.values import Caller, Check
from crystal_host.errors import HostError, describe
from crystal_host.home.places import default_home
from crystal_host.prompts import Attachment, find_attachments, instructions, length_warning
from crystal_host.util.files import read_json
from crystal_host.util.text import one_line

HANDSHAKE_SECONDS = 30


def doctor_checks(host: Host, only_plugins: Collection[str] | None = None) -> Iterator[Check]:
    """What `doctor` says. With `only_plugins`, no other is asked, and no server is started."""
    asked = [
        plugin
        for plugin in host.plugins.implementations("crystal_doctor")
        if only_plugins is None or plugin.plugin_name in only_plugins
    ]
    yield from _places(host)
    try:
        # A running host keeps its earlier settings while the file is unusable.
        host.load(read_json(host.places.config_file))
    except (HostError, OSError) as error:
        fix = "Edit the file, or remove the key with `crystal-host config set KEY null`."
        yield Check("Settings", "broken", describe(error), fix)
        for plugin in asked:
            # A plugin that needs the settings fails for the cause that was just reported.
            with suppress(Exception, SystemExit):
                answer: Any = plugin.function(*(host for _ in plugin.argnames))
                yield from answer or ()
        return
    yield from _settings(host)
    yield from _sets(host)
    yield from _attachments(host)
    yield _trust(host)
    for plugin in asked:
        for plugin_checks in host.plugins.each("crystal_doctor", plugin.plugin_name, host=host):
            yield from plugin_checks
    if only_plugins is None:
        yield _handshake(host)


def _places(host: Host) -> Iterator[Check]:
    home = host.places.home
    variable = os.environ.get("CRYSTAL_HOME", "").strip()
    source = "CRYSTAL_HOME" if variable else "default"
    if Path(os.path.expanduser(variable or default_home())).resolve() != home:
        source = "--home"
    yield Check("Settings", "ok", f"home: {home} ({source})")
    yield Check("Settings", "ok", f"workspace: {host.places.workspace}")
    nearest = next(path for path in (home, *home.parents) if os.path.exists(path))
    if not os.access(nearest, os.W_OK | os.X_OK):
        fix = "Change its permissions, or choose another home with --home."
        yield Check("Settings", "broken", f"{nearest} is not writable.", fix)


def _settings(host: Host) -> Iterator[Check]:
    written = dict(_flattened(read_json(host.places.config_file)))
    for key, value in _flattened(host.catalog().effective_settings()):
        source = "host.json" if key in written else "default"
        yield Check("Settings", "ok", f"{key}: {json.dumps(value, ensure_ascii=False)} ({source})")


def _flattened(keys: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in keys.items():
        if isinstance(value, dict) and value:
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _sets(host: Host) -> Iterator[Check]:
    catalog = host.catalog()
    for problem in host.plugins.problems:
        yield Check("Tool sets", "broken", problem)
    for tool_set in catalog.sets:
        # A Crystal Code home may well hold .NET sets, which are not ours to run.
        if tool_set.manifest and tool_set.manifest.runner == "dotnet":
            message = f"{tool_set.name} ({tool_set.source}): only Crystal Code runs it."
            yield Check("Tool sets", "note", message)
        else:
            yield _state("Tool sets", tool_set)
            yield from tool_set.loaded.checks()
    for problem in catalog.problems():
        yield Check("Tool sets", "warning", problem)
    for problem in catalog.idle_settings():
        yield Check("Tool sets", "warning", problem, "Correct or remove it in host.json.")


def _attachments(host: Host) -> Iterator[Check]:
    for attachment in find_attachments(host):
        yield _state("Attachments", attachment)
    if warning := length_warning(instructions(host, Caller())):
        yield Check("Attachments", "warning", warning)


def _state(area: str, item: ToolSet | Attachment) -> Check:
    reason = f": {item.reason}" if item.reason else ""
    message = f"{item.name} ({item.source}): {item.state}{reason}"
    if item.state == "broken":
        return Check(area, "broken", message, f"Mend or remove {item.directory}.")
    return Check(area, "note" if item.state == "untrusted" else "ok", message)


def _trust(host: Host) -> Check:
    if problems := host.trust.problems():
        return Check("Trust", "broken", problems[0])
    if host.catalog().trust:
        return Check("Trust", "ok", "This workspace is trusted.")
    if not host.trust.files():
        return Check("Trust", "ok", "This workspace has nothing that needs trust.")
    state = "has changed since it was trusted" if host.trust.recorded() else "is not trusted"
    fix = f"Review {host.places.project}, then run `crystal-host trust`."
    return Check("Trust", "warning", f"This workspace {state}, so its own files are ignored.", fix)


def _handshake(host: Host) -> Check:
    places = host.places
    command = [sys.executable, "-P", "-m", "crystal_host", "serve", f"--home={places.home}"]
    try:
        tools = listed_tools([*command, f"--workspace={places.workspace}"], places.workspace)
    except (HostError, OSError) as error:
        fix = "Run `crystal-host serve` to see why, or reinstall crystal-host."
        return Check("Server", "broken", describe(error), fix)
    return Check("Server", "ok", f"The handshake succeeded, with {len(tools)} tools.")


def listed_tools(command: Sequence[str], cwd: Path) -> list[str]:
    """Start a server and ask for its tools, as a client would, without loading `mcp`."""
    pipe = subprocess.PIPE
    with (
        TemporaryFile() as errors,
        subprocess.Popen(command, cwd=cwd, stdin=pipe, stdout=pipe, stderr=errors) as server,
    ):
        assert server.stdin and server.stdout
        watchdog = threading.Timer(HANDSHAKE_SECONDS, server.kill)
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
