"""What the tests of added servers share."""

import json
import sys
from pathlib import Path

from click.testing import CliRunner

from crystal_host import Caller, HostError
from crystal_host.cli.root import root
from support import write

SCRIPT = Path(__file__).with_name("listing_server.py")


def cli(*words, input=None):
    """Run a command in this process, and give all that it printed."""
    done = CliRunner().invoke(root, list(map(str, words)), input, catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.output


def refusal(*words, input=None):
    """What a command printed before it failed, and its error."""
    done = CliRunner().invoke(root, list(map(str, words)), input)
    assert isinstance(done.exception, HostError), (done.output, done.exception)
    return f"{done.output}{done.exception}"


def tool(name, description="Does a thing.", arguments=(), **more):
    schema = {"type": "object", "properties": {argument: {} for argument in arguments}}
    return {"name": name, "description": description, "inputSchema": schema, **more}


def listed(box, tool_set="demo"):
    hosted = box.host.tools(Caller())
    return {tool.name: tool for tool in hosted if tool.tool_set.name == tool_set}


class Listing:
    """`listing_server.py`, with a list of tools that a test can change."""

    def __init__(self, box, *tools):
        self.file = box.root / "listing.json"
        self.command = [sys.executable, "-S", str(SCRIPT), str(self.file)]
        self.offer(*tools)

    def offer(self, *tools):
        write(self.file, json.dumps(tools))

    def add(self, *options):
        return cli("tools", "add", "demo", *options, "--", *self.command)

    def refused(self, *options, name="demo"):
        return refusal("tools", "add", name, *options, "--", *self.command)

    def logged(self, kind):
        log = self.file.with_suffix(".log")
        lines = log.read_text().splitlines() if log.exists() else []
        return [line.split()[1] for line in lines if line.startswith(kind)]
