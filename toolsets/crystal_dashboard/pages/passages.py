"""What the search finds in sessions: passages of their history, or else their summaries."""

import math
import re
from datetime import timedelta
from functools import lru_cache
from typing import Any, NamedTuple

from crystal_agents.clients import usual_name
from crystal_dashboard.marking import marker
from crystal_dashboard.pages.sessions import caught_up, namespaces_of
from crystal_dashboard.visit import Visit
from crystal_history.history import History
from crystal_history.index import Scope
from crystal_history.quoting import MIN_SCORE_SHARE, Quote, best_quotes
from crystal_history.search import READ, rank
from crystal_host import HostError, describe
from crystal_records import Where, iso_time, replies
from crystal_records.sessions.session import Session

HITS, LOOSE_HITS, MORE_FACTOR, MAX_HITS = 15, 4, 3, 135
EXCERPT_CHARS = 260

# A quote is on one line, where it can no longer be parsed.
_MARKDOWN_SIGNS = re.compile(
    r"^# |(?<!\S)(#{2,6}|-{3,}|```\w*)(?!\S)|\| ?:?-{3}[-|: ]*|`|\*\*(?![/.])"
)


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


def search(visit: Visit, text: str, where: Where) -> Found:
    """`where` has the filters, of which the agent, the branch and the dates apply."""
    history, caveat = caught_up(visit)
    if named := _by_code(history, text):
        return named
    scope = _scope(history, namespaces_of(visit, history), where)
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
