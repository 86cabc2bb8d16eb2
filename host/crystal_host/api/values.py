"""The plain values of the API: who is calling, what a call returns, and what hooks exchange."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import crystal_host
from crystal_host.api.manifest import CatalogName, Profile
from crystal_host.home.config import ApprovalMode
from crystal_host.home.places import Source
from crystal_host.util.deadline import Deadline
from crystal_host.util.text import one_line

# Sampling and server links are annotated through the package, so that a hook does not load them.

Answer = Literal["once", "session", "always", "deny"]

ATTACH_HEADER = "X-Crystal-Attach"

Block = Mapping[str, Any]
"""An MCP content block. It comes from a tool, and so may have any shape."""

Outcome = Literal["ok", "error", "invalid", "refused", "timeout", "cancelled"]


@dataclass(frozen=True)
class Remote:
    """A caller over HTTP, whose repository is not the server's workspace."""

    token: str
    """The token's name."""

    read_only: bool
    private: bool
    """Whether it may reach private data."""

    repo: str | None = None
    repos: tuple[str, ...] = ()
    """The repositories that the token is limited to. With none, it is not limited."""

    fingerprints: tuple[str, ...] = ()
    """Those of the caller's repository, which tell it from others of its name."""


@dataclass(frozen=True)
class Caller:
    """A front end's side of a call. Copies made with `replace` share one session."""

    client: str = "cli"
    session_id: str = field(default_factory=lambda: os.urandom(16).hex())
    catalog: CatalogName = "work"
    approval: ApprovalMode | None = None
    """Overrides the `approval` setting."""

    ask: Callable[[str, Sequence[Answer]], Answer | None] | None = None
    """Puts a question and its choices to a person; returns None if nobody answered."""

    sample: Callable[[crystal_host.Sampling, Deadline], crystal_host.Message] | None = None
    progress: Callable[[float, float | None, str | None], None] | None = None
    cancelled: threading.Event = field(default_factory=threading.Event)
    session_grants: set[tuple[str, str]] | None = field(default_factory=set)
    """None where there is no session to remember an answer in."""

    remote: Remote | None = None
    profile: Profile = "full"
    """Which tools are listed. The others can still be called."""

    capabilities: Mapping[str, Any] = field(default_factory=dict)
    """What the client declared for "elicitation", "sampling" and "roots", as MCP spells it."""

    ask_client: Callable[[str, Mapping[str, Any], Deadline], dict[str, Any]] | None = None
    """Sends the client an MCP request. Tools use `Context.ask_client`."""

    server: crystal_host.ServerLink | None = None
    """In a hook: the server that the client uses over HTTP, in place of this home's."""

    is_preview: bool = False
    """A person is looking at what this client would get, so no call of the client's is logged."""


@dataclass(frozen=True)
class Image:
    mime_type: str
    data: bytes


@dataclass(frozen=True)
class Result:
    """A call's outcome. Some clients show the model only `data` when it is set."""

    text: str
    is_error: bool = False
    images: Sequence[Image] = ()
    data: Any = None
    """Structured data: any JSON value, usually an object."""

    value: Any = field(default=None, compare=False)
    """For callers in this process, so that none has to parse `text`. It is never sent or cut."""

    content: Sequence[Mapping[str, Any]] = ()
    """MCP content blocks. If there are any, they are sent in place of `text` and `images`.

    The host then sets `text` to their text, so a tool may leave it empty.
    """


@dataclass(frozen=True)
class ReviewRequest:
    """A call that is about to be approved or refused."""

    tool: str
    tool_set: str
    source: Source
    arguments: Mapping[str, Any]
    outside_paths: Sequence[Path]
    workspace: Path
    client: str
    runner: str = ""
    """The `runner` in the set's manifest."""


@dataclass(frozen=True)
class CallRecord:
    """A finished call. It holds no argument values and no output."""

    time: str
    client: str
    session: str
    workspace: str
    tool: str
    tool_set: str | None
    approval: str | None
    outcome: Outcome
    duration_ms: float
    token: str | None = None
    """The name of a remote caller's token."""


@dataclass(frozen=True)
class BriefingRequest:
    agent: str
    """Who is being briefed."""

    namespace: str
    """The project that the briefing is about."""


