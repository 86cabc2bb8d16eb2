"""The set as the host loads it: tools that save, change, read and search records."""

from datetime import UTC, datetime
from itertools import islice
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from crystal_host import Context, ToolError, one_line, tool
from crystal_records import (
    Kind,
    Record,
    Settings,
    Value,
    Vault,
    current,
    forget,
    open_store,
    read_card,
    render,
    replies,
    restore,
    show_time,
    strings,
    update_task,
    write_cards,
)
from crystal_records.arguments import (
    CLEAN,
    Content,
    Id,
    Ids,
    Limit,
    Name,
    Offset,
    Paths,
    Query,
    Tags,
    Text100,
    Text200,
    Text500,
    Title,
)
from crystal_records.cards import card_path
from crystal_records.tasks import archive_if_completed
from crystal_records.writing.succession import MEMORY_KINDS, inherited_fields
from crystal_records.writing.writer import Editor
from crystal_vault import listings
from crystal_vault.listings import Type

__all__ = [
    "Settings",
    "create_snapshot",
    "forget_record",
    "get_companion",
    "get_links",
    "get_project_brief",
    "list_contexts",
    "list_issues",
    "open_store",
    "read_latest_context",
    "read_record",
    "restore_record",
    "save_context",
    "save_memory",
    "search_memory",
    "update_companion",
    "update_memory",
    "write_receipt",
]

NOT_FOUND = "Memory not found."
CARDS = {"last_session": "Last session", "threads": "Threads"}


def _point_to_own_tool(kind: Any) -> Any:
    if kind in ("handoff", "receipt"):
        own_tool = "create_handoff" if kind == "handoff" else "write_receipt"
        raise ValueError(f"{kind} is created with {own_tool}")
    return kind


SavedKind = Annotated[
    Literal["note", "decision", "assumption", "task", "risk", "snapshot"],
    BeforeValidator(_point_to_own_tool),
]
Refs = Annotated[list[Annotated[str, Field(max_length=500)]], Field(max_length=50), CLEAN]
Card = Annotated[str, CLEAN]

# Saving


def save_context(
    call: Context,
    agent: Name,
    title: Title,
    content: Content,
    namespace: Text100 | None = None,
    tags: Tags | None = None,
) -> str:
    """Save a free-form note to the shared vault. In English."""
    fields: dict[str, Value] = {"agent": agent, "title": title, "tags": tags}
    return _save(call, "Context saved", namespace, "note", fields, content)


def save_memory(
    call: Context,
    agent: Name,
    kind: SavedKind,
    title: Title,
    content: Content,
    namespace: Text100 | None = None,
    status: Text100 | None = None,
    relatedFiles: Paths | None = None,
    branch: Text500 | None = None,
    commit: Text500 | None = None,
    nextAction: Text200 | None = None,
    tags: Tags | None = None,
    supersedes: Ids | None = None,
) -> str:
    """Save a decision, risk or other typed record. `supersedes`: ids it replaces. In English."""
    fields: dict[str, Value] = {
        "agent": agent,
        "title": title,
        "tags": tags,
        "status": status,
        "related_files": relatedFiles,
        "next_action": nextAction,
        "branch": branch,
        "commit": commit,
    }
    return _save(call, "Memory saved", namespace, kind, fields, content, supersedes)


def create_snapshot(
    call: Context, agent: Name, title: Title, content: Content, namespace: Text100 | None = None
) -> str:
    """Save the project's overall state, which get_project_brief then returns. In English."""
    fields: dict[str, Value] = {"agent": agent, "title": title, "tags": ["snapshot"]}
    return _save(call, "Snapshot created", namespace, "snapshot", fields, content)


def _save(
    call: Context,
    done: str,
    namespace: str | None,
    kind: Kind,
    fields: dict[str, Value],
    content: str,
    supersedes: list[str] | None = None,
) -> str:
    vault = Vault(call)
    namespace = vault.namespace(namespace)
    if kind in MEMORY_KINDS:
        replaced = list(filter(None, map(vault.get, supersedes or ())))
        cited = strings((fields | inherited_fields(replaced, fields)).get("related_files"))
        fields |= vault.grounds(namespace, f"{fields['title']}\n{content}", cited)
    with vault.writing(reads=bool(supersedes)) as writer:
        record = writer.create(namespace, kind, fields, content, supersedes=supersedes or ())
    return vault.saved(f"{done} with ID: {record.id}")


@tool(available=lambda call: call.settings.features.receipts)
def write_receipt(
    call: Context,
    agent: Name,
    title: Title,
    summary: Content,
    refs: Refs,
    namespace: Text100 | None = None,
    harness: Text100 | None = None,
    session: Text500 | None = None,
) -> str:
    """Record finished work for good. `refs`: file paths or commits. In English."""
    if any(mark in ref for ref in refs for mark in "\r\n`"):
        raise ToolError("ref must not contain newlines or backticks.")
    vault = Vault(call)
    fields: dict[str, Value] = {"agent": agent, "title": title, "tags": ["receipt"], "refs": refs}
    with vault.writing(reads=False) as writer:
        record = writer.create(
            vault.namespace(namespace),
            "receipt",
            {**fields, "harness": harness, "session": session},
            summary,
            related_lines=[f"`{vault.redact(ref)}`" for ref in refs],
        )
    return vault.saved(f"Receipt saved with ID: {record.id}")


