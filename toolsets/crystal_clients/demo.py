"""The `demo` command: two agents share a memory, over real MCP, in a temporary home."""

import json
import os
import signal
import subprocess
import sys
import textwrap
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from crystal_host import HostError, atomic_write, echo

PROGRAM = [sys.executable, "-P", "-m", "crystal_host"]

DECISION = {
    "type": "decision",
    "title": "Retry uploads with backoff",
    "content": "Uploads retry five times, doubling the wait. The storage API throttles bursts.",
}
PITFALL = {
    "type": "mistake",
    "title": "The timeout test needs the fake clock",
    "content": "test_timeout hangs on the real clock. Pass clock=FakeClock() to Uploader.",
}
HANDOFF = {
    "to": "codex",
    "summary": "Finish the retry logic",
    "context": "Backoff is in upload.py. The timeout test still fails.",
}
COMMAND = "pytest tests/test_upload.py"
ERROR = "E   RuntimeError: the storage emulator is not running on port 9000"
EXPLANATION = "The upload tests need the emulator, and nothing starts it for them."
REMEDY = "python -m emulator --detach"


@click.command()
@click.option("--dashboard", is_flag=True, help="Then open the result in the dashboard.")
def demo(dashboard: bool) -> None:
    """Watch one agent save and hand off, and another carry on. Your own memory is not touched."""
    import asyncio

    with TemporaryDirectory(prefix="crystal-demo-", ignore_cleanup_errors=True) as folder:
        places = _make_places(Path(folder))
        echo("Two scripted agents, each with a real MCP server, share a temporary memory.")
        try:
            asyncio.run(_play(places))
        except ExceptionGroup as failures:
            raise _first(failures) from None
        _play_fix(Path(folder), places)
        echo("\nTo give your own agents this memory, run: crystal-host setup")
        if dashboard:
            echo("\nThe dashboard runs until you press Ctrl-C.")
            _open_dashboard(places)


def _make_places(folder: Path) -> list[str]:
    home, workspace = folder / "home", folder / "uploader"
    workspace.mkdir()
    home.mkdir()
    _configure(home, capture=False)
    return ["--home", str(home), "--workspace", str(workspace)]


def _configure(home: Path, capture: bool) -> None:
    # Search by meaning would start a download.
    vault = {
        "semantic": False,
        "default_namespace": "project/uploader",
        "capture": {"enabled": capture, "history": capture},
    }
    (home / "host.json").write_text(json.dumps({"settings": {"vault": vault}}))


async def _play(places: list[str]) -> None:
    _heading("claude-code works on a project, and stops before it is done")
    async with _agent("claude-code", places) as call:
        await call("remember", **DECISION)
        await call("remember", **PITFALL)
        await call("create_handoff", **HANDOFF)
    _heading("codex starts later, knowing nothing")
    async with _agent("codex", places) as call:
        await call("agent-context")
        await call("read_handoff", agent="codex")
        await call("recall", query="why does the timeout test hang?")


def _play_fix(folder: Path, places: list[str]) -> None:
    def run(*arguments: str, given: str = "") -> str:
        environment = os.environ | {"CLAUDE_CONFIG_DIR": str(folder / "claude")}
        command = [*PROGRAM, *arguments, *places]
        return subprocess.run(
            command, input=given, env=environment, capture_output=True, encoding="utf-8"
        ).stdout

    _heading("claude-code gets past an error, and saves nothing about it")
    _configure(folder / "home", capture=True)
    atomic_write(folder / "claude/projects/demo/demo.jsonl", _transcript(folder / "uploader"))
    echo(f"\n$ {COMMAND}\n  {ERROR}\n$ {REMEDY}\n$ {COMMAND}\n  3 passed")
    run("sessions", "index")
    _heading("codex meets the same error, and is told the fix without asking")
    echo(f"\n$ {COMMAND}\n  {ERROR}\n")
    given = {"session_id": "later", "tool_input": {"command": COMMAND}, "tool_response": ERROR}
    if not (answer := run("hook", "command-done", "--client", "codex", given=json.dumps(given))):
        raise HostError("The hook gave no hint. Run `crystal-host doctor`.")
    echo(textwrap.indent(json.loads(answer)["hookSpecificOutput"]["additionalContext"], "  "))


def _transcript(workspace: Path) -> bytes:
    """As Claude Code would have written it."""

    def ran(command: str, output: str, failed: bool = False) -> list[tuple[str, object]]:
        call = {"type": "tool_use", "id": output, "name": "Bash", "input": {"command": command}}
        result = {"type": "tool_result", "tool_use_id": output, "content": output}
        return [("assistant", [call]), ("user", [result | {"is_error": failed}])]

    messages = [
        ("user", "Run the upload tests"),
        *ran(COMMAND, f"Exit code 1\n{ERROR}", failed=True),
        ("assistant", [{"type": "text", "text": EXPLANATION}]),
        *ran(REMEDY, "Listening on port 9000"),
        *ran(COMMAND, "3 passed"),
    ]
    place = {"sessionId": "demo", "cwd": str(workspace), "timestamp": datetime.now(UTC).isoformat()}
    records = ({"type": kind, "message": {"content": text}, **place} for kind, text in messages)
    return "".join(json.dumps(record) + "\n" for record in records).encode()


@asynccontextmanager
async def _agent(name: str, places: list[str]) -> AsyncIterator[Callable[..., Awaitable[None]]]:
    """A client with a server of its own. Yields a function that makes a call and shows it."""
    from mcp import Client, StdioServerParameters
    from mcp_types import Implementation, TextContent

    arguments = [*PROGRAM[1:], "serve", "--profile", "core", *places]
    server = StdioServerParameters(command=PROGRAM[0], args=arguments, env=dict(os.environ))
    async with Client(server, client_info=Implementation(name=name, version="demo")) as client:

        async def call(tool: str, **given: str) -> None:
            result = await client.call_tool(tool, given)
            text = "\n".join(part.text for part in result.content if isinstance(part, TextContent))
            if result.is_error:
                raise HostError(f"{tool} failed: {text} Run `crystal-host doctor`.")
            shown = {key: given[key] for key in given if key not in ("content", "context")}
            listed = ", ".join(f"{key}={json.dumps(value)}" for key, value in shown.items())
            click.secho(f"\n> {tool}({listed})", fg="cyan")
            echo(textwrap.indent(text, "  "))

        yield call


def _first(error: BaseException) -> BaseException:
    """The SDK's task groups wrap an error in groups of groups."""
    return _first(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


def _heading(text: str) -> None:
    click.secho(f"\n--- {text} ---", bold=True)


def _open_dashboard(places: list[str]) -> None:
    # `demo` may be ended by a signal, and must still stop the dashboard and remove the home.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with subprocess.Popen([*PROGRAM, "dashboard", "--port", "0", *places]) as dashboard:
        with suppress(KeyboardInterrupt):
            dashboard.wait()
        dashboard.terminate()
