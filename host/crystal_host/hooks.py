"""Every hook that a plugin may implement."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import pluggy

if TYPE_CHECKING:
    import click

    from crystal_host.api.caller import Caller
    from crystal_host.api.context import Context
    from crystal_host.api.manifest import Manifest
    from crystal_host.api.tools import LoadedSet
    from crystal_host.home.places import Source
    from crystal_host.home.tokens import TokenStore
    from crystal_host.host import Host
    from crystal_host.util.deadline import Deadline

PROJECT = "crystal_host"

hookspec = pluggy.HookspecMarker(PROJECT)
hookimpl = pluggy.HookimplMarker(PROJECT)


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
    outcome: Literal["ok", "error", "invalid", "refused", "timeout", "cancelled"]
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


@dataclass(frozen=True)
class EventHandler:
    """A plugin's interest in one kind of client event."""

    event: str
    """Such as "session-start". `install` registers it with every client that has the event."""

    handle: Callable[[Host, ClientEvent], str | None]
    """Returns text for the model, if there is any."""

    if_late: str = ""
    """Told to the model instead, when `handle` takes longer than a session should wait."""

    needs_capture: bool = False
    """Whether it runs only while capture is on, and only `install --capture` registers it."""


@dataclass(frozen=True)
class SetupStep:
    """Something that `setup` lists in its plan, and does once the person has agreed."""

    plan: str
    run: Callable[[], str]
    """Returns a sentence about what it did. A HostError is reported, and `setup` goes on."""

    name: str = ""
    """Lets an option leave the step out, as `--no-adopt` does the one named "adopt"."""


@hookspec
def crystal_tool_sets() -> Mapping[str, Path] | None:
    """Name installed sets, each with the directory that holds its `tools.json`."""


@hookspec
def crystal_load_set(manifest: Manifest, home: Path) -> LoadedSet | None:
    """Load a set if `manifest.runner` is yours."""


@hookspec
def crystal_review_call(request: ReviewRequest) -> Literal["allow", "deny"] | None:
    """Decide a call that needs approval. Any "deny" wins; with no verdict a person is asked."""


@hookspec
def crystal_reviews(request: ReviewRequest) -> bool | None:
    """Answer True to have your `crystal_review_call` asked about a call that needs no approval."""


@hookspec
def crystal_call_finished(host: Host, record: CallRecord) -> None:
    """Observe a finished call. The reply waits for this, so be quick."""


@hookspec
def crystal_recent_calls(host: Host, limit: int) -> Sequence[CallRecord] | None:
    """The last `limit` calls, oldest first, if you keep a log that replaces the home's."""


@hookspec
def crystal_token_store(host: Host) -> TokenStore | None:
    """Offer a store to use in place of the home's `tokens.json`. Do not connect to it here."""


@hookspec
def crystal_health(host: Host) -> str | None:
    """Say why this server cannot serve now, if so. `/health` shows the sentence to anyone."""


@hookspec
def crystal_briefing(context: Context, request: BriefingRequest) -> Sequence[Section] | None:
    """Add sections to the briefing. `context` is your own set's; a set that is off is not asked."""


@hookspec
def crystal_searchable(context: Context) -> Sequence[Searchable] | None:
    """Give `recall` a few hundred texts at most. `context` is as for `crystal_briefing`."""


@hookspec
def crystal_commands(wanted: str | None) -> Sequence[click.Command] | None:
    """Add commands to `crystal-host`. If one is `wanted` by name, the others need not load.

    The commands of a group named "tools" are added to the built-in group.
    """


@hookspec
def crystal_doctor(host: Host) -> Sequence[Check] | None:
    """Add checks to `doctor`."""


@hookspec
def crystal_client_events() -> Sequence[EventHandler] | None:
    """Ask to hear of events in clients' sessions."""


@hookspec
def crystal_client_server(host: Host, client: str, name: str) -> Mapping[str, Any] | None:
    """A server's entry in a client's settings: `command` (a list), `env`, `cwd`, `url`, `headers`.

    Keys that the entry lacks are left out, and variables are written `${NAME}`. `file` and `scope`
    say where it was found. A HostError says which clients or servers there are.
    """


@hookspec
def crystal_setup(host: Host) -> Sequence[SetupStep] | None:
    """Add steps to `setup`. Change nothing here: the person has not yet seen the plan."""
