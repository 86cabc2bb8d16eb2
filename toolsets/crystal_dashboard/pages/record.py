"""The page of one record."""

import math
from typing import NamedTuple

from starlette.responses import Response

from crystal_dashboard.rendering import record_body
from crystal_dashboard.visit import Visit, url
from crystal_records import Record, Vault, link_targets
from crystal_records.model.record import SESSION_TYPE
from crystal_records.staleness.changes import change_under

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
    [shown] = vault.checked([shown])
    links = vault.links(shown)
    backlinks = [(path, vault.at(path)) for path in links.backlinks[:MAX_LINKS]]
    outgoing = [(path, vault.at(path)) for path in links.outgoing[:MAX_LINKS]]
    near = {linked.id: (linked, False) for _, linked in outgoing if linked}
    near |= {
        linked.id: (linked, True) for _, linked in backlinks if linked and linked.id not in near
    }
    return visit.render(
        "record.html",
        record=shown,
        version=version,
        change=shown.stale and vault.checkout and change_under(vault.checkout, shown),
        body=record_body(vault, shown),
        links=links,
        backlinks=backlinks,
        outgoing=outgoing,
        newer=_follow(vault, shown, "superseded_by")[::-1],
        older=_follow(vault, shown, "supersedes"),
        neighbours=_in_a_ring(list(near.values())[:MAX_DRAWN]),
    )


def _follow(vault: Vault, start: Record, key: str) -> list[Record]:
    """The records that this key's links lead to, then theirs, and so on."""
    chain = [start]
    for earlier in chain:
        for target in link_targets(" ".join(earlier.items(key))):
            path = vault.resolve(target, earlier.path)
            linked = vault.at(path) if path else None
            if linked and len(chain) <= MAX_CHAIN and all(linked.id != seen.id for seen in chain):
                chain.append(linked)
    return chain[1:]


def _in_a_ring(near: list[tuple[Record, bool]]) -> list[Neighbour]:
    angles = (math.tau * number / len(near) - math.pi / 2 for number in range(len(near)))
    return [
        Neighbour(
            linked, links_here, round(92 * math.cos(angle), 1), round(66 * math.sin(angle), 1)
        )
        for (linked, links_here), angle in zip(near, angles, strict=True)
    ]
