"""The form of a client's description, which each module in `clients` fills in."""

import os
import re
from collections.abc import Callable, Collection, Container, Iterable, Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import Any, Literal, NamedTuple

from crystal_agents.settings import OffSwitch, Rules, Settings, dig
from crystal_host.util.text import utf16_length

ENTRY = "crystal-host"
"""Our name among a client's servers."""

TOKEN_ENV = "CRYSTAL_TOKEN"

EVENTS = ("session-start", "prompt", "file-touch", "command-done", "turn-end", "before-compaction")
"""Our names for the moments at which a client may run a hook."""

SettingsScope = Literal["user", "project"]

_NOTHING: Mapping[str, Any] = MappingProxyType({})
_BEARER = r"Bearer \$?\{(?:env:)?(\w+)\}"


def path_arguments(tool_input: Mapping[str, Any]) -> list[str]:
    """The file that a tool for reading or editing was given."""
    values = map(tool_input.get, ("file_path", "notebook_path", "filePath", "path"))
    return [value for value in values if isinstance(value, str)]


def _plugin_outcome(given: Mapping[str, Any]) -> tuple[str, bool]:
    """As our plugins in `scripts` pass it on."""
    response = dig(given, ["tool_response"], dict)
    return str(response.get("output", "")), response.get("failed") is True


class Shell(NamedTuple):
    """How a client's hooks tell of a shell command."""

    tools: str
    """The matcher for the tools that run one."""
    outcome: Callable[[Mapping[str, Any]], tuple[str, bool | None]] = _plugin_outcome
    """From a hook's input: the output, and whether the exit code was an error, if it tells."""
    failure_event: str = ""
    """The event that comes in place of the usual one after such an exit code."""
    lookup_tools: str = ""
    """The matcher for other tools whose failure that event should tell of."""


class Http(NamedTuple):
    """How a client's entry names a server's URL."""

    keys: Mapping[str, Any] = _NOTHING
    headers_key: str = "headers"
    variable: str = "${%s}"
    """How a header refers to an environment variable."""
    token_key: str | None = None
    """The key that names the token's variable, where the client makes the header itself."""
    url_key: str = "url"

    def token_env(self, entry: Mapping[str, Any]) -> str | None:
        if self.token_key:
            name = entry.get(self.token_key)
            return name if isinstance(name, str) else None
        headers = entry.get(self.headers_key)
        value = headers.get("Authorization") if isinstance(headers, dict) else None
        found = re.fullmatch(_BEARER, str(value))
        return found[1] if found else None


class Files(NamedTuple):
    servers: Path
    hooks: Path | None = None
    rules: Path | None = None
    """Where our permission rules go. None where the client would not read them."""
    other_rules: Sequence[Path] = ()
    """Further files that may hold the person's rules."""
    other_servers: Sequence[Path] = ()
    """Further files that may hold the person's servers."""


class Transcripts(NamedTuple):
    """How to find a client's sessions, for `transcripts.py`.

    The client's module in `readers` defines `Reader`, a `LineReader` or a `WholeReader`.
    """

    candidates: Callable[[Collection[Path]], Iterable[Path]] = lambda folders: ()
    """The files that may be transcripts of sessions in or below these folders. For these the
    module defines `header(path)`, which gives the `folder`, `session` and `parent`."""
    shared_files: Callable[[Collection[Path]], Iterable[Path]] = lambda folders: ()
    """The files that may each hold many sessions. For these the module defines
    `sessions_in(file, name)`, which gives a `Transcript` for each. With a `name`, it may leave
    out the others. A hook names such a session's transcript as FILE/NAME."""


class Instructions(NamedTuple):
    """What a client loads into a session by itself."""

    files: Sequence[str] = ()
    """Their paths from any folder of a project. For AGENTS.md, see `loads_agents_md`."""
    rule_folders: Sequence[str] = ()
    follows_imports: bool = False
    """Whether `@path` in such a file brings in another."""
    loads_agents_md: Callable[[Path, Container[str]], bool] = lambda workspace, beside: False
    """`beside` holds the other instruction files, from the folder of that one, in lower case."""
    memory_folder: Callable[[Path, Path], Path | None] = lambda workspace, main_checkout: None
    """Where the client keeps its own memory of a project."""
    memory_index: str = ""
    """The file in the client's folder on which `memory_folder` depends."""


