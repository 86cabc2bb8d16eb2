"""What `doctor` says about capture, the history and git."""

import shlex
import time
from collections import Counter
from collections.abc import Iterator
from typing import Literal

from crystal_agents.clients import all_clients
from crystal_agents.transcripts import transcripts_in, unreadable_transcripts
from crystal_capture.consent import context_of, is_active, is_excluded
from crystal_capture.event_handlers import is_of_project
from crystal_capture.forgetting import CaptureState
from crystal_capture.thread import Progress
from crystal_history.history import TURN_ON, History
from crystal_history.index import Scope
from crystal_history.keeping import Indexer
from crystal_host import (
    Check,
    Context,
    Host,
    HostError,
    one_line,
)
from crystal_host.util import git
from crystal_records import Vault
from crystal_records.sessions.state import Bookmark
from crystal_records.sessions.store import Sessions
from crystal_records.staleness.checkout import SECONDS, Checkout
from crystal_records.storage.opening import sessions_folder

CAPTURE, HISTORY = "Capture", "History"
MAX_WARNINGS = 10


def checks(host: Host) -> Iterator[Check]:
    """Git is checked here because capture and the stale marks rely on it."""
    if checkout := Checkout.holding(host.places.workspace):
        try:
            git.uncommitted(checkout.root, time.monotonic() + SECONDS)
        except git.NoAnswer as error:
            yield _git_problem(checkout, str(error))
    if not is_active(host):
        return
    context = context_of(host)
    settings = context.settings.capture
    if not settings.enabled:
        fix = "`crystal-host setup` turns it on, unless settings.vault.capture.enabled is false."
        yield Check(CAPTURE, "note", "Off, so no agent is told where another stopped.", fix)
        return
    place = "the vault, and any --url server" if settings.share else sessions_folder(context)
    yield Check(CAPTURE, "ok", f"On. Sessions are kept for {settings.keep_days} days in {place}.")
    if is_excluded(context, context.workspace):
        yield Check(CAPTURE, "note", "This workspace is in settings.vault.capture.exclude.")
    try:
        sessions = Sessions(Vault(context))
        newest = CaptureState(context).bookmarks(with_progress=True)
        found = [check for bookmark in newest for check in _problems(sessions, bookmark)]
        counts, missed = _client_checks(context, sessions.kept_since.timestamp())
        yield from counts
        found = missed + found
    except (HostError, OSError) as error:
        found = [Check(CAPTURE, "warning", f"The sessions could not be checked: {error}")]
    yield from found[:MAX_WARNINGS]
    if found[MAX_WARNINGS:]:
        yield Check(CAPTURE, "warning", f"There are {len(found) - MAX_WARNINGS} more like these.")
    yield from _history_checks(context)


def _client_checks(context: Context, since: float) -> tuple[list[Check], list[Check]]:
    """A line for each client that is found, and a warning for each file that is not read."""
    checkout, state = Vault(context).checkout, CaptureState(context)
    top = checkout.root if checkout else context.workspace
    read, waiting = Counter[str](), Counter[str]()
    for one in transcripts_in(top, since):
        if is_of_project(context, one) and not is_excluded(context, one.folder):
            bookmark = state.bookmark(one.path)
            is_read = bookmark.is_at_end(one.size, one.modified)
            counts = read if is_read or state.is_forgotten(bookmark.record_id) else waiting
            counts[one.client] += 1
    missed = unreadable_transcripts(top, since)
    unread = Counter(client for client, _, _ in missed)
    lines = []
    for client in all_clients():
        name = client.name
        if not (client.is_present() or name in read + waiting + unread):
            continue
        parts = [f"{read[name]} session(s) of this project read"]
        if not client.transcripts:
            parts = ["its sessions cannot be read"]
        if waiting[name]:
            parts.append(f"{waiting[name]} to be read at the next briefing or `sessions list`")
        if unread[name]:
            parts.append(f"{unread[name]} file(s) not read")
        level: Literal["ok", "note"] = "ok" if client.transcripts and len(parts) == 1 else "note"
        lines.append(Check(CAPTURE, level, f"{name}: {', '.join(parts)}."))
    warnings = [
        Check(CAPTURE, "warning", f"Not read at all: {path}: {one_line(reason, 200)}.")
        for _, path, reason in missed
    ]
    return lines, warnings


def _git_problem(checkout: Checkout, cause: str) -> Check:
    fix = "Install git if it is missing, and run `git status` here to see what it needs."
    if "dubious ownership" in cause or "unsafe repository" in cause:
        allow = f"git config --global --add safe.directory {shlex.quote(checkout.root.as_posix())}"
        fix = f"Another user owns this folder. If you trust it, run `{allow}`."
    elif cause == git.TOO_SLOW:
        fix = (
            "Run `git config core.untrackedCache true`, then `git status`, and ignore build output."
        )
    effect = "Memories may be marked [unchecked], and finished work may be briefed as unfinished."
    return Check("Git", "warning", f"In {checkout.root}, {cause}. {effect}", fix)


def _problems(sessions: Sessions, bookmark: Bookmark) -> Iterator[Check]:
    progress = Progress.load(bookmark.progress)
    if progress and progress.problems:
        parts = "; ".join(f"{what} ({count})" for what, count in progress.problems.items())
        fix = "The rest was captured. A newer crystal-host may read more."
        yield Check(CAPTURE, "warning", f"Not read in {bookmark.transcript}: {parts}.", fix)
    path = bookmark.record_path
    if path and sessions.has_file(path) and not sessions.get(bookmark.record_id):
        fix = "Mend its frontmatter, or delete it to forget the session."
        yield Check(CAPTURE, "warning", f"The session record {path} cannot be used.", fix)


def _history_checks(context: Context) -> Iterator[Check]:
    history = History(context)
    if not history.exists:
        yield Check(HISTORY, "note", "Off, so recall has only summaries of sessions.", TURN_ON)
        return
    try:
        with history.index() as opened:
            count, behind = len(opened.sessions_in(Scope())), len(Indexer(history, opened).behind())
    except OSError as error:
        yield Check(HISTORY, "warning", f"{error}.", "`crystal-host adopt` makes it anew.")
        return
    state = "On" if history.is_kept else "Off, so nothing is added"
    yield Check(HISTORY, "ok", f"{state}. {count} whole session(s) are kept in {history.folder}.")
    if behind:
        fix = "`crystal-host adopt` indexes them now."
        yield Check(HISTORY, "note", f"{behind} session(s) are not fully indexed yet.", fix)
