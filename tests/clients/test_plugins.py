"""Installing from a git URL: as each client's plugin, and with uv and pipx."""

import json
import os
import runpy
import shutil
import signal
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from clients.dialects import Anthropic
from clients.real import Clients, _unavailable
from support import REPOSITORY, write

fcntl = pytest.importorskip("fcntl", reason="plugins do not work on Windows")

WHEELS = Path(sys.prefix) / "wheels"
TOOLS = Path(sys.executable).parent
PLUGIN = "crystal-host@crystal-host"
IN_CLAUDE = "mcp__plugin_crystal-host_crystal-host__"
SHIPPED = """
    .claude-plugin .codex-plugin gemini-extension.json hooks integrations
    host toolsets prompt-attachments pyproject.toml README.md LICENSE
"""
STANDING = "Kilns are fired on Fridays."


class GitHandler(BaseHTTPRequestHandler):
    """Claude Code and Codex take no `file:` URL."""

    def do_GET(self):
        path, _, query = self.path.partition("?")
        variables = {
            "GIT_PROJECT_ROOT": str(self.server.root),
            "GIT_HTTP_EXPORT_ALL": "1",
            "REQUEST_METHOD": self.command,
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
            "HTTP_CONTENT_ENCODING": self.headers.get("Content-Encoding", ""),
        }
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        command = [shutil.which("git"), "http-backend"]
        reply = subprocess.run(command, input=body, env=variables, capture_output=True).stdout
        self.wfile.write(b"HTTP/1.0 200 OK\r\n" + reply)

    do_POST = do_GET


class Origin(ThreadingHTTPServer):
    """A copy of this checkout, at a URL on loopback."""

    def __init__(self, root):
        super().__init__(("127.0.0.1", 0), GitHandler)
        self.root, self.folder = root, root / "crystal-host.git"
        self.url = f"http://127.0.0.1:{self.server_port}/crystal-host.git"
        self.folder.mkdir()
        for name in SHIPPED.split():
            if (source := REPOSITORY / name).is_dir():
                ignore = shutil.ignore_patterns("__pycache__")
                shutil.copytree(source, self.folder / name, ignore=ignore)
            else:
                shutil.copy(source, self.folder)
        self.commit()
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def commit(self):
        git = ["git", "-C", self.folder, "-c", "user.name=A", "-c", "user.email=a@example.com"]
        for words in (["init", "-q"], ["add", "-A"], ["commit", "-qm", "Release"]):
            subprocess.run([*git, *words], check=True)

    def release(self, version):
        for name in ("pyproject.toml", ".claude-plugin/plugin.json"):
            text = (self.folder / name).read_text()
            old = json.loads((REPOSITORY / "gemini-extension.json").read_text())["version"]
            (self.folder / name).write_text(text.replace(f'"{old}"', f'"{version}"', 1))
        self.commit()


@pytest.fixture
def origin(box):
    if not WHEELS.is_dir():
        _unavailable(f"Needs wheels: run pip wheel --wheel-dir {WHEELS} . hatchling pip")
    pip = f"[global]\nno-index = true\nfind-links = {WHEELS}\n[install]\ncompile = false\n"
    write(box.user / ".pip" / "pip.conf", pip)
    with Origin(box.root) as server:
        yield server
        server.shutdown()


class WithPlugins(Clients):
    def _session(self, script, env, *command):
        command = [
            word.replace("features.plugins=false", "features.plugins=true") for word in command
        ]
        # Codex then asks for its own catalog of plugins, which the scripted model refuses.
        self.api.play(script)
        done = self.run(*command, env=env)
        self.box.wait_for_indexers()
        assert self.api.requests, done.stdout + done.stderr
        return json.dumps(self.api.requests[0]), self.api.results


