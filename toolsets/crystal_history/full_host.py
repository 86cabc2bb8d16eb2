"""The full host's side of a hook: the plugins' handlers, searching, and leaving a snapshot."""

import os
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from itertools import chain, islice
from pathlib import Path
from typing import Any, Literal

from crystal_agents.hook_input import hook_format_of
from crystal_agents.settings import dig
from crystal_history import suggestions
from crystal_history.history import History
from crystal_history.snapshot import MAX_AGE_SECONDS, Key, Past, Search, Snapshot, Stamps, stamps_of
from crystal_host import (
    Caller,
    ClientEvent,
    Context,
    Deadline,
    EventHandler,
    Host,
    ServerLink,
    atomic_write,
    read_json,
)
from crystal_host.home.repository import clone_chain, common_dir
from crystal_records import Record, Vault, Where
from crystal_records.projects import claims
from crystal_records.sessions.store import sessions_in
from crystal_records.storage.folder.disk import STATE
from crystal_records.storage.opening import has_session_store, open_session_store

Profile = Literal["core", "full"]

CAPTURE_KEYS = ("settings", "vault", "capture")
MAX_STAMPS = 1000

# Through these hooks a plugin could answer an event, or see or change the call that we make.
_WATCHING_HOOKS = (
    "crystal_client_events",
    "crystal_load_set",
    "crystal_review_call",
    "crystal_call_finished",
)
# The quick hook knows what these do there.
_OWN_PACKAGES = (
    "crystal_host",
    "crystal_capture",
    "crystal_mcp",
    "crystal_session",
    "crystal_vault",
)
# What a project's name and fingerprints are read from, and what moves when commits arrive.
_GIT_FILES = ("config", "description", "shallow", "logs/HEAD", "FETCH_HEAD")
_DEPENDENCIES = ("__pycache__", "node_modules", ".venv", "venv")


def all_handlers(host: Host) -> list[EventHandler]:
    return list(chain.from_iterable(host.plugins.each("crystal_client_events")))


def capture_setting(host: Host) -> bool | None:
    """None unless it is written in `host.json`. Only the person writes `false`."""
    value = dig(read_json(host.places.config_file), CAPTURE_KEYS, dict).get("enabled")
    return value if isinstance(value, bool) else None


def active_handlers(host: Host, event: str) -> list[EventHandler]:
    capturing = capture_setting(host)
    handlers = (handler for handler in all_handlers(host) if handler.event == event)
    return [handler for handler in handlers if capturing or not handler.needs_capture]


def bare_event(
    client_name: str, profile: Profile, deadline: Deadline, server: ServerLink | None
) -> ClientEvent:
    # The user installed this hook, and nobody could answer a question from it.
    caller = Caller(client_name, approval="client", profile=profile, server=server)
    client = hook_format_of(client_name)
    return ClientEvent(caller, client.context_room, client.context_size, deadline)


def briefing_for(
    host: Host,
    client_name: str,
    profile: Profile,
    server: ServerLink | None = None,
    is_preview: bool = False,
) -> str:
    """What this client would be told if it started now."""
    event = bare_event(client_name, profile, Deadline(), server)
    event = replace(event, caller=replace(event.caller, is_preview=is_preview))
    texts = (handler.handle(host, event) for handler in active_handlers(host, "session-start"))
    return "\n".join(filter(None, texts))


# Searching through the vault


def bearing_on(call: Context, prompt: str, paths: Sequence[str]) -> list[Record]:
    """The best first, each with an excerpt for content. `paths` start at the top of the repo."""
    vault = Vault(call)
    namespace = vault.namespace()
    vault.glance(min(call.deadline.remaining() / 2, 2))
    if paths:
        naming = vault.naming(suggestions.file_filter(namespace), paths, suggestions.MAX_NAMING)
        return suggestions.citing(naming, paths)
    # Loading the model would take a hook's own process longer than a prompt should wait.
    return matching(vault, suggestions.prompt_filter(namespace), prompt, call.host.serving)


def matching(vault: Vault, where: Where, prompt: str, by_meaning: bool) -> list[Record]:
    if by_meaning:
        return suggestions.strong_matches(vault.recall(where, prompt, 1)[0], prompt)
    return suggestions.strong_matches(vault.rank(where, prompt, suggestions.HITS_COMPARED), prompt)


# The quick hook's snapshot


