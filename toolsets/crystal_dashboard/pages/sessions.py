"""The sessions that agents had, brought up to date: in order of time, by a search, or by a file."""

import math
import re
from datetime import timedelta
from functools import lru_cache
from typing import Any, NamedTuple

from starlette.responses import Response

from crystal_agents.clients import usual_name
from crystal_dashboard.rendering import marker
from crystal_dashboard.visit import EVERY_NAMESPACE, NotFound, Notice, Visit, url
from crystal_history.authorship import Author, changers_of
from crystal_history.history import History
from crystal_history.index import Scope
from crystal_history.keeping import keep_up
from crystal_history.quoting import MIN_SCORE_SHARE, Quote, best_quotes
from crystal_history.search import READ, rank
from crystal_host import HostError, describe
from crystal_records import Record, Where, iso_time, replies
from crystal_records.sessions.session import ENDINGS, Session
from crystal_records.sessions.store import Sessions
from crystal_records.writing.writer import Outdated, version_of

HITS, LOOSE_HITS, MORE_FACTOR, MAX_HITS = 15, 4, 3, 135
EXCERPT_CHARS = 260
MAX_CHANGERS, MAX_NAMING = 1000, 1000

# A quote is on one line, where it can no longer be parsed.
_MARKDOWN_SIGNS = re.compile(
    r"^# |(?<!\S)(#{2,6}|-{3,}|```\w*)(?!\S)|\| ?:?-{3}[-|: ]*|`|\*\*(?![/.])"
)


def timeline(visit: Visit) -> Response:
    caveat, kept = capture(visit), Sessions(visit.vault)
    namespaces = sorted({*kept.namespaces(), visit.vault.namespace()})
    chosen = namespaces if visit.namespace == EVERY_NAMESPACE else [visit.namespace]
    found = [session for name in chosen for session in kept.latest(name)]
    branches = sorted({session.branch for session in found} - {""})
    found = [session for session in found if visit.query.get("branch", "") in ("", session.branch)]
    found.sort(key=lambda session: session.last_active, reverse=True)
    on_page = found[visit.offset : visit.page_end]
    return visit.render(
        "sessions.html",
        sessions=[(session, offered_to(visit, session)) for session in on_page],
        total=len(found),
        more=len(found) > visit.page_end,
        namespaces=sorted({*namespaces, visit.namespace} - {EVERY_NAMESPACE}),
        branches=branches,
        endings=ENDINGS,
        caveat=caveat,
    )


def forget_session(visit: Visit) -> Response:
    capture(visit)
    shown = session_named(visit, visit.form.get("id", ""))
    if visit.form.get("version") != session_version(shown):
        raise Outdated("This session went on while you had it open, so it was not forgotten.")
    reply = visit.call("forget-session", id=shown.id).text
    return visit.tell(Notice(reply), url("/sessions", namespace=shown.namespace))


def capture(visit: Visit) -> str:
    """Read what no hook has, as the `sessions` commands do. Returns what may still be missing."""
    if not (found := visit.host.catalog().named("capture-sessions")):
        return ""
    try:
        # Not a call, since looking at a page does not belong in the activity log.
        return found.tool.run({}, visit.context("vault")).text
    except (HostError, OSError) as error:
        return f"The latest sessions could not be read. {describe(error)}"


def caught_up(visit: Visit) -> tuple[History, str]:
    """The history as `sessions search` sees it, and what may still be missing from it."""
    caveat, history = capture(visit), History(visit.vault.context)
    try:
        return history, keep_up(history) or caveat
    except (HostError, OSError) as error:
        return history, describe(error)


def _namespaces_of(visit: Visit, history: History) -> list[str]:
    """Those whose sessions the chosen namespace stands for."""
    if visit.namespace == EVERY_NAMESPACE:
        return [*history.own_namespaces, *history.sessions.namespaces()]
    is_own = visit.namespace == history.own_namespaces[0]
    return history.own_namespaces if is_own else [visit.namespace]


def session_named(visit: Visit, key: str) -> Session:
    sessions = Sessions(visit.vault)
    if (found := sessions.get(key)) and sessions.is_shown(found):
        return found
    raise NotFound("That session is not kept. It was forgotten, has expired, or is excluded.")


def offered_to(visit: Visit, session: Session) -> list[Record | None]:
    """None stands for a memory that has been forgotten since."""
    return list(map(visit.vault.get, session.record.items("offered")))


def session_version(session: Session) -> str:
    return version_of(ascii([session.record.fields, session.record.content]).encode())


# What a search finds: passages of history, or else summaries