def output_of(clients, *command):
    done = subprocess.run(
        list(map(str, command)),
        cwd=clients.box.workspace,
        env=clients.environment,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def wait_for(condition):
    give_up = time.monotonic() + 240
    while not condition():
        assert time.monotonic() < give_up
        time.sleep(0.1)


def version_that_setup_wrote(clients):
    servers = json.loads((clients.box.user / ".claude.json").read_text())["mcpServers"]
    return output_of(clients, servers["crystal-host"]["command"], "--version")


def remember(text):
    return "remember", {"type": "decision", "title": text, "content": text, "importance": 5}


def test_the_generated_files_are_up_to_date():
    for path, text in runpy.run_path(REPOSITORY / "integrations/generate.py")[
        "generated"
    ]().items():
        assert (REPOSITORY / path).read_text() == text, "Run: python integrations/generate.py"


def test_the_validators_pass(clients):
    clients.run("claude", "plugin", "validate", REPOSITORY)
    clients.run("gemini", "extensions", "validate", REPOSITORY)
    skill = REPOSITORY / "integrations/skills/crystal-host"
    output_of(clients, TOOLS / "agentskills", "validate", skill)


def test_each_plugin_installs_briefs_and_saves(box, model_api, origin, monkeypatch):
    """One story, since every installation of the package takes a while."""
    clients, store = WithPlugins(box, model_api), box.user / ".local/share/crystal-host-plugin"
    command = store / "crystal-host"
    (python := box.root / "python").mkdir()
    (python / "python3").symlink_to(Path(sys.executable).resolve())
    clients.environment["PATH"] = f"{python}{os.pathsep}{clients.environment['PATH']}"
    (box.user / ".codex").mkdir(exist_ok=True)
    clients.run("claude", "plugin", "marketplace", "add", origin.url)
    clients.run("claude", "plugin", "install", PLUGIN)
    clients.run("codex", "plugin", "marketplace", "add", origin.url)
    clients.run("codex", "plugin", "add", PLUGIN)
    # As when the person answers Codex's question with "always".
    with (box.user / ".codex/config.toml").open("a") as file:
        file.write(f'[plugins."{PLUGIN}".mcp_servers.crystal-host.tools.remember]\n')
        file.write('approval_mode = "approve"\n')
    clients.run("gemini", "extensions", "install", origin.url, "--consent")

    def claude(*script):
        with monkeypatch.context() as patch:
            patch.setattr(
                Anthropic,
                "call",
                lambda model, tool, arguments: model._load_and_use(IN_CLAUDE + tool, arguments),
            )
            return clients.claude(
                "Note it.", *script, flags=["--allowedTools", f"{IN_CLAUDE}remember"]
            )

    # An installation is killed halfway.
    launch = [python / "python3", origin.folder / "integrations/launch.py", "--install"]
    store.mkdir(parents=True)
    with subprocess.Popen(launch, env=clients.environment, start_new_session=True) as killed:
        wait_for(lambda: any(store.glob("environments/*/bin/python")))
        os.killpg(killed.pid, signal.SIGKILL)

    # However long the next one takes, a session starts, and more installers line up.
    lock = os.open(store / "install.lock", os.O_RDONLY)
    fcntl.flock(lock, fcntl.LOCK_EX)
    opening, _ = clients.codex("Hello.")
    assert "not installed yet" in opening

    def release_at_the_first_call():
        wait_for(lambda: model_api.calls_made)
        os.close(lock)

    threading.Thread(target=release_at_the_first_call, daemon=True).start()
    _, results = claude(remember(STANDING))
    if "not installed yet" in results[0]:  # On a busy machine, a call gives up first.
        wait_for(command.exists)
        claude(remember(STANDING))
    assert len(list(store.glob("environments/*"))) == 1

    opening, _ = clients.codex("Note it.", remember("Glazes are mixed by weight."))
    assert STANDING in opening
    assert not json.loads(output_of(clients, command, "sessions", "list", "--json"))

    output_of(clients, command, "config", "set", "settings.vault.capture.enabled", "true")
    allow = ["--allowed-tools", "mcp_crystal-host_remember"]
    opening, _ = clients.gemini("Note it.", remember("Shelves are washed monthly."), flags=allow)
    assert "Glazes are mixed by weight." in opening
    assert json.loads(output_of(clients, command, "sessions", "list", "--json"))
    opening, _ = claude()
    assert "Shelves are washed monthly." in opening
    once = opening.count(STANDING)

    output_of(clients, command, "setup", "claude-code", "codex", "gemini", "--yes", "--no-adopt")
    for ask in (clients.claude, clients.codex, clients.gemini):
        opening, _ = ask("Hello.")
        assert opening.count(STANDING) == once, ask
        assert IN_CLAUDE not in opening

    # What `setup` wrote follows an upgrade of the plugin.
    origin.release("99.0.0")
    clients.run("claude", "plugin", "marketplace", "update", "crystal-host")
    clients.run("claude", "plugin", "update", PLUGIN)
    claude()
    wait_for(lambda: len(list(store.glob("environments/*/ready"))) == 2)
    assert "99.0.0" in version_that_setup_wrote(clients)


@pytest.mark.parametrize("tool", ["uv", "pipx"])
def test_setup_survives_an_upgrade_and_a_reinstall(box, clients, origin, tool):
    settings = write(box.root / "uv.toml", f'no-index = true\nfind-links = ["{WHEELS}"]\n')
    # pipx then installs with uv, which takes a fifth of the time that pip does.
    clients.environment["PATH"] += f"{os.pathsep}{box.root / 'programs'}"
    (box.root / "programs").mkdir()
    (box.root / "programs" / "uv").symlink_to(TOOLS / "uv")
    clients.environment["UV_CONFIG_FILE"] = str(settings)
    clients.environment["UV_PYTHON"] = str(Path(sys.executable).resolve())
    program = [TOOLS / "uv", "tool"] if tool == "uv" else [TOOLS / "pipx"]
    url = f"git+{origin.url}"
    again = ["install", "--reinstall", url] if tool == "uv" else ["reinstall", "crystal-host"]
    output_of(clients, *program, "install", url)
    output_of(clients, box.user / ".local/bin/crystal-host", "setup", "claude-code", "--yes")

    origin.release("99.0.0")
    for words in (["upgrade", "crystal-host"], again):
        output_of(clients, *program, *words)
        assert "99.0.0" in version_that_setup_wrote(clients)
    clients.claude("Note it.", remember(STANDING))
    assert STANDING in clients.claude("Hello.").opening