# Changing


def update_memory(
    call: Context,
    id: Id,
    expected_revision: Annotated[int, Field(ge=1)] | None = None,
    title: Title | None = None,
    content: Content | None = None,
    tags: Tags | None = None,
    status: Text100 | None = None,
    visibility: Literal["public", "internal", "private"] | None = None,
    validity: Literal["valid", "rejected"] | None = None,
    rejected_reason: Text200 | None = None,
) -> str:
    """Correct a record in place. If the facts changed, supersede it instead. In English."""
    given: dict[str, Value] = {
        "title": title,
        "tags": tags,
        "status": status,
        "visibility": visibility,
        "validity": validity,
        "rejected_reason": rejected_reason or None,
    }
    fields: dict[str, Value] = {key: value for key, value in given.items() if value is not None}
    if not fields and content is None:
        raise ToolError("nothing to update: pass at least one field to change.")
    vault, is_person = Vault(call), isinstance(call.caller, Editor)
    with vault.writing() as writer:
        record = writer.load(id)
        if record is None:
            return NOT_FOUND
        if expected_revision not in (None, record.revision):
            return (
                f"Revision conflict: expected revision {expected_revision} but the current "
                f"revision is {record.revision}. Read the record again before updating."
            )
        _check_validity(record, validity, rejected_reason)
        if validity == "valid":
            fields["rejected_reason"] = None
        archive = None
        if record.kind == "task":
            old, agent = record, call.client[:100]
            record = update_task(vault, writer, old, fields, content, agent=agent)
            archive = archive_if_completed(vault, writer, old, record, agent)
        else:
            # A person's edit, here as in a text editor, changes only what they typed.
            is_rewritten = content not in (None, record.content) and not is_person
            if is_rewritten and record.kind in MEMORY_KINDS:
                fields |= vault.renewed_grounds(record, fields, content)
            record = writer.update(record, fields, content)
    text = f"Memory updated. ID: {record.id}. Revision: {record.revision}"
    return vault.saved(f"{text}\nArchive: {archive.code}" if archive else text)


def _check_validity(record: Record, validity: str | None, reason: str | None) -> None:
    rejected = validity == "rejected" if validity else record.rejected
    if reason and not rejected:
        raise ToolError("rejected_reason is only allowed when validity is rejected.")
    if validity == "rejected" and not (reason or record.text("rejected_reason")):
        raise ToolError("rejected_reason is required when validity is rejected.")


def forget_record(call: Context, id: Id) -> str:
    """Move a record to the trash, by id or code. It can be restored."""
    record = forget(Vault(call), id)
    return f"Record moved to the trash. ID: {record.id}" if record else NOT_FOUND


def restore_record(call: Context, id: Id) -> str:
    """Bring a forgotten record back."""
    record = restore(Vault(call), id)
    return f"Record restored. ID: {record.id}" if record else NOT_FOUND


# Reading


