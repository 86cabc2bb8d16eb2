"""The real servers that tests/clients/install.sh installs."""

import os
import re
import shutil
import subprocess
from contextlib import contextmanager

import pytest

from clients.real import INSTALLED
from support import write

PACKAGES = INSTALLED / "node_modules" / "@modelcontextprotocol"
# server-everything would listen on every interface, and cannot name a port that it was given.
ON_LOOPBACK = """
const { Server } = require("node:net");
const listen = Server.prototype.listen;
Server.prototype.listen = function () {
  return listen.call(this, 0, "127.0.0.1", () => console.log(`port ${this.address().port}`));
};
"""


def node_server(name, *arguments):
    node = shutil.which("node", path=INSTALLED / "node" / "bin") or shutil.which("node")
    script = PACKAGES / f"server-{name}" / "dist" / "index.js"
    _need(node and script.exists())
    return [node, str(script), *map(str, arguments)]


def git_server():
    program = INSTALLED / "git-server" / "bin" / "mcp-server-git"
    _need(program.exists())
    return [str(program)]


@contextmanager
def everything_over_http(box):
    node, *arguments = node_server("everything", "streamableHttp")
    command = [node, "--require", write(box.root / "loopback.cjs", ON_LOOPBACK), *arguments]
    with subprocess.Popen(command, env={}, stdout=subprocess.PIPE, text=True) as process:
        try:
            port = next(
                found[1] for line in process.stdout if (found := re.match(r"port (\d+)", line))
            )
            yield f"http://127.0.0.1:{port}/mcp"
        finally:
            process.kill()


def _need(is_there):
    if os.name == "nt":
        pytest.skip("The real servers are installed on Linux and macOS only")
    if not is_there:
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop("The real servers are not installed: run tests/clients/install.sh")
