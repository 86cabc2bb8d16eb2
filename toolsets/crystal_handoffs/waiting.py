"""The handoffs that wait: the order in which they are served, and the briefing's sections."""

import json
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from itertools import chain, islice

from crystal_host import BriefingRequest, Context, Section
from crystal_records import Record, Vault, Where, parse_time, render
from crystal_records.model import record, where

BATCH = 20
MAX_SHOWN = 10
TAKEN_IS_SHOWN_FOR = timedelta(days=3)


def pending_in(namespace: str, private: bool) -> Where:
    return Where(namespace, ["handoff"], pending=True, private=private)


def waiting_for(vault: Vault, pending: Where, agent: str) -> Iterator[Record]:
    """Those that name the agent exactly, then the others that reach it, each newest first."""
    names = record.own_names(agent)
    for name in names:
        yield from waiting(vault, pending.but(recipient=name))
    for handoff in waiting(vault, pending.but(reaching=agent)):
        if handoff.text("to").casefold() not in names:
            yield handoff


def waiting(vault: Vault, pending: Where) -> Iterator[Record]:
    """Newest first, without the rejected and archived ones."""
    # Most callers want only the first, and some of them hold the vault's lock.
    offset, size = 0, 1
    while True:
        batch = vault.newest(pending, size, offset)
        yield from filter(where.is_deliverable, batch)
        if len(batch) < size:
            return
        offset, size = offset + size, BATCH


def is_for(handoff: Record, agent: str) -> bool:
    return handoff.text("to") in record.Recipients.reaching(agent)


def pending_handoffs(context: Context, request: BriefingRequest) -> Section:
    """Showing a handoff does not claim it."""
    vault, agent = Vault(context), request.agent
    pending = pending_in(request.namespace, private=False)
    others = (handoff for handoff in waiting(vault, pending) if not is_for(handoff, agent))
    shown = islice(chain(waiting_for(vault, pending, agent), others), MAX_SHOWN)
    items = [_item(handoff, is_for(handoff, agent)) for handoff in shown]
    total = vault.count(where.current(request.namespace, kinds=["handoff"], pending=True))
    return Section("Pending Handoffs", items, 0, total, context.listed("list_handoffs") or "")


def last_taken(context: Context, request: BriefingRequest) -> Section:
    """The session that took it may have ended, or been compacted, with the work still undone."""
    read = where.current(request.namespace, kinds=["handoff"], pending=False)
    since = datetime.now(UTC) - TAKEN_IS_SHOWN_FOR
    taken = [
        (time, handoff)
        for handoff in Vault(context).last_changed(read, MAX_SHOWN)
        if (time := parse_time(handoff.text("read_at"))) and time > since
    ]
    latest = sorted(taken, key=lambda pair: (pair[0], pair[1].modified_ns))[-1:]
    items = [
        f"{render.handoff(handoff)} [taken {time.date()}]{_context(handoff)}"
        for time, handoff in latest
    ]
    return Section("Last Handoff Taken", items, 5)


def _item(handoff: Record, is_ours: bool) -> str:
    line = render.handoff(handoff)
    if not is_ours:
        return line
    # The briefing may be about another repo than the one that read_handoff defaults to.
    given = {"agent": handoff.text("to"), "namespace": handoff.namespace, "id": handoff.id}
    arguments = " and ".join(
        f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in given.items()
    )
    return f"{line}\n  To take it up, call read_handoff with {arguments}.{_context(handoff)}"


def _context(handoff: Record) -> str:
    return render.text(handoff.handoff_parts[1])
