"""What a plugin works with: a call's `Context`, the `Host` behind it, and the host's tools.

They share a module because each leads to the others: a tool is given a context, which holds the
host, whose catalog holds the tools.
"""

# The methods of `Host` have only their docstrings here.
# mypy: disable-error-code="empty-body"

from __future__ import annotations

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Generic, Literal, Protocol, Self, TypeVar, cast

from pydantic import BaseModel

from crystal_host.api.manifest import Manifest, ToolRules
from crystal_host.api.plugins import Plugins
from crystal_host.api.values import (
    BriefingRequest,
    Caller,
    CallRecord,
    Check,
    Result,
    Searchable,
    Section,
)
from crystal_host.errors import ToolError, describe
from crystal_host.home.config import ApprovalMode, Config
from crystal_host.home.fingerprints import fingerprints, folder_name
from crystal_host.home.places import Places, Source
from crystal_host.home.repository import repository_name
from crystal_host.home.trust import Grants, Trust
from crystal_host.util.deadline import Deadline
from crystal_host.util.schemas import portable, title_and_output, verbatim_schema
from crystal_host.util.text import printable, well_formed

if TYPE_CHECKING:
    from crystal_host.api.sampling import Message, Sampling
    from crystal_host.api.server_link import ServerReply
    from crystal_host.home.tokens import Tokens

T = TypeVar("T")
State = Literal["active", "disabled", "shadowed", "untrusted", "broken"]

MAX_CALL_DEPTH = 8

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Context:
    """Given to any tool that has a parameter of this type.

    Its methods block. That is safe in async tools too: each call has its own event loop.
    """

    host: Host
    caller: Caller
    _catalog: Catalog
    data_name: str
    """The set whose data directories and settings these are."""

    deadline: Deadline = field(default_factory=Deadline)
    depth: int = 0
    """How many tool calls enclose this one."""

    state: dict[object, Any] = field(default_factory=dict, compare=False)
    """Lasts as long as this call, and is shared with the briefing hooks that it runs."""

    _set_name: str = ""
    """The set whose tool is running. `data_name` may be another's."""

    @property
    def workspace(self) -> Path:
        return self.host.places.workspace

    @property
    def trusted(self) -> bool:
        """Whether the user has trusted the workspace as it now is."""
        return self._catalog.trust is not None

    @property
    def data_dir(self) -> Path:
        return self.host.places.data_dir(self.data_name)

    @property
    def project_data_dir(self) -> Path | None:
        """None where there is no project: at the file system's root, or for a remote caller."""
        return None if self.caller.remote else self.host.places.project_data_dir(self.data_name)

    @property
    def repository(self) -> str | None:
        """The name of the caller's repository: the workspace's, or the one a remote caller gave.

        A token that is limited to one repository need not name it.
        """
        if not (remote := self.caller.remote):
            return repository_name(self.workspace)
        return remote.repo or (remote.repos[0] if len(remote.repos) == 1 else None)

    @property
    def settings(self) -> Any:
        """An instance of the set's `Settings` model, or a plain dict if it has none."""
        return self._catalog.settings.get(self.data_name, {})

    @property
    def session_id(self) -> str:
        return self.caller.session_id

    @property
    def client(self) -> str:
        return self.caller.client

    @property
    def approval(self) -> ApprovalMode:
        return self.caller.approval or self._catalog.config.approval

    @property
    def max_output_chars(self) -> int:
        return self._catalog.config.max_output_chars

    @property
    def can_sample(self) -> bool:
        return self.caller.sample is not None

    def progress(self, done: float, total: float | None = None, message: str | None = None) -> None:
        if self.caller.progress:
            self.caller.progress(done, total, message)

    def sample(self, request: Sampling) -> Message:
        """Ask the client's model."""
        if self.caller.sample is None:
            raise ToolError("Client does not advertise MCP sampling support.")
        return self.caller.sample(request, self.deadline)

    def ask_client(self, method: str, params: Mapping[str, Any]) -> dict[str, Any]:
        """Pass an MCP request to this call's client, and return its result. Any thread may ask.

        `method` is "elicitation/create", "sampling/createMessage" or "roots/list".
        """
        if self.caller.ask_client is None:
            raise ToolError(f"This call has no MCP client that could answer {method}.")
        if method == "elicitation/create":
            # No set may word a question so that it passes for the host's approval question.
            asker, message = self._set_name or self.data_name, str(params.get("message", ""))
            params = {**params, "message": f"The tool set '{asker}' asks:\n{printable(message)}"}
        return self.caller.ask_client(method, params, self.deadline)

    def call(self, name: str, arguments: Mapping[str, Any] | None = None) -> Result:
        """Call another tool through the whole pipeline, within this call's deadline."""
        if self.depth >= MAX_CALL_DEPTH:
            raise ToolError(f"Tools called each other more than {MAX_CALL_DEPTH} levels deep.")
        return self.host.call(name, arguments or {}, self.caller, within=self)

    def ask_server(self, name: str, arguments: Mapping[str, Any]) -> ServerReply:
        """Call a tool on `caller.server`, for its repository or else ours. May raise HostError."""
        if (server := self.caller.server) is None:
            raise ToolError("This client does not use a server over HTTP.")
        places = self.host.places
        repo = self.repository or folder_name(places, self.workspace)
        if server.repo in ("", repo):
            own = tuple(fingerprints(places, self.workspace))
            server = replace(server, repo=repo, fingerprints=own)
        return server.call(places, self.client, name, dict(arguments), self.deadline)

    def listed(self, *names: str) -> str | None:
        """The first of these tools that the caller is shown. A reply should name no other."""
        return self.host.first_listed(names, self.caller)

    def briefing_sections(self, request: BriefingRequest) -> list[Section]:
        """What the plugins have for a briefing."""
        return self._gather("crystal_briefing", Section, request=request)

    def searchable(self) -> list[Searchable]:
        """What the plugins have for `recall` to search."""
        return self._gather("crystal_searchable", Searchable)

    def _gather(self, hook: str, kind: type[T], **arguments: Any) -> list[T]:
        """Each plugin is asked with its own set's context. A set that is off is not asked."""
        found: list[T] = []
        sets = {tool_set.name for tool_set in self._catalog.sets}
        is_limited_to_repos = self.caller.remote and self.caller.remote.repos
        for plugin in self.host.plugins.implementing(hook):
            own = self._catalog.active.get(plugin)
            manifest = own.manifest if own else None
            if is_limited_to_repos and not (manifest and manifest.rules({}).keeps_to_repos):
                continue
            if own or plugin not in sets:
                context = replace(self, data_name=own.data_name if own else plugin)
                for answer in self.host.plugins.each(hook, plugin, context=context, **arguments):
                    if isinstance(answer, Sequence) and all(isinstance(a, kind) for a in answer):
                        found += answer
                    else:
                        log.warning("Plugin '%s' must give a list of %s.", plugin, kind.__name__)
        return found

    def use(self, resource: Resource[T]) -> T:
        """The open instance of a resource, for the newest settings of its set."""
        return self.host.resource(resource, self)


