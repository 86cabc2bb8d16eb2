"""The `sessions` and `lessons` commands."""

import math
from contextlib import suppress
from datetime import UTC, datetime

import click

from crystal_agents.clients import usual_name
from crystal_capture import forgetting
from crystal_capture.consent import context_of
from crystal_capture.event_handlers import capture_workspace
from crystal_capture.forgetting import CaptureState
from crystal_capture.sharing import withdraw_deleted
from crystal_capture.tools import CAPTURE_SECONDS
from crystal_history import quoting
from crystal_history.authorship import authors_of
from crystal_history.conversation import Entry, entries_in
from crystal_history.history import TURN_ON, History
from crystal_history.index import Scope
from crystal_history.keeping import catch_up
from crystal_history.lessons import Lessons
from crystal_history.search import rank
from crystal_host import (
    Context,
    Deadline,
    Host,
    HostError,
    echo,
    echo_json,
    echo_table,
    json_option,
    locked,
    one_line,
    pass_host,
    warn,
)
from crystal_records import Vault
from crystal_records.long_work import progress_bar
from crystal_records.markdown.frontmatter import iso_time, parse_time
from crystal_records.render import fenced
from crystal_records.search.question import relative_period
from crystal_records.sessions.session import Session, heading
from crystal_records.sessions.store import Sessions, all_sent

IS_OFF = "Capture is off. `crystal-host config set settings.vault.capture.enabled true` starts it."

MAX_QUERY_CHARS = 10_000
AROUND = 5
OTHER_INDEXER_SECONDS = 10

NEXT = (
    'To keep one: crystal-host lessons accept ID [--text "your wording"]. Or: dismiss ID.\n'
    "The MCP prompt `learn` has your agent word them."
)


@click.group()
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
        echo("No sessions were found." if context.settings.capture.enabled else IS_OFF)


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
        conversation = _conversation(context, session, around)
        entries = [entry for entry in conversation if not around or abs(entry.n - around) <= AROUND]
        marks = quoting.marks_of(History(context), session, conversation, quoting.texts_of(entries))
        content = quoting.whole(entries, marks)
        more = {"entries": [one._asdict() | {"mark": marks.get(one.n, "")} for one in entries]}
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


# Reading and indexing the history


def caught_up(context: Context) -> History:
    """The history with all that has been captured. A long wait shows its progress."""
    history = History(context)
    with progress_bar("Indexing sessions") as progress:
        catch_up(history, Deadline(), progress)
    return history


def _conversation(context: Context, session: Session, around: int | None) -> list[Entry]:
    capture_workspace(context, Deadline())
    if not (entries := entries_in(caught_up(context).file_of(session.id))):
        why_not = (
            "Its transcript was gone, or is not on this machine."
            if History(context).is_kept
            else f"History is off. {TURN_ON}"
        )
        raise HostError(f"Only a summary of this session is kept. {why_not}")
    if around and around > entries[-1].n:
        raise HostError(f"This session has no entry {around}. Its last is {entries[-1].n}.")
    return entries


def _searchable(host: Host) -> History:
    context = context_of(host)
    if not History(context).exists:
        raise HostError(f"No history is kept. {TURN_ON}")
    capture_workspace(context, Deadline())
    return caught_up(context)


@sessions.command()
@click.argument("words", metavar="QUERY", nargs=-1, required=True)
@click.option("--all", "everywhere", is_flag=True, help="Search those of every repository.")
@click.option("--agent", default="", help="Only this client's sessions, such as codex.")
@click.option("--since", help='Only from then on, such as 2027-03-02 or "last 2 weeks".')
@click.option("--limit", type=click.IntRange(1, 100), default=10, show_default=True)
@json_option
@pass_host
def search(
    host: Host,
    words: tuple[str, ...],
    everywhere: bool,
    agent: str,
    since: str | None,
    limit: int,
    as_json: bool,
) -> None:
    """Show the passages of earlier sessions that answer QUERY."""
    if not 0 < len(query := " ".join(words).strip()) <= MAX_QUERY_CHARS:
        raise HostError(f"Give a query of 1 to {MAX_QUERY_CHARS:,} characters.")
    start, history = _time(since) if since else "", _searchable(host)
    namespaces = () if everywhere else history.own_namespaces
    ranking = rank(history, Scope(namespaces, usual_name(agent.lower()), start), query)
    quotes = quoting.best_quotes(history, ranking, math.inf, limit)
    if as_json:
        echo_json([quote.described() for quote in quotes])
    elif not quotes:
        echo(f'No passages were found for "{one_line(query, 200)}".')
    else:
        opening = "" if ranking.is_close else "No close match. These are only loosely related.\n"
        echo(opening + quoting.listed(quotes))
        echo("\nTo read around a passage: crystal-host sessions show CODE --full --around N")


