"""Ways to drive the product as a user does: by command, through MCP, or as a library."""

import json
import os
import shutil
import subprocess
import sys
import textwrap
import time
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import psutil

from crystal_host import Caller, Host, HostError

REPOSITORY = Path(__file__).resolve().parents[1]
COMMAND = [sys.executable, "-m", "crystal_host"]


class Sandbox:
    def __init__(self, root):
        self.root = root.resolve()
        self.user = self.root / "user"
        self.home = self.root / "home"
        self.workspace = self.root / "workspace"
        self.server_log = self.root / "server.log"
        self.database = None
        self._host = None
        for folder in (self.user, self.workspace):
            folder.mkdir(parents=True, exist_ok=True)
        self.variables = {
            "CRYSTAL_HOME": str(self.home),
            "HOME": str(self.user),
            "USERPROFILE": str(self.user),
            "XDG_CONFIG_HOME": str(self.user / ".config"),
            "XDG_DATA_HOME": str(self.user / ".local" / "share"),
            "XDG_CACHE_HOME": str(self.user / ".cache"),
            # Only the tests of the real model may download it.
            "HF_HUB_OFFLINE": "1",
            "HF_HOME": str(self.user / ".cache" / "huggingface"),
            "APPDATA": str(self.user / "AppData" / "Roaming"),
            "LOCALAPPDATA": str(self.user / "AppData" / "Local"),
        }

    def environment(self, extra=None):
        return {**os.environ, **self.variables, **(extra or {})}

    def run(self, *arguments, input="", cwd=None, env=None, check=True):
        """Run `crystal-host`. With `check`, it must succeed; it may never show a traceback."""
        done = subprocess.run(
            [*COMMAND, *map(str, arguments)],
            input=input,
            cwd=cwd or self.workspace,
            env=self.environment(env),
            capture_output=True,
            encoding="utf-8",
            timeout=120,
        )
        assert "Traceback" not in done.stderr, done.stderr
        assert not check or done.returncode == 0, done.stderr
        return done

    @asynccontextmanager
    async def connect(self, *flags, mode="legacy", cwd=None, env=None, **client_options):
        """The SDK's client, talking to a new `crystal-host serve` process over stdio."""
        from mcp import Client, StdioServerParameters
        from mcp.client.stdio import stdio_client

        server = StdioServerParameters(
            command=COMMAND[0],
            args=[*COMMAND[1:], "serve", *map(str, flags)],
            cwd=cwd or self.workspace,
            env=self.environment(env),
        )
        # "auto" reaches the stateless era through `server/discover`, as real clients do.
        mode = "legacy" if mode == "legacy" else "auto"
        with self.server_log.open("a") as log:
            async with Client(stdio_client(server, log), mode=mode, **client_options) as client:
                yield client

    @property
    def host(self):
        """A host in this process: the same pipeline without a process's start-up time."""
        self._host = self._host or Host(self.home, self.workspace)
        return self._host

    def call(self, tool, /, caller=None, **arguments):
        return self.host.call(tool, arguments, caller or Caller())

    def ok(self, tool, /, **arguments):
        """The text of a call that must succeed."""
        result = self.call(tool, **arguments)
        assert not result.is_error, result.text
        return result.text

    def error(self, tool, /, **arguments):
        """The text of a call that must fail."""
        result = self.call(tool, **arguments)
        assert result.is_error, result.text
        return result.text

    def command(self, *arguments, fails=False):
        """The output of a `crystal-host` command that runs in this process."""
        from click.testing import CliRunner

        from crystal_host.cli.root import root

        done = CliRunner().invoke(root, list(map(str, arguments)))
        if isinstance(done.exception, HostError) and fails:
            return str(done.exception)
        if done.exception and not isinstance(done.exception, SystemExit):
            raise done.exception
        assert bool(done.exit_code) == fails, done.output
        return done.output

    def plant(self, texts):
        """Add files to the vault by their paths, whichever backend it has."""
        from crystal_records import Vault

        with Vault(self.host.context("vault")).writing(alone=True) as writer:
            for path, text in texts.items():
                writer.put(path, None, text.encode())

    def stored(self):
        """The bytes of the vault's files by path, without the generated index notes."""
        from crystal_records import Vault
        from crystal_records.model.files import is_index_note

        backend = Vault(self.host.context("vault")).backend
        files = {path: backend.read_whole(path)[0] for path in backend.paths()}
        return {path: data for path, data in files.items() if not is_index_note(path, data)}

    def configure(self, **keys):
        if self.database:
            settings = keys.get("settings", {})
            vault = {"database": self.database, **settings.get("vault", {})}
            keys["settings"] = {**settings, "vault": vault}
        write(self.home / "host.json", json.dumps(keys))

    def add_set(self, name, source=None, *, project=False, files=None, **manifest):
        """Write a set. With `source` it is a Python set whose `tools.py` holds that text."""
        folder = (self.workspace / ".crystal" if project else self.home) / "tools" / name
        if source is not None:
            manifest = {"runner": "python", "module": "tools", **manifest}
            write(folder / "tools.py", textwrap.dedent(source))
        for file, text in (files or {}).items():
            write(folder / file, textwrap.dedent(text))
        write(folder / "tools.json", json.dumps(manifest))
        return folder

    def delete(self, folder):
        """Delete a folder of the home. Windows allows that only once the host has let go of it."""
        if sys.platform == "win32":
            self.close()
        shutil.rmtree(self.home / folder)

    def close(self):
        if self._host:
            self._host.close()
            self._host = None
        self.wait_for_indexers()

    def wait_for_indexers(self):
        """With history on, a hook starts `sessions index` and does not wait for it."""
        settings = self.home / "host.json"
        if not (os.path.isfile(settings) and b'"history"' in settings.read_bytes()):
            return
        give_up = time.monotonic() + 120
        while any(map(self._is_indexer, psutil.process_iter())):
            assert time.monotonic() < give_up, "an indexer never ended"
            time.sleep(0.1)

    def _is_indexer(self, process):
        # Wine raises OSError for a process that is ending.
        with suppress(psutil.Error, OSError):
            words = process.cmdline()
            return str(self.home) in words and words[-2:] == ["sessions", "index"]
        return False


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


def text_of(result):
    """The text of an MCP tool result."""
    return "\n".join(block.text for block in result.content if block.type == "text")


def is_gone(pid):
    try:
        return psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def eventually(condition, seconds=20):
    """Wait for `condition` to give something true. The limit is patience, not a speed test."""
    give_up = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < give_up, "the condition never came true"
        time.sleep(0.02)
    return value
