"""The handoff tools, and the briefing's sections about handoffs."""

import json
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from itertools import chain, filterfalse, islice
from typing import Literal

from crystal_host import BriefingRequest, Context, Section, ToolError, tool
from crystal_records import (
    Record,
    Settings,
    Value,
    Vault,
    Where,
    Writer,
    open_store,
    parse_time,
    render,
    replies,
)
from crystal_records.arguments import Content, Id, Ids, Limit, Name, Offset, Text100, Title
from crystal_records.model.record import Recipients, body, own_names
from crystal_records.model.where import current, is_deliverable, marks, why_undeliverable

__all__ = [
    "Settings",
    "ack_handoff",
    "create_handoff",
    "list_handoffs",
    "open_store",
    "peek_handoff",
    "read_handoff",
    "read_handoff_page",
    "reopen_handoff",
]

NONE_PENDING = "No pending handoff."
NOT_FOUND = "Handoff not found."

BATCH = 20
MAX_SHOWN = 10
TAKEN_IS_SHOWN_FOR = timedelta(days=3)


def create_handoff(
    call: Context,
    to: Name,
    summary: Title,
    context: Content,
    namespace: Text100 | None = None,
    supersedes: Ids | None = None,
) -> str:
    """Leave unfinished work for another agent, with all it needs to continue. In English."""
    vault = Vault(call)
    # Redacted apart, so that a secret's pattern cannot run on from one part into the next.
    to, summary, context = map(vault.redact, (to, summary, context))
    fields: dict[str, Value] = {
        "agent": "handoff",
        "title": f"Handoff to {to}",
        "tags": ["handoff"],
        "to": to,
        "read": False,
    }
    with vault.writing(reads=bool(supersedes)) as writer:
        namespace, content = vault.namespace(namespace), body(summary, context)
        record = writer.create(namespace, "handoff", fields, content, supersedes=supersedes or ())
    return vault.saved(f"Handoff created for {to}. ID: {record.id}")


def read_handoff(
    call: Context, agent: Name | None = None, namespace: Text100 | None = None, id: Id | None = None
) -> str:
    """Take the handoff `id`, or else an agent's newest pending one, and mark it read. In
    English."""
    vault = Vault(call)
    if id:
        return _take(vault, id, namespace)
    if not agent:
        raise ToolError("Give agent, to take its newest pending handoff, or the id of a handoff.")
    # Redacted as it was when saved, or it could never match.
    namespace, agent = vault.namespace(namespace), vault.redact(agent)
    pending = _pending_in(namespace, private=True)
    if not any(_waiting_for(vault, pending, agent)):
        return NONE_PENDING
    tried: set[str] = set()
    while True:
        # One handoff at a time, so that no two agents each hold one that the other waits for.
        with vault.writing() as writer:
            keys = (handoff.id for handoff in _waiting_for(vault, pending, agent))
            if (key := _first_free(writer, filterfalse(tried.__contains__, keys))) is None:
                return NONE_PENDING
            tried.add(key)
            # The index may be behind the file, so the file is checked again under the lock.
            record = writer.load(key)
            if record is None or not vault.is_in(record, namespace):
                continue
            if is_deliverable(record) and _is_for(record, agent):
                return _page(call, _mark(writer, record, read=True))


def peek_handoff(call: Context, agent: Name, namespace: Text100 | None = None) -> str:
    """See an agent's newest pending handoff without taking it. In English."""
    vault = Vault(call)
    pending = _pending_in(vault.namespace(namespace), private=True)
    for record in _waiting_for(vault, pending, vault.redact(agent)):
        return _page(call, record)
    return NONE_PENDING


def _lacks_read_record(call: Context) -> bool:
    return call.host.catalog().named("read_record") is None


@tool(available=_lacks_read_record)
def read_handoff_page(call: Context, id: Id, offset: Offset = 0) -> str:
    """Read the rest of a long handoff."""
    record = Vault(call).get(id)
    if not record or record.kind != "handoff":
        return NOT_FOUND
    return _page(call, record, offset) or replies.NO_MORE


def ack_handoff(call: Context, id: Id, namespace: Text100 | None = None) -> str:
    """Mark one handoff read, by id."""
    return _set_read(Vault(call), id, namespace, "Handoff marked as read", read=True)


def reopen_handoff(call: Context, id: Id, namespace: Text100 | None = None) -> str:
    """Make a read handoff pending again."""
    return _set_read(Vault(call), id, namespace, "Handoff reopened", read=False)


