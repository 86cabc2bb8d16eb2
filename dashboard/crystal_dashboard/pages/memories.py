"""The list of records, and one record with what surrounds it."""

import math
from dataclasses import dataclass

from starlette.responses import Response

from crystal_dashboard.markdown import plain, record_body
from crystal_dashboard.site import PAGE_SIZE, Visit
from crystal_records import KINDS, Record, Vault, Where, link_targets, replies

MAX_CHAIN = 20
MAX_LINKS = 50
MAX_DRAWN = 8


@dataclass(frozen=True)
class Neighbour:
    record: Record
    links_here: bool
    x: float
    y: float


def listing(visit: Visit) -> Response:
    vault = visit.vault
    text, kind, tag, agent = (visit.query.get(n, "").strip() for n in ("q", "kind", "tag", "agent"))
    where = Where(
        visit.namespace,
        [kind] if kind else None,
        agent=agent,
        tags=[tag] if tag else (),
        private=True,
    )
    text, closest = text[:500], False
    if text:
        records = vault.matching(where, text, PAGE_SIZE + 1, visit.offset, still_typing=True)
        if closest := not records and not visit.offset:
            records = [hit.record for hit in vault.rank(where, text, PAGE_SIZE)]
    else:
        records = vault.newest(where, PAGE_SIZE + 1, visit.offset)
    return visit.render(
        "memories.html",
        rows=[
            (found, replies.excerpt(plain(found.content[:20_000]), text, 200))
            for found in records[:PAGE_SIZE]
        ],
        more=len(records) > PAGE_SIZE,
        closest=closest,
        filtered=any((text, kind, tag, agent)),
        kinds=KINDS,
        tags=sorted({tag for found in records for tag in found.tags}),
        agents=sorted({found.agent for found in records}),
    )


def record(visit: Visit) -> Response:
    vault, shown = visit.vault, visit.record()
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
