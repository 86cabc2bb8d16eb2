"""The tool host's public API. A plugin imports from here and from nowhere deeper."""

from crystal_host.caller import Caller
from crystal_host.cli.options import pass_host
from crystal_host.cli.output import echo, echo_json
from crystal_host.context import Context
from crystal_host.deadline import Deadline
from crystal_host.errors import HostError, ToolError
from crystal_host.files import atomic_write, decode_text, locked, read_json, read_text, update_json
from crystal_host.hooks import CallRecord, ReviewRequest, hookimpl
from crystal_host.host import Host
from crystal_host.manifest import Manifest, ToolRules
from crystal_host.redaction import redact
from crystal_host.resources import Resource
from crystal_host.runners.python import tool
from crystal_host.sampling import Message, Sampling, ToolOffer, ToolOutput, ToolUse
from crystal_host.text import one_line
from crystal_host.tools import Image, LoadedSet, Result, Tool

__all__ = [
    "CallRecord",
    "Caller",
    "Context",
    "Deadline",
    "Host",
    "HostError",
    "Image",
    "LoadedSet",
    "Manifest",
    "Message",
    "Resource",
    "Result",
    "ReviewRequest",
    "Sampling",
    "Tool",
    "ToolError",
    "ToolOffer",
    "ToolOutput",
    "ToolRules",
    "ToolUse",
    "atomic_write",
    "decode_text",
    "echo",
    "echo_json",
    "hookimpl",
    "locked",
    "one_line",
    "pass_host",
    "read_json",
    "read_text",
    "redact",
    "tool",
    "update_json",
]
