"""The handoff tools."""

from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import filterfalse
from typing import Literal

from crystal_handoffs.waiting import is_for, pending_in, waiting_for
from crystal_host import Context, ToolError, tool
from crystal_records import Record, Settings, Value, Vault, Where, Writer, open_store, replies
from crystal_records.arguments import Content, Id, Ids, Limit, Name, Offset, Text100, Title
from crystal_records.model.record import body
from crystal_records.model.where import is_deliverable, marks, why_undeliverable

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
    }
    with vault.writing(reads=bool(supersedes)) as writer:
        record = writer.create(
            vault.namespace(namespace),
            "handoff",
            {**fields, "to": to, "read": False},
            body(summary, context),
            supersedes=supersedes or (),
        )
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
    if not any(_waiting(vault, namespace, agent)):
        return NONE_PENDING
    tried: set[str] = set()
    while True:
        # One handoff at a time, so that no two agents each hold one that the other waits for.
        with vault.writing() as writer:
            keys = (handoff.id for handoff in _waiting(vault, namespace, agent))
            if (key := _first_free(writer, filterfalse(tried.__contains__, keys))) is None:
                return NONE_PENDING
            tried.add(key)
            # The index may be behind the file, so the file is checked again under the lock.
            record = writer.load(key)
            if record is None or not vault.is_in(record, namespace):
                continue
            if is_deliverable(record) and is_for(record, agent):
                return _page(call, _mark(writer, record, read=True))


def peek_handoff(call: Context, agent: Name, namespace: Text100 | None = None) -> str:
    """See an agent's newest pending handoff without taking it. In English."""
    vault = Vault(call)
    for record in _waiting(vault, vault.namespace(namespace), vault.redact(agent)):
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


def _waiting(vault: Vault, namespace: str, agent: str) -> Iterator[Record]:
    return waiting_for(vault, pending_in(namespace, private=True), agent)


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
