"""Runs the clients pinned in package.json, headless and cut off from the user's own set-up."""

import json
import os
import shutil
import signal
import subprocess
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import pytest

from support import write

INSTALLED = Path(__file__).resolve().parent / ".installed"
PROGRAMS = INSTALLED / "node_modules" / ".bin"
SERVER = "crystal-host"
DUMMY_KEY = "dummy-key"


@dataclass
class Session:
    """One headless run of an agent, as the model saw it."""

    command: list[str]
    output: str
    requests: list[dict]
    results: list[str]

    @property
    def opening(self):
        """All that the model was sent before it called any tool."""
        return json.dumps(self.requests[0], ensure_ascii=False)


class Clients:
    def __init__(self, box, api):
        self.box, self.api = box, api
        node = shutil.which("node", path=INSTALLED / "node" / "bin") or shutil.which("node")
        if os.name == "nt" or not node:
            _unavailable("The real clients need Linux or macOS, and Node.js")
        if not PROGRAMS.is_dir():
            _unavailable("The real clients are not installed: run tests/clients/install.sh")
        scratch = box.root / "tmp"
        scratch.mkdir(exist_ok=True)
        # Built from nothing, so no real key or client setting can get in. It has no
        # CRYSTAL_HOME either: what `install` wrote has to carry that.
        self.environment = {
            **{name: value for name, value in box.variables.items() if name != "CRYSTAL_HOME"},
            "PATH": os.pathsep.join([str(Path(node).parent), os.defpath]),
            "TMPDIR": str(scratch),
            "LANG": "C.UTF-8",
            "NO_COLOR": "1",
            "HTTP_PROXY": api.url,
            "HTTPS_PROXY": api.url,
            "NO_PROXY": "127.0.0.1,localhost",
        }

    def install(self, client, *flags):
        """Run `crystal-host install`."""
        return self.box.run("install", client, *flags)

    def run(self, program, *arguments, env=None, check=True):
        """Run a program from node_modules in the workspace. With `check`, it must succeed."""
        with subprocess.Popen(
            [PROGRAMS / program, *map(str, arguments)],
            cwd=self.box.workspace,
            env={**self.environment, **(env or {})},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            start_new_session=True,
        ) as process:
            try:
                stdout, stderr = process.communicate(timeout=180)
            except BaseException:
                # The npm commands are launchers, so the real work is in their children.
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                raise
        assert not check or process.returncode == 0, stdout + stderr
        return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)

    def claude(self, prompt, *script):
        env = {
            "ANTHROPIC_BASE_URL": self.api.url,
            "ANTHROPIC_API_KEY": DUMMY_KEY,
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "DISABLE_AUTOUPDATER": "1",
        }
        return self._session(
            script, env, "claude", "-p", prompt, "--allowedTools", f"mcp__{SERVER}"
        )

    def codex(self, prompt, *script, trust_hooks=True):
        settings = [
            'model="scripted"',
            'model_provider="scripted"',
            'model_providers.scripted.name="scripted"',
            f'model_providers.scripted.base_url="{self.api.url}/v1"',
            'model_providers.scripted.wire_api="responses"',
            'model_providers.scripted.env_key="OPENAI_API_KEY"',
            f'mcp_servers.{SERVER}.default_tools_approval_mode="approve"',
            "analytics.enabled=false",
            "check_for_update_on_startup=false",
            "features.plugins=false",
        ]
        flags = [part for setting in settings for part in ("-c", setting)]
        if trust_hooks:
            flags.append("--dangerously-bypass-hook-trust")
        env = {"OPENAI_API_KEY": DUMMY_KEY}
        return self._session(script, env, "codex", "exec", "--skip-git-repo-check", *flags, prompt)

    def gemini(self, prompt, *script):
        # In the project's file, so that the user's stays as `install` wrote them.
        settings = {
            "security": {"auth": {"selectedType": "gemini-api-key"}},
            "privacy": {"usageStatisticsEnabled": False},
            "telemetry": {"enabled": False},
            "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
        }
        path = self.box.workspace / ".gemini" / "settings.json"
        present = json.loads(path.read_text()) if path.exists() else {}
        write(path, json.dumps(present | settings))
        env = {
            "GOOGLE_GEMINI_BASE_URL": self.api.url,
            "GEMINI_API_KEY": DUMMY_KEY,
            "GEMINI_CLI_TRUST_WORKSPACE": "true",
        }
        flags = ["--model", "gemini-2.5-flash", "--allowed-tools", f"mcp_{SERVER}_*"]
        return self._session(script, env, "gemini", *flags, "-p", prompt)

    def inspector(self, config, *arguments):
        """Run MCP Inspector on our entry in a client's `mcpServers` file."""
        flags = ["--cli", "--config", config, "--server", SERVER, *arguments]
        return self.run("mcp-inspector", *flags, env={"MCP_INSPECTOR_SECRET_STORE": "memory"})

    def _session(self, script, env, *command):
        self.api.play(script)
        done = self.run(*command, env=env)
        output = done.stdout + done.stderr
        assert not self.api.refused, "the client asked for more than the model"
        assert self.api.requests, output
        assert len(self.api.results) == len(script), output
        return Session(list(command), output, self.api.requests, self.api.results)


def _unavailable(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