@dataclass(frozen=True)
class Section:
    """Part of a briefing. Items that do not fit its budget are counted, last first."""

    title: str
    items: Sequence[str]
    order: int = 100
    """Lower comes first. A section below 10 also gets room before the others do."""

    total: int = 0
    """How many items there are, if more than those given."""

    more: str = ""
    """How to get the rest, such as the name of a tool."""

    if_empty: str = ""
    """Shown when there are no items. Without it, an empty section is left out."""

    def __post_init__(self) -> None:
        # Raised inside the plugin that made it, where it spoils no other section.
        if isinstance(self.items, str) or not all(isinstance(item, str) for item in self.items):
            raise TypeError("a section's items must be a list of strings")


@dataclass(frozen=True)
class Searchable:
    """A text that a set keeps in its own files, and that `recall` should find too."""

    name: str
    """Unique among the set's texts. `recall` shows it, and takes it as an `id`."""

    title: str
    text: str
    modified: float
    """In seconds since the epoch."""

    fields: Mapping[str, Any] = field(default_factory=dict)
    """Keys of a record's frontmatter, such as `evidence`."""


@dataclass(frozen=True)
class Check:
    """One line of `doctor`. Only "broken" makes it exit with 1."""

    area: str
    level: Literal["ok", "note", "warning", "broken"]
    message: str
    fix: str = ""


@dataclass(frozen=True)
class ClientEvent:
    """A moment in a client's session, which the client reported by running `crystal-host hook`."""

    caller: Caller
    """Whom to call tools as: the client's name, its session and the profile that it was given."""

    room: int
    """How much text the client passes on to its model uncut."""

    size: Callable[[str], int]
    """Measures text in the unit of `room`, which differs from client to client."""

    deadline: Deadline
    """When the session stops waiting for an answer."""

    transcript: Path | None = None
    """The client's own log of the session. It may not exist yet."""

    after_compaction: bool = False
    """At "session-start": whether the session goes on, having just been summarised."""

    prompt: str = ""
    """At "prompt": what the user typed."""

    files: Sequence[Path] = ()
    """At "file-touch": the files that a tool read or changed, as absolute paths."""

    subagent: str = ""
    """Names the subagent, if it was one that acted. Its context is not the session's own."""

    tool: str = ""
    """At "file-touch", with `caller.server`: the tool of ours that ran, in place of `files`."""

    tool_arguments: Mapping[str, Any] = field(default_factory=dict, hash=False)
    tool_reply: str = ""
    """As JSON, in the client's own shape."""

    failure: str = ""
    """At "command-done", which comes only after a failure: both ends of the command's output."""


@dataclass(frozen=True)
class SetupStep:
    """Something that `setup` lists in its plan, and does once the person has agreed."""

    plan: str
    run: Callable[[], str]
    """Returns a sentence about what it did. A HostError is reported, and `setup` goes on."""

    name: str = ""
    """Lets an option leave the step out, as `--no-adopt` does the one named "adopt"."""


def text_block(text: str) -> Block:
    return {"type": "text", "text": text}


def text_in(block: Block) -> str | None:
    """The text of a text block or of an embedded text resource."""
    text = _body(block).get("text")
    return text if isinstance(text, str) and block.get("type") in ("text", "resource") else None


def with_text(block: Block, text: str) -> Block:
    body = {**_body(block), "text": text}
    return {**block, "resource": body} if block["type"] == "resource" else body


def binary_size(block: Block) -> int:
    """The bytes in an image, a sound or an embedded binary resource."""
    encoded = _body(block).get("blob" if block.get("type") == "resource" else "data")
    return len(encoded.rstrip("=")) * 3 // 4 if isinstance(encoded, str) else 0


def label(block: Block) -> str:
    """One line that stands for a block where the block itself cannot be shown."""
    body, size = _body(block), binary_size(block)
    facts = [body.get(key) for key in ("name", "uri", "mimeType", "description")]
    known = ", ".join(map(str, filter(None, [*facts, f"{size} bytes" if size else None])))
    return f"[{one_line(str(block.get('type')), 40)}: {one_line(known, 2000)}]"


def _body(block: Block) -> Block:
    resource = block.get("resource") if block.get("type") == "resource" else None
    return resource if isinstance(resource, Mapping) else block
