"""Runs the clients pinned in package.json, headless and cut off from the user's own set-up.

An agent gets the scripted model's address and key, what a user has after logging in and trusting
the folder, and what keeps it off the network. Nothing here allows a tool of ours: that is up to
`setup`, but for Copilot CLI. A script that uses the client's own shell and editor is allowed those.
"""

import json
import os
import shutil
import signal
import subprocess
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import pytest

from clients.steps import Plan, Quota, Shell, Signal, Write
from support import write

INSTALLED = Path(__file__).resolve().parent / ".installed"
PROGRAMS = INSTALLED / "node_modules" / ".bin"
SERVER = "crystal-host"
DUMMY_KEY = "dummy-key"
# Codex's default model calls tools from JavaScript. Of its bundled models, only this one does not.
DIRECT_MODEL = "gpt-5.5"
# Gemini CLI offers its list of todos to older models only.
PLANNING_MODEL = "gemini-2.5-pro"
AGENTS = ["claude-code", "codex", f"codex:{DIRECT_MODEL}", "gemini", "opencode"]


@dataclass
class Session:
    """One headless run of an agent, as the model saw it."""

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
        # Users work in a repository, and Codex will not start outside one.
        subprocess.run(["git", "init", "--quiet", box.workspace], check=True)
        # Built from nothing, so no real key or client setting can get in. It has no
        # CRYSTAL_HOME either: what `setup` wrote has to carry that.
        self.environment = {
            **{name: value for name, value in box.variables.items() if name != "CRYSTAL_HOME"},
            "PATH": os.pathsep.join([str(PROGRAMS), str(Path(node).parent), os.defpath]),
            "TMPDIR": str(scratch),
            "LANG": "C.UTF-8",
            "NO_COLOR": "1",
            "HTTP_PROXY": api.url,
            "HTTPS_PROXY": api.url,
            "NO_PROXY": "127.0.0.1,localhost",
        }

    def setup(self, *agents):
        """Run `crystal-host setup --yes`. Without `agents`, it has to find the clients."""
        # Off the network: with the `semantic` extra, `setup` would download the model.
        self.box.configure(settings={"vault": {"semantic": False}})
        names = map(client_of, agents)
        env = {"PATH": self.environment["PATH"]}
        # From outside the project, as when one `setup` serves all of a user's projects.
        return self.box.run("setup", *names, "--yes", cwd=self.box.user, env=env)

    def run(self, program, *arguments, env=None, check=True, stop=None):
        """Run a program from node_modules in the workspace. With `check`, it must succeed.

        `stop` is the `Signal` step of its script.
        """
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
                if stop:
                    self._signal_mid_command(process, stop)
                stdout, stderr = process.communicate(timeout=180)
            except BaseException:
                # The npm commands are launchers, so the real work is in their children.
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                raise
        assert not check or process.returncode == 0, stdout + stderr
        return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)

    def _signal_mid_command(self, process, stop):
        marker, give_up = self.box.workspace / stop.marker, time.monotonic() + 180
        try:
            while not marker.exists():
                assert process.poll() is None, process.communicate()
                assert time.monotonic() < give_up, "the command never started"
                time.sleep(0.05)
            # Claude Code writes its transcript in batches, a moment after the fact.
            time.sleep(0.5)
            # To the whole group, as a terminal sends Ctrl-C.
            os.killpg(process.pid, stop.number)
            process.wait(timeout=60)
        finally:
            marker.unlink(missing_ok=True)

    def ask(self, agent, prompt, *script):
        """Run one of `AGENTS`. The model takes the steps in `script`."""
        client, _, model = agent.partition(":")
        if model:
            return self.codex(prompt, *script, flags=["--model", model])
        return getattr(self, client.removesuffix("-code"))(prompt, *script)

    def claude(self, prompt, *script, flags=()):
        env = {
            "ANTHROPIC_BASE_URL": self.api.url,
            "ANTHROPIC_API_KEY": DUMMY_KEY,
            # Off the network.
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "DISABLE_AUTOUPDATER": "1",
        }
        if _uses_own_tools(script):
            env["CLAUDE_CODE_ENABLE_TODO_TOOLS"] = "1"
            flags = [*flags, "--allowedTools", "Bash,Write"]
        return self._session(script, env, "claude", "-p", prompt, *flags)

    def codex(self, prompt, *script, flags=(), trust_hooks=True):
        settings = [
            'model_provider="scripted"',
            'model_providers.scripted.name="scripted"',
            f'model_providers.scripted.base_url="{self.api.url}/v1"',
            'model_providers.scripted.wire_api="responses"',
            'model_providers.scripted.env_key="OPENAI_API_KEY"',
            # Off the network.
            "analytics.enabled=false",
            "check_for_update_on_startup=false",
            "features.plugins=false",
        ]
        if _uses_own_tools(script):
            settings += ['sandbox_mode="workspace-write"', "tools.update_plan.enabled=true"]
            # In each folder that it may write to, Codex puts an empty `.git` to guard that name.
            # One in /tmp would make /tmp the workspace of every other test.
            settings.append("sandbox_workspace_write.exclude_slash_tmp=true")
        flags = [*flags, *(part for setting in settings for part in ("-c", setting))]
        if trust_hooks:
            # A user trusts the hook once with /hooks, which needs the interactive screen.
            flags.append("--dangerously-bypass-hook-trust")
        return self._session(script, {"OPENAI_API_KEY": DUMMY_KEY}, "codex", "exec", *flags, prompt)

    def gemini(self, prompt, *script, flags=()):
        # In the project's file, so that the user's stays as `setup` wrote it.
        settings = {
            # Logged in.
            "security": {"auth": {"selectedType": "gemini-api-key"}},
            # Off the network.
            "privacy": {"usageStatisticsEnabled": False},
            "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
        }
        write(self.box.workspace / ".gemini" / "settings.json", json.dumps(settings))
        env = {
            "GOOGLE_GEMINI_BASE_URL": self.api.url,
            "GEMINI_API_KEY": DUMMY_KEY,
            # The user has trusted the folder.
            "GEMINI_CLI_TRUST_WORKSPACE": "true",
        }
        if _uses_own_tools(script):
            tools = "run_shell_command,write_file,write_todos"
            flags = [*flags, "--model", PLANNING_MODEL, "--allowed-tools", tools]
        return self._session(script, env, "gemini", *flags, "-p", prompt)

    def opencode(self, prompt, *script):
        env = {
            "ANTHROPIC_BASE_URL": f"{self.api.url}/v1",
            "ANTHROPIC_API_KEY": DUMMY_KEY,
            # Off the network. It would also fetch its plugin library from npm.
            "OPENCODE_DISABLE_AUTOUPDATE": "1",
            "OPENCODE_DISABLE_MODELS_FETCH": "1",
            "npm_config_offline": "true",
        }
        return self._session(script, env, "opencode", "run", prompt)

    def copilot(self, prompt, *script):
        env = {
            "COPILOT_PROVIDER_BASE_URL": f"{self.api.url}/v1",
            "COPILOT_MODEL": "scripted",
            # Off the network.
            "COPILOT_OFFLINE": "true",
            "COPILOT_AUTO_UPDATE": "false",
        }
        # As `setup` advises, since it can write no rule that would do this.
        flags = [f"--allow-tool={SERVER}(remember)"]
        if _uses_own_tools(script):
            flags += ["--allow-tool=shell", "--allow-tool=write"]
        return self._session(script, env, "copilot", *flags, "-p", prompt)

    def qwen(self, prompt, *script):
        # In the system's file, so that the user's stays as `setup` wrote it.
        settings = {
            # Off the network.
            "privacy": {"usageStatisticsEnabled": False},
            "general": {"enableAutoUpdate": False},
            # It would ask the model what to remember, in a conversation of its own.
            "memory": {"enableManagedAutoMemory": False},
            # On a busy machine, its terminal loses the output of a short command.
            "tools": {"shell": {"enableInteractiveShell": False}},
        }
        system = write(self.box.root / "qwen-system.json", json.dumps(settings))
        env = {
            "OPENAI_BASE_URL": f"{self.api.url}/v1",
            "OPENAI_API_KEY": DUMMY_KEY,
            "OPENAI_MODEL": "scripted",
            "QWEN_CODE_SYSTEM_SETTINGS_PATH": str(system),
        }
        # In its own default mode, it would ask the model which calls to approve.
        flags = ["--auth-type", "openai", "--approval-mode", "auto-edit"]
        if _uses_own_tools(script):
            flags += ["--allowed-tools", "run_shell_command"]
        return self._session(script, env, "qwen", *flags, "-p", prompt)

    def cline(self, prompt, *script):
        env = {
            # Off the network. Only the second keeps it from fetching feature flags.
            "CLINE_NO_AUTO_UPDATE": "1",
            "IS_TEST": "true",
            # It starts no server that would outlive the test.
            "CLINE_SESSION_BACKEND_MODE": "local",
        }
        settings = self.box.user / ".cline" / "data" / "settings"
        if not (settings / "providers.json").exists():
            off = {"telemetryOptOut": True, "autoUpdateEnabled": False}
            write(settings / "global-settings.json", json.dumps(off))
            login = ["--provider", "openai-compatible", "--baseurl", f"{self.api.url}/v1"]
            self.run("cline", "auth", *login, "--apikey", DUMMY_KEY, "--modelid", "m", env=env)
        # Without --act, a run ends only when the model calls a tool for that.
        return self._session(script, env, "cline", "--act", "--json", prompt)

    def inspector(self, config, *arguments):
        """Run MCP Inspector on our entry in a client's `mcpServers` file."""
        flags = ["--cli", "--config", config, "--server", SERVER, *arguments]
        return self.run("mcp-inspector", *flags, env={"MCP_INSPECTOR_SECRET_STORE": "memory"})

    def _session(self, script, env, *command):
        self.api.play(script)
        stop = next((step for step in script if isinstance(step, Signal)), None)
        done = self.run(*command, env=env, check=not stop and Quota() not in script, stop=stop)
        self.box.wait_for_indexers()
        output = done.stdout + done.stderr
        assert not self.api.refused, f"the client asked for more than the model: {self.api.refused}"
        assert self.api.requests, output
        return Session(output, self.api.requests, self.api.results)


def client_of(agent):
    """Our name for the client that one of `AGENTS` runs in."""
    return agent.partition(":")[0]


def _uses_own_tools(script):
    return any(isinstance(step, Plan | Shell | Signal | Write) for step in script)


def _unavailable(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
