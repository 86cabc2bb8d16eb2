"""The handoff tools."""

from datetime import UTC, datetime
from typing import Literal

from crystal_host import Context, tool
from crystal_records import Record, Settings, Value, Vault, Where, Writer, open_store, replies
from crystal_records.arguments import Content, Id, Ids, Limit, Name, Offset, Text100, Title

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
            f"## Summary\n{summary}\n\n## Full Context\n{context}",
            supersedes=supersedes or (),
        )
    return vault.saved(f"Handoff created for {to}. ID: {record.id}")


def read_handoff(call: Context, agent: Name, namespace: Text100 | None = None) -> str:
    """Take the newest pending handoff for an agent and mark it read. In English."""
    vault = Vault(call)
    pending = _handoffs(vault, namespace, agent, pending=True)
    if not vault.newest(pending, 1):
        return NONE_PENDING
    with vault.writing() as writer:
        passed = 0
        while candidates := vault.newest(pending, 1, passed):
            # The index only proposes; the file decides.
            record = writer.load(candidates[0].id)
            if record and record.pending and _is_for(record, pending):
                return _page(call, _mark(writer, record, read=True))
            passed += 1
    return NONE_PENDING


def peek_handoff(call: Context, agent: Name, namespace: Text100 | None = None) -> str:
    """See an agent's newest pending handoff without taking it. In English."""
    vault = Vault(call)
    for record in vault.newest(_handoffs(vault, namespace, agent, pending=True), 1):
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
    record = _set_read(Vault(call), id, namespace, read=True)
    return f"Handoff marked as read. ID: {record.id}" if record else NOT_FOUND


def reopen_handoff(call: Context, id: Id, namespace: Text100 | None = None) -> str:
    """Make a read handoff pending again."""
    record = _set_read(Vault(call), id, namespace, read=False)
    return f"Handoff reopened. ID: {record.id}" if record else NOT_FOUND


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
    where = _handoffs(vault, namespace, agent, {"pending": True, "read": False}.get(status))
    lines = replies.listing(vault.newest(where, int(limit), offset), offset, marks_rejected=False)
    text = replies.lines_that_fit(lines, call.max_output_chars, "list_handoffs", offset)
    return text or (replies.NO_MORE if offset else "No handoffs found.")


def _handoffs(vault: Vault, namespace: str | None, to: str | None, pending: bool | None) -> Where:
    # Redacted as it was when saved, or it could never match.
    to = to and vault.redact(to)
    return Where(
        vault.namespace(namespace), ["handoff"], recipient=to, pending=pending, private=True
    )


def _page(call: Context, record: Record, offset: int = 0) -> str:
    reader = call.listed("read_record", "read_handoff_page", "recall") or "read_record"
    return replies.page(record, call.max_output_chars, offset, tool=reader)


def _is_for(record: Record, where: Where) -> bool:
    same_agent = record.text("to").casefold() == (where.recipient or "").casefold()
    return same_agent and record.namespace == where.namespace


def _set_read(vault: Vault, key: str, namespace: str | None, read: bool) -> Record | None:
    with vault.writing() as writer:
        record = writer.load(key)
        if not record or record.kind != "handoff" or record.namespace != vault.namespace(namespace):
            return None
        return _mark(writer, record, read) if record.pending == read else record


def _mark(writer: Writer, record: Record, read: bool) -> Record:
    return writer.update(record, {"read": read, "read_at": datetime.now(UTC) if read else None})