def leave_snapshot(host: Host, event: ClientEvent) -> None:
    """The files are stamped before they are read, so a change meanwhile makes it stale."""
    places, caller = host.places, event.caller
    stamps = stamps_of(islice(_settings_files(host), MAX_STAMPS))
    context = replace(host.context("vault", caller), deadline=event.deadline)
    if len(stamps) == MAX_STAMPS or _needs_full_host(context, event):
        return
    capture, catalog = context.settings.capture, host.catalog()
    is_captured = capture.enabled and not capture.excludes(places.workspace)
    search = past = None
    if capture.enabled and catalog.named(suggestions.TOOL):
        stamps |= _project_stamps(context)
        history = History(context)
        stamps |= stamps_of([context.data_dir])
        search, past = _search(history.vault), _past(history) if history.exists else None
    snapshot = Snapshot(is_captured and "capture" in catalog.active, search, past)
    key = Key(places.home, places.workspace, caller.client, caller.profile)
    atomic_write(key.file, snapshot.as_bytes(key, stamps))
    for file in key.file.parent.iterdir():
        with suppress(OSError):
            if time.time() - file.stat().st_mtime > MAX_AGE_SECONDS:
                file.unlink()


def _needs_full_host(context: Context, event: ClientEvent) -> bool:
    host, settings = context.host, context.settings
    packages = {
        implementation.function.__module__.partition(".")[0]
        for hook in _WATCHING_HOOKS
        for implementation in host.plugins.implementations(hook)
    }
    tool = host.catalog().named(suggestions.TOOL)
    is_replaced = tool is not None and tool.tool_set.source != "installed"
    names_a_variable = any(sign in (settings.path or "") for sign in "$%")
    return bool(
        not packages.issubset(_OWN_PACKAGES)
        or is_replaced
        or context.max_output_chars < event.room
        or (settings.capture.enabled and (settings.database or names_a_variable))
    )


def _search(vault: Vault) -> Search:
    def allowed(where: Where) -> dict[str, Any]:
        return asdict(vault.access.allowed(where).but(fields={}))

    namespace = vault.namespace()
    return Search(
        str(vault.root),
        str(vault.store.database.folder),
        allowed(suggestions.prompt_filter(namespace)),
        allowed(suggestions.file_filter(namespace)),
        list(vault.projects.repo_names()),
        has_recall=bool(vault.context.listed("recall")),
    )


def _past(history: History) -> Past:
    vault, capture = history.vault, history.context.settings.capture
    stores = [[str(vault.root), str(vault.store.database.folder)]]
    if has_session_store(history.context):
        local = history.context.use(open_session_store)
        stores.insert(0, [str(local.root), str(local.database.folder)])
    where = vault.access.allowed(sessions_in(history.own_namespaces)).but(fields={})
    return Past(
        str(history.folder),
        history.own_namespaces,
        stores,
        asdict(where),
        capture.keep_days,
        capture.excluded_folders(),
    )


def _settings_files(host: Host) -> Iterator[Path]:
    """All that decides the settings, the trust, the tools and the repository."""
    places = host.places
    yield from (places.config_file, places.state / "trust.json")
    # In a worktree this file names the repository. As a folder, it changes at every git command.
    if not (places.workspace / ".git").is_dir():
        yield places.workspace / ".git"
    # Installing or removing a package changes one of these folders.
    yield from map(Path, sys.path)
    yield from _tree(places.home / "tools", skipped=_DEPENDENCIES)
    if places.project and host.trust.recorded():
        yield from _tree(places.project / "tools")
        yield from _tree(places.project / "prompt-attachments")
        for tool_set in host.catalog().sets:
            folder = places.project_data_dir(tool_set.data_name)
            if folder and tool_set.manifest:
                yield from (folder / name for name in tool_set.manifest.trusted_files)


def _project_stamps(context: Context) -> Stamps:
    """Of all that decides which vault this is, and which of its namespaces are the workspace's."""
    places = context.host.places
    vault = context.settings.folder(places.home, context.data_dir)
    files = [vault, vault / STATE / "identity", *_tree(vault / claims.FOLDER)]
    files += [places.state / "checkouts", places.home / "cache" / "projects"]
    # A folder outside git is known by this.
    files += [places.workspace / ".crystal" / "data"]
    for git_dir in clone_chain(common_dir(places.workspace)):
        files += [git_dir / name for name in _GIT_FILES]
    return stamps_of(files)


def _tree(top: Path, skipped: tuple[str, ...] = ()) -> Iterator[Path]:
    yield top
    for folder, subfolders, names in os.walk(top, followlinks=True):
        subfolders[:] = [name for name in subfolders if name not in skipped]
        yield from (Path(folder, name) for name in (*subfolders, *names))