def _time(given: str) -> str:
    period = relative_period(given)[0]
    moment = datetime(*period.first.timetuple()[:3], tzinfo=UTC) if period else parse_time(given)
    if not moment:
        raise HostError('--since needs a date such as 2027-03-02, or words such as "last 2 weeks".')
    return iso_time(moment)[:19]


@sessions.command()
@click.argument("target", metavar="PATH[:LINE]|COMMIT")
@click.option("--limit", type=click.IntRange(1), default=3, show_default=True)
@json_option
@pass_host
def why(host: Host, target: str, limit: int, as_json: bool) -> None:
    """Name the sessions that wrote a file, a line or a commit, with the request and the reason."""
    history = _searchable(host)
    authors = authors_of(history, Scope(history.own_namespaces), target, limit)
    if as_json:
        echo_json([author.described() for author in authors])
    elif authors:
        echo("\n".join(quoting.listed(author.quotes()) for author in authors))
    else:
        echo(f"No session that is kept here wrote {one_line(target, 200)}.")


@sessions.command()
@click.argument("words", metavar="ERROR", nargs=-1, required=True)
@pass_host
def fix(host: Host, words: tuple[str, ...]) -> None:
    """Show what an agent is told after a command fails with ERROR."""
    with _searchable(host).fixes() as fixes:
        found = fixes.matching(" ".join(words))
    echo(found[0].hint if found else "No fix is known for this error.")


@sessions.command(hidden=True)
@pass_host
def index(host: Host) -> None:
    """Capture and index what is new. The hooks start this, and do not wait for it."""
    context = context_of(host)
    lock = CaptureState(context).folder / "indexer-lock"
    # If another is at work, what it misses is indexed at the next turn's end, or when it is asked.
    with suppress(HostError), locked(lock, Deadline(OTHER_INDEXER_SECONDS)):
        capture_workspace(context, Deadline())
        caught_up(context)
        forgetting.tidy_if_due(context)
        Lessons(History(context)).leave_for_briefing()


# Lessons


@click.group()
def lessons() -> None:
    """Review the rules, commands and fixes that this project's sessions suggest."""


@lessons.command("list")
@click.option("--limit", type=click.IntRange(1), default=40, show_default=True)
@json_option
@pass_host
def list_lessons(host: Host, limit: int, as_json: bool) -> None:
    """Show what is proposed, the best first, with quotes and sessions."""
    proposed = Lessons(_searchable(host)).proposed()
    if as_json:
        echo_json([lesson.described() for lesson in proposed[:limit]])
    elif proposed:
        echo(fenced("\n".join(line for one in proposed[:limit] for line in one.lines())))
        echo(f"{len(proposed[:limit])} of {len(proposed)} shown. {NEXT}")
    else:
        echo("Nothing is proposed. Lessons come from what you correct, and from what repeats.")


@lessons.command()
@click.argument("lesson_id", metavar="ID")
@click.option("--text", help="Your own wording, in place of the first quote.")
@pass_host
def accept(host: Host, lesson_id: str, text: str | None) -> None:
    """Make a proposal a memory that every briefing shows."""
    record = Lessons(_searchable(host)).accept(lesson_id, text)
    echo(f"Every briefing now shows [{record.code}]: {record.title}")


@lessons.command()
@click.argument("lesson_id", metavar="ID")
@click.option("--undo", is_flag=True, help="Propose it again.")
@pass_host
def dismiss(host: Host, lesson_id: str, undo: bool) -> None:
    """Stop proposing it."""
    lesson = Lessons(_searchable(host)).dismiss(lesson_id, undo)
    echo(f"{lesson.id} is no longer dismissed." if undo else f"Dismissed {lesson.id}.")


@lessons.command()
@pass_host
def evidence(host: Host) -> None:
    """Print what people corrected or repeated, grouped, for an agent to word."""
    echo(Lessons(_searchable(host)).evidence())
