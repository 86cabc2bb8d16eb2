"""What earlier sessions add to `recall`: passages of their history, or else their summaries."""

import re
from typing import Any, NamedTuple

from crystal_history import quoting
from crystal_history.authorship import changers_of
from crystal_history.checks import COMMANDS_TITLE
from crystal_history.history import History
from crystal_history.index import Scope
from crystal_history.keeping import keep_up
from crystal_history.lessons import Lessons
from crystal_history.search import rank
from crystal_host import HostError, describe, one_line
from crystal_records import Record, replies
from crystal_records.model.where import retirement
from crystal_records.render import fenced, inert_lines
from crystal_records.sessions.session import Session, heading, in_recall
from crystal_records.sessions.store import Sessions
from crystal_session.tool_parts import RepoView

MAX_SESSIONS = 3
HEAD = "### From earlier sessions (captured, not saved on purpose; recall a code to read one whole)"
QUOTES_HEAD = (
    "### From earlier sessions (recall a code to read one, or CODE#N to read on from there)"
)
NO_ROOM = "Earlier sessions match, but there is no room for them in maxOutputChars."
WHOLE = "## The whole conversation"

_ASKS_FOR_THE_LATEST = r"""(?ix)\b(?:
        (?:leave|left|leaving)\s+(?:\w+\s+)?off
      | where\s+(?:were|was|are|am)\s+(?:we|i|you)(?:\s+at)?\W*$
      | where\s+(?:did\s+)?(?:we|i|you|work|it|claude|codex|gemini)\s+(?:stop|stopped|get\s+to)
      | what\s+(?:were|was|have|had)\s+(?:\w+\s+){1,3}(?:doing|working\s+on)
      | what\s+did\s+\w+\s+(?:last\s+)?(?:do|work\s+on)(?:\s+(?:last|yesterday)|\W*$)
      | (?:last|latest|previous|recent|earlier)\s+(?:sessions?|conversations?|work)\W*$
      | unfinished\s+work | work\s+in\s+progress | catch\s+me\s+up
      | what(?:'s|\s+is|\s+was)\s+(?:left|next)(?:\s+to\s+do)?\W*$
      | ^(?:carry\s+on|continue|resume)\W*$
    )"""
_ASKS_FOR_A_COMMAND = (
    r"(?i)\bhow (?:\w+ ){1,3}(?:run|start|build|built|compile|test|lint|format|check)"
    r"|\b(?:what|which|test|lint|build|format) commands?\b"
)


class FromSessions(NamedTuple):
    text: str = ""
    data: dict[str, Any] = {}  # noqa: RUF012
    is_close: bool = False
    caveat: str = ""


def answering(view: RepoView, query: str, all_repos: bool, room: int) -> FromSessions:
    """`room` is in characters."""
    history = History(view.vault.context)
    room -= len(QUOTES_HEAD + fenced("")) + 1
    if _asks_for_the_latest(query):
        return _summaries(_latest(view, history.sessions), query, room)
    namespaces = history.sessions.namespaces() if all_repos else [view.namespace]
    if not history.exists:
        return _summaries(_matching(history.sessions, namespaces, query), query, room)
    try:
        return _with_commands(history, namespaces, query, room)
    except (HostError, OSError) as error:
        found = _summaries(_matching(history.sessions, namespaces, query), query, room)
        return found._replace(caveat=f"Only summaries were searched. {describe(error)}")


def _with_commands(history: History, namespaces: list[str], query: str, room: int) -> FromSessions:
    caveat = keep_up(history)
    is_asked = re.search(_ASKS_FOR_A_COMMAND, query) and history.own_namespaces[0] in namespaces
    if not (lines := Lessons(history).how_to(query) if is_asked else []):
        return _from_history(history, namespaces, query, room, caveat)
    block = f"### {COMMANDS_TITLE}\n" + fenced("\n".join(inert_lines(x)[0] for x in lines)) + "\n"
    found = _from_history(history, namespaces, query, room - len(block), caveat)
    data = {"sessions": [], **found.data, "commands": lines}
    return FromSessions(block + found.text, data, True, caveat)


