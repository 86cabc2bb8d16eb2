"""The `sessions` commands, and what `doctor` says about capture and about git."""

import shlex
import time
from collections import Counter
from collections.abc import Iterator
from typing import Literal

import click

from crystal_agents.clients import all_clients
from crystal_agents.transcripts import transcripts_in, unreadable_transcripts
from crystal_capture import forgetting, history_commands
from crystal_capture.consent import context_of, is_active, is_excluded
from crystal_capture.event_handlers import capture_workspace, is_of_project
from crystal_capture.sharing import withdraw_deleted
from crystal_capture.state import CaptureState
from crystal_capture.thread import Progress
from crystal_capture.tools import CAPTURE_SECONDS
from crystal_history.quoting import whole
from crystal_host import (
    Check,
    Context,
    Deadline,
    Host,
    HostError,
    echo,
    echo_json,
    echo_table,
    json_option,
    one_line,
    pass_host,
    warn,
)
from crystal_host.util import git
from crystal_records import Vault
from crystal_records.sessions.session import Session, heading
from crystal_records.sessions.state import Bookmark
from crystal_records.sessions.store import Sessions, all_sent
from crystal_records.staleness.checkout import SECONDS, Checkout
from crystal_records.storage.opening import sessions_folder

AREA = "Capture"
MAX_WARNINGS = 10
TURN_ON = "Capture is off. `crystal-host config set settings.vault.capture.enabled true` starts it."


@click.group(
    commands=[
        history_commands.search,
        history_commands.why,
        history_commands.fix,
        history_commands.index,
    ]
)
def sessions() -> None:
    """List, search, show and forget the sessions that were captured."""


@sessions.command("list")
@click.option("--branch", help="Only the sessions on this branch.")
@click.option("--all", "everywhere", is_flag=True, help="Those of every repository.")
@click.option("--limit", type=click.IntRange(1), default=20, show_default=True)
@json_option
@pass_host
def list_sessions(
    host: Host, branch: str | None, everywhere: bool, limit: int, as_json: bool
) -> None:
    """List this workspace's sessions, the last active first."""
    context = context_of(host)
    capture_workspace(context, Deadline(CAPTURE_SECONDS))
    forgetting.tidy(context)
    for failure in withdraw_deleted(context):
        warn(f"A forgotten session is still on the server. {failure}")
    vault = Vault(context)
    kept = Sessions(vault)
    namespaces = kept.namespaces() if everywhere else [vault.namespace()]
    found = [session for name in namespaces for session in kept.with_excluded(name, branch=branch)]
    found = sorted(found, key=lambda session: session.last_active, reverse=True)[:limit]
    if as_json:
        oldest_first = reversed(CaptureState(context).bookmarks())
        paths = {bookmark.record_id: bookmark.transcript for bookmark in oldest_first}
        echo_json([one.described() | {"transcript": paths.get(one.id, "")} for one in found])
    elif found:
        echo_table(
            ["Code", "Last active", "Agent", "Branch", "Ending", "Request"], map(_row, found)
        )
    else:
        echo("No sessions were found." if context.settings.capture.enabled else TURN_ON)


@sessions.command()
@click.argument("key")
@click.option("--full", is_flag=True, help="Show its whole conversation, and not its summary.")
@click.option("--around", metavar="N", type=click.IntRange(1), help="Only the part around entry N.")
@json_option
@pass_host
def show(host: Host, key: str, full: bool, around: int | None, as_json: bool) -> None:
    """Show the session whose id or short code is KEY."""
    context = context_of(host)
    key, _, entry = key.partition("#")
    session = _named(Sessions(Vault(context)), key)
    around = around or (int(entry[:9]) if entry.isdecimal() else None)
    content, more = session.record.content, {}
    if full or around:
        entries = history_commands.conversation(context, session, around)
        content, more = whole(entries), {"entries": [entry._asdict() for entry in entries]}
    if as_json:
        echo_json(session.described() | {"content": content} | more)
    else:
        echo(f"{heading(session).removeprefix('- ')}\n\n{content}")


@sessions.command()
@click.argument("keys", nargs=-1, required=True)
@json_option
@pass_host
def forget(host: Host, keys: tuple[str, ...], as_json: bool) -> None:
    """Delete the sessions with these ids or short codes for good. They are not captured again."""
    context = context_of(host)
    kept = Sessions(Vault(context))
    found = {session.id: session for session in (_named(kept, key) for key in keys)}
    forgetting.forget(context, list(found))
    failures = " ".join(withdraw_deleted(context))
    if failures and any(sent.record_id in found for sent in all_sent(host)):
        raise HostError(
            f"Forgotten on this machine, but not yet on the server. {failures} "
            "`crystal-host sessions list` tries again, as do the hooks at the end of each turn."
        )
    if as_json:
        echo_json({"forgotten": list(found)})
        return
    echo(f"Forgot {len(found)} session(s). The clients keep their own transcripts.")
    if any(session.is_shared for session in found.values()):
        echo("Git history, exported archives and backups of the vault keep their copies.")


def _named(kept: Sessions, key: str) -> Session:
    if session := kept.get(key):
        return session
    raise HostError(f"No session is {one_line(key, 100)}. `crystal-host sessions list` shows them.")


def _row(session: Session) -> list[str]:
    record, time = session.record, f"{session.last_active.astimezone():%Y-%m-%d %H:%M}"
    return [record.code, time, session.agent, session.branch, session.ending, record.title]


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
        yield Check(AREA, "note", "Off, so no agent is told where another stopped.", fix)
        return
    place = "the vault, and any --url server" if settings.share else sessions_folder(context)
    yield Check(AREA, "ok", f"On. Sessions are kept for {settings.keep_days} days in {place}.")
    if is_excluded(context, context.workspace):
        yield Check(AREA, "note", "This workspace is in settings.vault.capture.exclude.")
    try:
        sessions = Sessions(Vault(context))
        newest = CaptureState(context).bookmarks(with_progress=True)
        found = [check for bookmark in newest for check in _problems(sessions, bookmark)]
        counts, missed = _client_checks(context, sessions.kept_since.timestamp())
        yield from counts
        found = missed + found
    except (HostError, OSError) as error:
        found = [Check(AREA, "warning", f"The sessions could not be checked: {error}")]
    yield from found[:MAX_WARNINGS]
    if found[MAX_WARNINGS:]:
        yield Check(AREA, "warning", f"There are {len(found) - MAX_WARNINGS} more like these.")
    yield from history_commands.checks(context)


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
        lines.append(Check(AREA, level, f"{name}: {', '.join(parts)}."))
    warnings = [
        Check(AREA, "warning", f"Not read at all: {path}: {one_line(reason, 200)}.")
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
    progress = Progress.load(bookmark.progress) if bookmark.progress else None
    if progress and progress.problems:
        parts = "; ".join(f"{what} ({count})" for what, count in progress.problems.items())
        fix = "The rest was captured. A newer crystal-host may read more."
        yield Check(AREA, "warning", f"Not read in {bookmark.transcript}: {parts}.", fix)
    path = bookmark.record_path
    if path and sessions.has_file(path) and not sessions.get(bookmark.record_id):
        fix = "Mend its frontmatter, or delete it to forget the session."
        yield Check(AREA, "warning", f"The session record {path} cannot be used.", fix)