class Client(NamedTuple):
    name: str
    program: str | None
    folder: Callable[[], Path]
    """The client's own folder of settings for this user."""
    user: Callable[[Path], Files] | None = None
    """None for a client that we cannot set up, and whose sessions we only read."""
    project: Callable[[Path], Files] | None = None
    servers_key: str = "mcpServers"
    stdio_keys: Mapping[str, Any] = _NOTHING
    command_is_list: bool = False
    """Whether `command` holds the arguments too."""
    bare_variables: bool = False
    """Whether `$NAME` in an entry is a variable, as `${NAME}` is."""
    dropped_keys: Sequence[str] = ()
    """Keys that an earlier release wrote into the entry, and that must go."""
    http: Http | None = None
    events: Mapping[str, str] = _NOTHING
    """From our name for an event to the client's. Events that share one also share a hook,
    but for "command-done", which has a matcher of its own."""
    shell: Shell | None = None
    file_tools: str = ""
    """The matcher that keeps "file-touch" to the tools that read or change files."""
    own_tools: str = ""
    """How the names of our tools start in a hook's input, as a regular expression."""
    named_files: Callable[[Mapping[str, Any]], Iterable[str]] = path_arguments
    """Whatever in such a tool's input may be a file's path."""
    tool_hooks: Mapping[str, Sequence[str]] = _NOTHING
    """The events whose hook calls our server, each with the fields of its input that it passes."""
    context_room: int = 10_000
    """How much of a hook's text reaches the model uncut, as `context_size` measures it."""
    context_size: Callable[[str], int] = utf16_length
    workspace_in_hook: Callable[[Mapping[str, Any]], str | None] | None = None
    """For a client that runs another's hooks: the workspace that a hook's input names, "" if it
    names none, or None if the input is not this client's."""
    hooks_also_run_by: Sequence[str] = ()
    """The other clients that run this one's hooks. Each has a `workspace_in_hook`."""
    transcript_of: Callable[[str], Path] | None = None
    """Where a session of this id is recorded, for a hook's input that does not say."""
    prompts_between_tools: bool = False
    """Whether the "prompt" event also comes after each round of tools, with no prompt."""
    nests_answer: bool = True
    """Whether a hook's answer goes under `hookSpecificOutput`."""
    script: str = ""
    """Its file in `scripts`, if its hooks have to be a plugin."""
    hook_keys: Mapping[str, Any] = _NOTHING
    powershell: bool = False
    """Whether it is always PowerShell that runs its hooks on Windows."""
    rules: Rules | None = None
    without_rules: str = "It asks before it runs a tool, until you allow it there."
    """What `doctor` says where there are no `rules`."""
    off_switches: Callable[[Mapping[Path, Settings], Path], Iterable[OffSwitch]] = lambda *_: ()
    """Finds them for a workspace, given its files of rules, of which the user's come first."""
    hook_after_compaction: bool = True
    """Whether "session-start" comes again then. If not, only the transcript shows a compaction."""
    instructions: Instructions = Instructions()
    transcripts: Transcripts | None = None
    mcp_names: Sequence[str] = ()
    """How the name that it gives a server may start, where that is nothing like `name`."""
    starts_in_project: bool = True
    note: str = ""
    hook_note: str = ""
    project_note: str = ""

    def is_present(self) -> bool:
        """Whether the client itself seems to be on this machine."""
        import shutil  # Hooks do without it.

        return os.path.isdir(self.folder()) or bool(self.program and shutil.which(self.program))

    def hook_points(self, event: str) -> list[str]:
        """The client's events at which one of ours needs a hook."""
        failure = self.shell.failure_event if self.shell and event == "command-done" else ""
        return [name for name in (self.events.get(event), failure) if name]

    def entry(self, command: Sequence[str]) -> dict[str, Any]:
        if self.command_is_list:
            return {**self.stdio_keys, "command": list(command)}
        return {"command": command[0], "args": list(command[1:]), **self.stdio_keys}

    def command_in(self, entry: Mapping[str, Any]) -> list[str] | None:
        """The words that an entry runs, if it has a usable command."""
        words = entry.get("command")
        if not self.command_is_list:
            args = entry.get("args", [])
            words = [words, *args] if isinstance(args, list) else None
        usable = isinstance(words, list) and all(isinstance(word, str) for word in words)
        return words if usable else None

    def files(self, scope: SettingsScope, workspace: Path) -> Files | None:
        if scope == "user":
            return self.user(self.folder()) if self.user else None
        return self.project(workspace) if self.project else None