def _from_history(
    history: History, namespaces: list[str], query: str, room: int, caveat: str
) -> FromSessions:
    ranking = rank(history, Scope(namespaces), query)
    others = []
    # Some may be from before history was on, or be shared by a teammate.
    if history.sessions.count(namespaces) > ranking.sessions:
        matching = _matching(history.sessions, namespaces, query)
        others = [pair for pair in matching if not history.file_of(pair[0].id).exists()]
    summaries = _summaries(others, query, room // 2 if ranking.is_close else room)
    room -= len(summaries.text)
    quotes = quoting.best_quotes(history, ranking, room)
    if not quotes and ranking.is_close and room < quoting.BEST_CHARS and not summaries.text:
        return FromSessions(is_close=True, caveat=NO_ROOM)
    if not quotes:
        return summaries._replace(caveat=caveat or summaries.caveat)
    blocks = [f"{QUOTES_HEAD}\n{fenced(quoting.listed(quotes))}", summaries.text]
    shown = {quote.session.id: quote.session.described() for quote in quotes}
    data = {
        "sessions": [*shown.values(), *summaries.data.get("sessions", ())],
        "passages": [quote.described() for quote in quotes],
    }
    text = "\n".join(filter(None, blocks if ranking.is_close else blocks[::-1]))
    is_close = ranking.is_close or summaries.is_close
    return FromSessions(text, data, is_close, caveat)


def changing(view: RepoView, path: str, room: int) -> FromSessions:
    """The sessions that changed a file, the latest first."""
    history = History(view.vault.context)
    caveat = keep_up(history)
    room -= len(HEAD + fenced("")) + 1
    authors = changers_of(history, Scope([view.namespace]), path, MAX_SESSIONS)
    entries = [(author.session, quoting.listed(author.quotes())) for author in authors]
    if not authors:
        latest = history.sessions.latest(view.namespace)
        changers = [one for one in latest if one.has_changed(path, history.context.workspace)]
        entries = [(session, in_recall(session, "", "")) for session in changers[:MAX_SESSIONS]]
    found = _fitted(entries, room)
    return found._replace(caveat=caveat or found.caveat)


def evidence(view: RepoView) -> str:
    """What the `learn` prompt reads."""
    history = History(view.vault.context)
    if not history.exists:
        return "No history is kept here, so there is nothing to learn from."
    caveat = keep_up(history)
    return f"{Lessons(history, view.namespace).evidence()}\n{caveat}".strip()


def named(view: RepoView, key: str) -> Record | None:
    """The session with this code, and its conversation. With `#N`, only from that entry on."""
    history = History(view.vault.context)
    code, _, start = key.partition("#")
    session = history.sessions.get(code.strip())
    if not session or session.record.private or retirement(session.record):
        return None
    keep_up(history)
    record, entries = session.record, history.conversation(session.id)
    later = [entry for entry in entries if not start.isdecimal() or entry.n >= int(start[:9])]
    text = quoting.whole(
        later, quoting.marks_of(history, session, entries, quoting.texts_of(later))
    )
    if entries and start.isdecimal():
        return record.but(
            fields=record.fields | {"id": f"{record.id}#{start}", "code": record.code},
            content=text or f"It ends at #{entries[-1].n}.",
        )
    whole = f"\n\n{WHOLE}\n\n{text}" if entries else ""
    return record.but(content=record.content + whole)


def page(record: Record, room: int, offset: int) -> str:
    """A session's record from `offset` on, inside the fence."""
    head = f"Code: {one_line(record.code, 100)}\nID: {record.id}\nType: captured session\n\n"
    opening = heading(Session(record, is_shared=False))
    shown = replies.cut(record.content[offset:], room)
    while True:
        text = head + fenced("\n".join(inert_lines(f"{opening}\n{shown}")))
        if offset + len(shown) < len(record.content):
            text += replies.more_of(record, offset + len(shown), "recall")
        if replies.size(text) <= room or len(shown) <= replies.MIN_PAGE_BYTES:
            return text
        shown = shown[: len(shown) * 3 // 4]


def _summaries(found: list[tuple[Session, str]], query: str, room: int) -> FromSessions:
    entries = [(session, in_recall(session, query, passage)) for session, passage in found]
    return _fitted(entries, room)


def _fitted(entries: list[tuple[Session, str]], room: int) -> FromSessions:
    texts, shown = [], []
    for session, entry in entries:
        text = "\n".join(inert_lines(entry))
        room -= len(text) + 1
        if room < 0:
            break
        texts.append(text)
        shown.append(session.described() | {"summary": text})
    if not shown:
        return FromSessions(is_close=True, caveat=NO_ROOM) if entries else FromSessions()
    return FromSessions("\n".join([HEAD, fenced("\n".join(texts))]), {"sessions": shown}, True)


def _matching(sessions: Sessions, namespaces: list[str], query: str) -> list[tuple[Session, str]]:
    found = sessions.search(namespaces, query, MAX_SESSIONS)
    return [(session, hit.passage) for session, hit in found]


def _latest(view: RepoView, sessions: Sessions) -> list[tuple[Session, str]]:
    branch = view.vault.checkout.branch if view.vault.checkout else ""
    latest = sessions.latest(view.namespace)[: 10 * MAX_SESSIONS]
    # The session that asks has been captured too, with nothing but this question.
    told = [s for s in latest if s.has_work or not _asks_for_the_latest(s.record.title)]
    told.sort(key=lambda session: session.branch != branch)
    return [(session, "") for session in told[:MAX_SESSIONS]]


def _asks_for_the_latest(text: str) -> bool:
    return bool(re.search(_ASKS_FOR_THE_LATEST, text))