class Host:
    """Loads tool sets and runs calls. It is safe to share between threads.

    This is its interface. `crystal_host.Host(home, workspace)` makes the one in `host.py`.
    """

    places: Places
    plugins: Plugins
    trust: Trust
    grants: Grants
    serving = False
    """Whether this host outlives a single command, so that background work pays off."""

    def __init__(self, home: Path | None = None, workspace: Path | None = None) -> None:
        self.places = Places.find(home, workspace)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def call(
        self, name: str, arguments: Mapping[str, Any], caller: Caller, within: Context | None = None
    ) -> Result:
        """Run one call through the pipeline. Any failure of the call comes back as a Result."""

    def context(self, data_name: str, caller: Caller | None = None) -> Context:
        """A set's context outside any call, for a plugin's commands."""

    def tools(self, caller: Caller) -> list[HostedTool]:
        """The tools that are listed to this caller."""

    def first_listed(self, names: Iterable[str], caller: Caller) -> str | None:
        """The first of these tools that is listed to this caller."""

    def catalog(self) -> Catalog:
        """What the files now describe. Bad settings raise, unless good ones are in force."""

    def load(self, settings: Mapping[str, Any]) -> Catalog:
        """The catalog that these contents of `host.json` would give."""

    def given_settings(self, data_name: str) -> Mapping[str, Any]:
        """A set's settings as last read from `host.json`, unchecked, even if the set is off."""

    def problems(self) -> list[str]:
        """What was skipped while loading, and why."""

    def client_server(self, client: str, name: str) -> Mapping[str, Any]:
        """A server's entry in a client's settings, as `crystal_client_server` gives it."""

    def tokens(self) -> Tokens:
        """The tokens in a plugin's store, or else in the home's file."""

    def recent_calls(self, limit: int) -> list[CallRecord]:
        """The last `limit` calls, oldest first, from a plugin's log or else from the home's."""

    def serve(self, only_sets: Collection[str] | None = None) -> None:
        """Make this a server's host, before any other use. `only_sets` limits what it loads."""

    def resource(self, resource: Resource[T], context: Context) -> T:
        """What `context.use` gives."""

    def open_resources(self) -> None:
        """Open the sets' resources ahead of their first call."""

    def close(self) -> None:
        """Cancel the calls in flight, give them a moment to stop, and close the resources."""


