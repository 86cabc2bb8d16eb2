"""One file of a repository: the sessions that changed it, and the memories that cite it."""

from typing import NamedTuple

from starlette.responses import Response

from crystal_dashboard.pages.passages import QUOTING
from crystal_dashboard.pages.sessions import caught_up, namespaces_of
from crystal_dashboard.visit import NotFound, Visit
from crystal_history.authorship import Author, changers_of
from crystal_history.index import Scope
from crystal_records.sessions.session import Session

MAX_SESSIONS, MAX_NAMING = 1000, 1000


class Changer(NamedTuple):
    session: Session
    author: Author | None
    """None if only its summary tells of the change."""


def page(visit: Visit) -> Response:
    path = visit.query.get("path", "").strip().replace("\\", "/").removeprefix("./")[:1000]
    if not path:
        raise NotFound("Name a file from the top of its repository: /file?path=src/app.py")
    history, caveat = caught_up(visit)
    namespaces = namespaces_of(visit, history)
    sessions, top = history.shown_in(namespaces).values(), history.context.workspace
    by_id = {one.id: Changer(one, None) for one in sessions if one.has_changed(path, top)}
    for author in changers_of(history, Scope(namespaces), path, MAX_SESSIONS):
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
