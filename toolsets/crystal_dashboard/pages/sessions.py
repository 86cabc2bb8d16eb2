"""The sessions that agents had, brought up to date."""

from starlette.responses import Response

from crystal_dashboard.visit import EVERY_NAMESPACE, NotFound, Notice, Visit, url
from crystal_history.conversation import Entry, entries_in
from crystal_history.history import History
from crystal_history.keeping import keep_up
from crystal_host import HostError, describe
from crystal_records import Record
from crystal_records.sessions.session import ENDINGS, Session
from crystal_records.sessions.store import Sessions
from crystal_records.writing.writer import Outdated, version_of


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


def namespaces_of(visit: Visit, history: History) -> list[str]:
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


def conversation_of(history: History, session: Session) -> list[Entry]:
    """A private one too, which is the person's own. An edited summary outlasts its conversation."""
    return entries_in(history.file_of(session.id)) if history.is_within_limits(session) else []


def entry_numbered(entries: list[Entry], number: str) -> Entry:
    for entry in entries:
        if str(entry.n) == number:
            return entry
    raise NotFound("That passage is not kept. Open the session again, and choose one.")


def offered_to(visit: Visit, session: Session) -> list[Record | None]:
    """None stands for a memory that has been forgotten since."""
    return list(map(visit.vault.get, session.record.items("offered")))


def session_version(session: Session) -> str:
    return version_of(ascii([session.record.fields, session.record.content]).encode())