def list_handoffs(
    call: Context,
    namespace: Text100 | None = None,
    agent: Text100 | None = None,
    status: Literal["all", "pending", "read"] = "all",
    limit: Limit = 10,
    offset: Offset = 0,
) -> str:
    """List handoffs with ids, newest first. `agent` is the recipient."""
    vault = Vault(call)
    where = Where(
        vault.namespace(namespace),
        ["handoff"],
        reaching=agent and vault.redact(agent),
        pending={"pending": True, "read": False}.get(status),
        private=True,
    )
    found = vault.newest(where, int(limit), offset)
    lines = replies.listing(found, offset, vault.settings.features.visibility)
    text = replies.lines_that_fit(lines, call.max_output_chars, "list_handoffs", offset)
    return text or (replies.NO_MORE if offset else "No handoffs found.")


def _take(vault: Vault, key: str, namespace: str | None) -> str:
    with vault.writing() as writer:
        record = writer.load(key)
        is_elsewhere = record and namespace and not vault.is_in(record, namespace)
        if not record or record.kind != "handoff" or is_elsewhere:
            return NOT_FOUND
        if is_deliverable(record):
            return _page(vault.context, _mark(writer, record, read=True))
    if states := marks(record):
        return f"{NONE_PENDING} That one is {' and '.join(states)}."
    reader = vault.context.listed("read_record", "read_handoff_page", "recall")
    hint = f" To see it again, call {reader} with id={record.id}." if reader else ""
    return f"{NONE_PENDING} That one was already taken.{hint}"


def _first_free(writer: Writer, keys: Iterator[str]) -> str | None:
    """The first handoff that no other agent is taking. If all are being taken, the first."""
    first = None
    for key in keys:
        if writer.try_lock(f"claim {key}"):
            return key
        first = first or key
    return first


def _page(call: Context, record: Record, offset: int = 0) -> str:
    reader = call.listed("read_record", "read_handoff_page", "recall") or "read_record"
    return replies.page(record, call.max_output_chars, offset, tool=reader)


def _set_read(vault: Vault, key: str, namespace: str | None, done: str, read: bool) -> str:
    with vault.writing() as writer:
        record = writer.load(key)
        if not record or record.kind != "handoff" or not vault.is_in(record, namespace):
            return NOT_FOUND
        if record.pending == read:
            record = _mark(writer, record, read)
    caveat = "" if read else why_undeliverable(record)
    return f"{done}. ID: {record.id}\n{caveat}".rstrip()


def _mark(writer: Writer, record: Record, read: bool) -> Record:
    return writer.update(record, {"read": read, "read_at": datetime.now(UTC) if read else None})


# The order in which handoffs are served


def _pending_in(namespace: str, private: bool) -> Where:
    return Where(namespace, ["handoff"], pending=True, private=private)


def _waiting_for(vault: Vault, pending: Where, agent: str) -> Iterator[Record]:
    """Those that name the agent exactly, then the others that reach it, each newest first."""
    names = own_names(agent)
    for name in names:
        yield from _waiting(vault, pending.but(recipient=name))
    for handoff in _waiting(vault, pending.but(reaching=agent)):
        if handoff.text("to").casefold() not in names:
            yield handoff


def _waiting(vault: Vault, pending: Where) -> Iterator[Record]:
    """Newest first, without the rejected and archived ones."""
    # Most callers want only the first, and some of them hold the vault's lock.
    offset, size = 0, 1
    while True:
        batch = vault.newest(pending, size, offset)
        yield from filter(is_deliverable, batch)
        if len(batch) < size:
            return
        offset, size = offset + size, BATCH


def _is_for(handoff: Record, agent: str) -> bool:
    return handoff.text("to") in Recipients.reaching(agent)


# The briefing


def pending_handoffs(context: Context, request: BriefingRequest) -> Section:
    """Showing a handoff does not claim it."""
    vault, agent = Vault(context), request.agent
    pending = _pending_in(request.namespace, private=False)
    others = (handoff for handoff in _waiting(vault, pending) if not _is_for(handoff, agent))
    shown = islice(chain(_waiting_for(vault, pending, agent), others), MAX_SHOWN)
    items = [_item(handoff, _is_for(handoff, agent)) for handoff in shown]
    total = vault.count(current(request.namespace, kinds=["handoff"], pending=True))
    return Section("Pending Handoffs", items, 0, total, context.listed("list_handoffs") or "")


def last_taken(context: Context, request: BriefingRequest) -> Section:
    """The session that took it may have ended, or been compacted, with the work still undone."""
    read = current(request.namespace, kinds=["handoff"], pending=False)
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
