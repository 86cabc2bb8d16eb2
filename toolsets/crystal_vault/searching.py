"""Tools that list and search records."""

from dataclasses import replace
from typing import Literal

from crystal_host import Context, ToolError
from crystal_records import KINDS, Kind, Vault, Where, replies
from crystal_records.arguments import Limit, Offset, Query, Tags, Text100

MAX_CLOSEST = 5

Type = Literal["context", "handoff"]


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
    where = filters(vault, namespace, agent, tags, type, kind, include_private)
    where = replace(where, pending={"pending": True, "read": False}.get(handoffStatus))
    room, marks = call.max_output_chars, vault.settings.features.visibility
    if query:
        found = vault.matching(where, query, int(limit), offset)
    else:
        found = vault.newest(where, int(limit), offset)
    if found:
        lines = replies.listing(found, offset, marks, query)
        return replies.lines_that_fit(lines, room, "search_memory", offset)
    reply = "No matching memory found."
    if query and not offset and (hits := vault.rank(where, query, min(int(limit), MAX_CLOSEST))):
        closest = replies.listing([hit.record for hit in hits], 0, marks, query)
        reply += "\n\nClosest records:\n" + "\n".join(closest)
    return reply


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
    where = filters(vault, namespace, agent, tags, type, kind, include_private)
    found = vault.newest(where, int(limit), offset)
    lines = replies.listing(found, offset, vault.settings.features.visibility)
    text = replies.lines_that_fit(lines, call.max_output_chars, "list_contexts", offset)
    return text or "No saved context yet."


def filters(
    vault: Vault,
    namespace: str | None,
    agent: str | None,
    tags: list[str] | None,
    type: Type | None,
    kind: Kind | None,
    include_private: bool,
) -> Where:
    features = vault.settings.features
    if kind == "receipt" and not features.receipts:
        raise ToolError("kind receipt needs the setting settings.vault.features.receipts.")
    kinds = [k for k in ([kind] if kind else KINDS) if type != "handoff" or k == "handoff"]
    return Where(
        vault.namespace(namespace),
        kinds if kind or type == "handoff" else None,
        not_kinds=["handoff"] if type == "context" else [],
        agent=agent,
        tags=tags or (),
        private=include_private or not features.visibility,
    )
