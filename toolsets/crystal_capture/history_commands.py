"""The `sessions` commands that read the history, and the one that indexes it."""

import math
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime

import click

from crystal_agents.clients import usual_name
from crystal_capture.consent import context_of
from crystal_capture.event_handlers import capture_workspace
from crystal_capture.forgetting import tidy_if_due
from crystal_capture.state import CaptureState
from crystal_history import quoting
from crystal_history.authorship import authors_of
from crystal_history.conversation import Entry, entries_in
from crystal_history.full_host import known_fixes
from crystal_history.history import TURN_ON, History
from crystal_history.index import Scope
from crystal_history.keeping import Indexer, catch_up
from crystal_history.lessons import Lessons
from crystal_history.search import rank
from crystal_host import (
    Check,
    Context,
    Deadline,
    Host,
    HostError,
    echo,
    echo_json,
    json_option,
    locked,
    one_line,
    pass_host,
)
from crystal_records.long_work import progress_bar
from crystal_records.markdown.times import iso_time, parse_time
from crystal_records.search.question import relative_period
from crystal_records.sessions.session import Session

AREA = "History"
MAX_QUERY_CHARS = 10_000
AROUND = 5
OTHER_INDEXER_SECONDS = 10


def caught_up(context: Context) -> History:
    """The history with all that has been captured. A long wait shows its progress."""
    history = History(context)
    with progress_bar("Indexing sessions") as progress:
        catch_up(history, Deadline(), progress)
    return history


def conversation(context: Context, session: Session, around: int | None) -> list[Entry]:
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
    return [entry for entry in entries if not around or abs(entry.n - around) <= AROUND]


def searchable(host: Host) -> History:
    context = context_of(host)
    if not History(context).exists:
        raise HostError(f"No history is kept. {TURN_ON}")
    capture_workspace(context, Deadline())
    return caught_up(context)


@click.command()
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
    start, history = _time(since) if since else "", searchable(host)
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


@click.command()
@click.argument("target", metavar="PATH[:LINE]|COMMIT")
@click.option("--limit", type=click.IntRange(1), default=3, show_default=True)
@json_option
@pass_host
def why(host: Host, target: str, limit: int, as_json: bool) -> None:
    """Name the sessions that wrote a file, a line or a commit, with the request and the reason."""
    history = searchable(host)
    authors = authors_of(history, Scope(history.own_namespaces), target, limit)
    if as_json:
        echo_json([author.described() for author in authors])
    elif authors:
        echo("\n".join(quoting.listed(author.quotes()) for author in authors))
    else:
        echo(f"No session that is kept here wrote {one_line(target, 200)}.")


@click.command()
@click.argument("words", metavar="ERROR", nargs=-1, required=True)
@pass_host
def fix(host: Host, words: tuple[str, ...]) -> None:
    """Show what an agent is told after a command fails with ERROR."""
    with known_fixes(searchable(host)) as fixes:
        found = fixes.matching(" ".join(words))
    echo(found[0].hint if found else "No fix is known for this error.")


@click.command(hidden=True)
@pass_host
def index(host: Host) -> None:
    """Capture and index what is new. The hooks start this, and do not wait for it."""
    context = context_of(host)
    lock = CaptureState(context).folder / "indexer-lock"
    # If another is at work, what it misses is indexed at the next turn's end, or when it is asked.
    with suppress(HostError), locked(lock, Deadline(OTHER_INDEXER_SECONDS)):
        capture_workspace(context, Deadline())
        caught_up(context)
        tidy_if_due(context)
        Lessons(History(context)).leave_for_briefing()


def checks(context: Context) -> Iterator[Check]:
    history = History(context)
    if not history.exists:
        yield Check(AREA, "note", "Off, so recall has only summaries of sessions.", TURN_ON)
        return
    try:
        with history.index() as opened:
            count, behind = len(opened.sessions_in(Scope())), len(Indexer(history, opened).behind())
    except OSError as error:
        yield Check(AREA, "warning", f"{error}.", "`crystal-host adopt` makes it anew.")
        return
    state = "On" if history.is_kept else "Off, so nothing is added"
    yield Check(AREA, "ok", f"{state}. {count} whole session(s) are kept in {history.folder}.")
    if behind:
        fix = "`crystal-host adopt` indexes them now."
        yield Check(AREA, "note", f"{behind} session(s) are not fully indexed yet.", fix)
