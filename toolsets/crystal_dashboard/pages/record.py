"""The page of one record."""

import math
from typing import NamedTuple

from starlette.responses import Response

from crystal_dashboard.pages.review import beside_code
from crystal_dashboard.pages.work import STATUSES
from crystal_dashboard.rendering import record_body
from crystal_dashboard.visit import Shown, Visit, url
from crystal_records import Record, parse_time
from crystal_records.model.names import folder_of
from crystal_records.model.record import SESSION_TYPE
from crystal_records.review import checked_in_full
from crystal_records.writing.succession import Family

MAX_CHAIN = 20
MAX_LINKS = 50
MAX_DRAWN = 8


class Neighbour(NamedTuple):
    """A linked record, and where it is drawn."""

    record: Record
    links_here: bool
    x: float
    y: float


def page(visit: Visit) -> Response:
    vault = visit.vault
    shown, version = visit.shown()
    if shown.type == SESSION_TYPE:
        return visit.redirect(url("/session", id=shown.id))
    shown = checked_in_full(vault, shown)
    item, change = beside_code(visit, Shown(shown, version))
    links = vault.links(shown)
    # The generated index note links to every record.
    index_note = "{0}/{0}.md".format(folder_of(shown.namespace))
    links = links._replace(backlinks=[path for path in links.backlinks if path != index_note])
    backlinks = [(path, vault.at(path)) for path in links.backlinks[:MAX_LINKS]]
    outgoing = [(path, vault.at(path)) for path in links.outgoing[:MAX_LINKS]]
    near = {linked.id: (linked, False) for _, linked in outgoing if linked}
    near |= {
        linked.id: (linked, True) for _, linked in backlinks if linked and linked.id not in near
    }
    is_linked = links.backlinks or shown.superseded or "supersedes" in shown.fields
    return visit.render(
        "record.html",
        record=shown,
        version=version,
        item=item,
        statuses=STATUSES,
        taken=parse_time(shown.text("read_at")),
        change=change,
        body=record_body(vault, shown),
        links=links,
        backlinks=backlinks,
        outgoing=outgoing,
        chain=Family(shown, False, vault.backend, vault.at).line(MAX_CHAIN) if is_linked else [],
        neighbours=_in_a_ring(list(near.values())[:MAX_DRAWN]),
    )


def _in_a_ring(near: list[tuple[Record, bool]]) -> list[Neighbour]:
    angles = (math.tau * number / len(near) - math.pi / 2 for number in range(len(near)))
    return [
        Neighbour(
            linked, links_here, round(92 * math.cos(angle), 1), round(66 * math.sin(angle), 1)
        )
        for (linked, links_here), angle in zip(near, angles, strict=True)
    ]