def read_record(call: Context, id: Id, offset: Offset = 0) -> str:
    """Read one record by id, with its revision. Long ones come in pages."""
    vault = Vault(call)
    record = vault.get(id)
    if record is None:
        return NOT_FOUND
    if offset > len(record.content):
        raise ToolError(f"offset is past the end: the record has {len(record.content)} characters.")
    (record,) = vault.checked([record])
    lines = [_heading(vault, record), f"ID: {record.id}", f"Revision: {record.revision}"]
    lines += filter(None, [_origin(record), render.stale_advice([record])])
    if offset == 0:
        lines += listings.property_lines(vault, record, call.max_output_chars // 3)
    return replies.page(record, call.max_output_chars, offset, "\n".join(lines) + "\n\n")


def read_latest_context(
    call: Context,
    namespace: Text100 | None = None,
    agent: Text100 | None = None,
    include_private: bool = False,
) -> str:
    """Read the newest record that is not a handoff."""
    vault = Vault(call)
    where = listings.filters(vault, namespace, agent, None, "context", None, include_private)
    for record in vault.checked(vault.newest(where, 1)):
        head = f"{_heading(vault, record)}{_advice([record])}\n\n"
        return replies.page(record, call.max_output_chars, head=head)
    return "No context found."


def get_project_brief(call: Context, namespace: Text100 | None = None, limit: Limit = 10) -> str:
    """The latest snapshot, or else the most recent records in full."""
    vault = Vault(call)
    namespace = vault.namespace(namespace)
    card = read_card(vault, namespace, "last_session") if vault.settings.features.companion else ""
    if replies.size(card) > call.max_output_chars // 2:
        card = "[Too long to show here: call get_companion]"
    ending = f"\n\n## Last session\n{card}" if card else ""
    room = call.max_output_chars - replies.size(ending)
    for snapshot in vault.newest(current(namespace, kinds=["snapshot"]), 1):
        head = f"{render.heading(snapshot, namespace)}\n\n"
        return replies.page(snapshot, room, head=head) + ending
    head = f"**Project brief for {namespace}** - {namespace} - {show_time(datetime.now(UTC))}\n\n"
    recent = vault.newest(current(namespace, not_kinds=["handoff"]), int(limit))
    recent = vault.checked(recent)
    advice = _advice(recent)
    body = listings.brief_lines(recent, room - replies.size(head + advice)) + advice
    return head + (body or f"No saved memory found for namespace: {namespace}") + ending


def _heading(vault: Vault, record: Record) -> str:
    return render.heading(record, record.agent, vault.settings.features.visibility)


def _origin(record: Record) -> str:
    parts = {"by": "git_author", "on": "git_branch", "at": "git_commit"}
    known = [f"{word} {record.text(key)}" for word, key in parts.items() if record.text(key)]
    return one_line(f"Saved {' '.join(known)}", 300) if known else ""


def _advice(records: list[Record]) -> str:
    advice = render.stale_advice(records)
    return f"\n{advice}" if advice else ""


# Listing and searching


def search_memory(
    call: Context,
    namespace: Text100 | None = None,
    query: Query | None = None,
    agent: Text100 | None = None,
    tags: Tags | None = None,
    type: Type | None = None,
    kind: Kind | None = None,
    handoffStatus: Literal["all", "pending", "read"] = "all",
    limit: Limit = 10,
    include_private: bool = False,
    offset: Offset = 0,
) -> str:
    """Find records that hold every keyword, with filters. In English."""
    vault = Vault(call)
    where = listings.filters(vault, namespace, agent, tags, type, kind, include_private)
    where = where.but(pending={"pending": True, "read": False}.get(handoffStatus))
    return listings.search_results(vault, where, query, int(limit), offset, call.max_output_chars)


def list_contexts(
    call: Context,
    namespace: Text100 | None = None,
    agent: Text100 | None = None,
    tags: Tags | None = None,
    type: Type | None = None,
    kind: Kind | None = None,
    limit: Limit = 10,
    include_private: bool = False,
    offset: Offset = 0,
) -> str:
    """List recent records with ids, newest first."""
    vault = Vault(call)
    where = listings.filters(vault, namespace, agent, tags, type, kind, include_private)
    return listings.newest_records(vault, where, int(limit), offset, call.max_output_chars)


def get_links(call: Context, id: Id, offset: Offset = 0) -> str:
    """A record's outgoing links and backlinks."""
    vault = Vault(call)
    record = vault.get(id)
    if record is None:
        return NOT_FOUND
    lines = islice(listings.link_lines(vault, record), offset, None)
    text = replies.lines_that_fit(lines, call.max_output_chars, "get_links", offset)
    return text or replies.NO_MORE


def list_issues(call: Context, offset: Offset = 0) -> str:
    """List vault files that cannot be used as records, and why."""
    issues = Vault(call).issues()
    if not issues:
        return "No issues found."
    head = f"{len(issues)} issue{'' if len(issues) == 1 else 's'}:\n"
    lines = (one_line(f"- {path}: {reason}") for path, reason in issues[offset:])
    room = call.max_output_chars - len(head)
    return head + (replies.lines_that_fit(lines, room, "list_issues", offset) or replies.NO_MORE)


# Companion cards

with_companion = tool(available=lambda call: call.settings.features.companion)


@with_companion
def get_companion(call: Context, namespace: Text100 | None = None) -> str:
    """Read the last-session and open-threads cards."""
    vault = Vault(call)
    namespace = vault.namespace(namespace)
    texts = {card: text for card in CARDS if (text := read_card(vault, namespace, card))}
    room, sections = call.max_output_chars - 40, []
    for card, text in texts.items():
        # A card gets half of the room, or whatever the other one leaves.
        others = sum(map(replies.size, texts.values())) - replies.size(text)
        share = max(room - others, room // 2)
        if replies.size(text) > share:
            path = card_path(vault, namespace, card)
            place = path if call.caller.remote else vault.backend.place_of(path)
            rest = f"\n[The rest is in {place}]"
            text = replies.cut(text, share - replies.size(rest)) + rest
        sections.append(f"## {CARDS[card]}\n{text}")
    return "\n\n".join(sections) or "No companion cards yet."


@with_companion
def update_companion(
    call: Context,
    namespace: Text100 | None = None,
    last_session: Card | None = None,
    threads: Card | None = None,
) -> str:
    """Replace either card at the end of a session. In English."""
    given = {"last_session": last_session, "threads": threads}
    cards = {card: text for card, text in given.items() if text is not None}
    if not cards:
        raise ToolError("nothing to update: pass last_session or threads.")
    vault = Vault(call)
    write_cards(vault, vault.namespace(namespace), cards)
    return vault.saved("Companion updated.")