class Found(NamedTuple):
    quoted: list[list[Quote]]
    """Each session's quotes. Both have the best first."""

    summaries: list[tuple[Session, str]]
    """The sessions that have no history here, each with the passage of its summary."""

    is_close: bool
    has_history: bool = True
    caveat: str = ""
    more: int = 0
    """The number of hits to ask for next, if there may be more."""


def _excerpt(quote: str, query: str) -> str:
    return replies.excerpt(_MARKDOWN_SIGNS.sub("", quote), query, EXCERPT_CHARS)


QUOTING: dict[str, Any] = {"marker": lru_cache(4)(marker), "excerpt_of": _excerpt}
"""What quotes.html needs."""


def search_sessions(visit: Visit, text: str, where: Where) -> Found:
    """`where` has the filters, of which the agent, the branch and the dates apply."""
    history, caveat = caught_up(visit)
    if named := _by_code(history, text):
        return named
    scope = _scope(history, _namespaces_of(visit, history), where)
    asked = visit.query.get("hits", "")[:9]
    limit = min(max(int(asked), HITS), MAX_HITS) if asked.isdecimal() else HITS
    quotes, is_close, is_cut, searched = list[Quote](), False, False, 0
    try:
        if history.exists:
            ranking = rank(history, scope, text, READ * limit // HITS)
            is_close, searched = ranking.is_close, ranking.sessions
            shown = limit if is_close or limit > HITS else LOOSE_HITS
            quotes = best_quotes(history, ranking, math.inf, shown)
            rest = ranking.hits[shown:]
            is_cut = any(hit.score >= MIN_SCORE_SHARE * ranking.hits[0].score for hit in rest)
    except (HostError, OSError) as error:
        caveat = f"Only summaries were searched. {describe(error)}"
    summaries = []
    if history.sessions.count(scope.namespaces) > searched:
        # The filters come after the ranking, so it must give more than will be shown.
        summaries = [
            (session, hit.passage)
            for session, hit in history.sessions.search(scope.namespaces, text, 10 * limit)
            if (scope.among is None or session.id in scope.among)
            and not (searched and history.file_of(session.id).exists())
        ]
    ids = dict.fromkeys(quote.session.id for quote in quotes)
    quoted = [[quote for quote in quotes if quote.session.id == key] for key in ids]
    more = MORE_FACTOR * limit if (is_cut or summaries[limit:]) and limit < MAX_HITS else 0
    return Found(quoted, summaries[:limit], is_close, history.exists, caveat, more)


def _by_code(history: History, text: str) -> Found | None:
    """The session that `CODE` names, or the passage that `CODE#N` does."""
    code, _, number = text.strip("[]").partition("#")
    if not ((session := history.sessions.get(code)) and history.sessions.is_shown(session)):
        return None
    for entry in history.conversation(session.id):
        if str(entry.n) == (number or "1"):
            return Found([[Quote(session, entry, entry.text, entry.subject)]], [], True)
    return Found([], [(session, session.record.title)], True)


def _scope(history: History, namespaces: list[str], where: Where) -> Scope:
    scope = Scope(namespaces)
    if where.created_within:
        first, last = where.created_within
        scope = scope._replace(since=str(first), before=str(last + timedelta(days=1)))
    if not (where.agent or where.branch or where.created_within):
        return scope
    agent = usual_name((where.agent or "").lower())
    among = {
        session.id
        for session in history.shown_in(namespaces).values()
        if agent in ("", session.agent.lower())
        and where.branch in (None, session.branch)
        and scope.since <= iso_time(session.last_active)
        and iso_time(session.started) < scope.before
    }
    return scope._replace(among=among)


# One file: the sessions that changed it, and the memories that cite it


class Changer(NamedTuple):
    session: Session
    author: Author | None
    """None if only its summary tells of the change."""


def file_page(visit: Visit) -> Response:
    path = visit.query.get("path", "").strip().replace("\\", "/").removeprefix("./")[:1000]
    if not path:
        raise NotFound("Name a file from the top of its repository: /file?path=src/app.py")
    history, caveat = caught_up(visit)
    namespaces = _namespaces_of(visit, history)
    sessions, top = history.shown_in(namespaces).values(), history.context.workspace
    by_id = {one.id: Changer(one, None) for one in sessions if one.has_changed(path, top)}
    for author in changers_of(history, Scope(namespaces), path, MAX_CHANGERS):
        by_id[author.session.id] = Changer(author.session, author)
    changers = sorted(by_id.values(), key=lambda one: one.session.last_active, reverse=True)
    naming = visit.vault.naming(visit.where, [path], MAX_NAMING)
    return visit.render(
        "file.html",
        path=path,
        changers=changers[visit.offset : visit.page_end],
        total=len(changers),
        memories=visit.vault.checked(record for record in naming if path in record.files),
        caveat=caveat,
        **QUOTING,
    )