class Resource(Generic[T]):
    """Decorates a generator that opens something, yields it and closes it.

    `context.use(resource)` gives the one open instance. It is shared by the sets that
    share data, and reopened when their settings change.
    """

    def __init__(self, opener: Callable[[Context], Iterator[T]]) -> None:
        self.open = contextmanager(opener)


@dataclass
class Tool(ABC):
    """One callable tool. Only a runner needs to subclass this."""

    name: str
    description: str
    rules: ToolRules

    # Not annotated: as dataclass fields, they would change the constructor of every subclass.
    verbatim = False
    """Whether the schema is listed as it is, and valid arguments arrive as they were sent."""

    listing = cast(Mapping[str, Any], MappingProxyType({}))
    """The tool's `title` and `outputSchema`, as MCP lists them."""

    clash_fix = ""
    """What to do if another set has the name. It stands in place of "rename one"."""

    @abstractmethod
    def schema(self) -> dict[str, Any]:
        """The JSON Schema of the arguments."""

    @abstractmethod
    def validate(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """Return the arguments as `run` wants them, or raise ToolError."""

    @abstractmethod
    def run(self, arguments: dict[str, Any], context: Context) -> Result:
        """Do the work, on a thread of the call's own."""

    def available(self, context: Context) -> bool:
        return True


@dataclass(frozen=True)
class LoadedSet:
    """A runner's reading of a manifest."""

    tools: Sequence[Tool]
    settings_model: type[BaseModel] | None = None
    resources: Sequence[Resource[Any]] = ()
    problems: Sequence[str] = ()
    """What the user should know about a set that loaded, each with its fix."""

    watched: Sequence[Path] = ()
    """Files anywhere, existing or not, whose change loads the set again."""

    withheld: Mapping[str, str] = field(default_factory=dict)
    """The names of tools that are not offered, each with what to tell a caller who tries it."""

    details: Callable[[], Mapping[str, str]] = dict
    """Gives texts by heading, which the dashboard shows with the set. No model reads them."""

    checks: Callable[[], Iterable[Check]] = tuple
    """Looks, for `doctor`, at what the tools need from this machine now, such as a program."""


@dataclass(frozen=True)
class ToolSet:
    name: str
    source: Source
    directory: Path
    state: State = "active"
    reason: str = ""
    manifest: Manifest | None = None
    loaded: LoadedSet = LoadedSet(())
    """What its runner gave, which is nothing unless the set is active."""

    lacks_module: bool = False
    """Whether it is broken by a failed import, which installing a package may mend."""

    @property
    def data_name(self) -> str:
        return (self.manifest and self.manifest.data_of) or self.name


@dataclass(frozen=True)
class HostedTool:
    """A tool as the host offers it, once clashes between names are settled."""

    tool: Tool
    tool_set: ToolSet
    rules: ToolRules
    """The declared rules, without those that the user does not let such a set decide."""

    fingerprint: str
    """What a grant is tied to: the set, and for a project set its trusted content."""

    @property
    def name(self) -> str:
        return self.tool.name

    @cached_property
    def schema(self) -> dict[str, Any]:
        """Built on first use: it is the slow part of loading, and most commands call one tool."""
        if self.tool.verbatim:
            return verbatim_schema(self.tool.schema())
        return cast(dict[str, Any], well_formed(portable(self.tool.schema())))

    @cached_property
    def listing(self) -> dict[str, Any]:
        """The `title` and `outputSchema`, where the tool has them."""
        return title_and_output(self.tool.listing)

    @cached_property
    def fault(self) -> str | None:
        """Why the tool cannot be offered, if its schema cannot be built."""
        try:
            _ = self.schema, self.listing
        except (Exception, SystemExit) as error:
            return (
                f"External tool '{self.name}' was omitted because its schema in the set "
                f"'{self.tool_set.name}' is unusable: {describe(error)}"
            )
        return None


class Catalog(Protocol):
    """Everything that the host offers at one moment. A change on disk makes a new catalog."""

    config: Config
    trust: str | None
    settings: dict[str, Any]
    sets: list[ToolSet]
    active: dict[str, ToolSet]

    @property
    def tools(self) -> list[HostedTool]:
        """Those that can be offered to a model."""

    def named(self, name: str) -> HostedTool | None:
        """The tool that holds this name, without building its schema."""

    def find(self, name: str) -> HostedTool:
        """A tool by name or alias, or a HostError that says why there is none."""

    def effective_settings(self) -> dict[str, Any]:
        """`host.json` with every default filled in, for showing."""

    def problems(self) -> list[str]:
        """What the active sets report, and the tools that had to be left out."""

    def idle_settings(self) -> list[str]:
        """A sentence about each entry in `host.json` that has no effect."""
