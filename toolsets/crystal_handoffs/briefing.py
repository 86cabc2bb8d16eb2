"""The section that opens a briefing: handoffs that wait, shown but not claimed."""

from crystal_host import BriefingRequest, Context, Section, one_line
from crystal_records import Record, Vault, Where

MAX_CONSIDERED = 200
MAX_SHOWN = 10


def pending_handoffs(context: Context, request: BriefingRequest) -> Section:
    vault = Vault(context)
    where = Where(request.namespace, ["handoff"], pending=True, current=True)
    found = vault.newest(where, MAX_CONSIDERED)
    found.sort(key=lambda record: not _is_for(record, request.agent))
    items = [_item(record, _is_for(record, request.agent)) for record in found[:MAX_SHOWN]]
    more = context.listed("list_handoffs") or ""
    return Section("Pending Handoffs", items, 0, vault.count(where), more)


def _is_for(record: Record, agent: str) -> bool:
    # Clients give longer names than people use: Codex says "codex-mcp-client".
    shorter, longer = sorted((record.text("to").casefold(), agent.casefold()), key=len)
    return f"{longer}-".startswith(f"{shorter}-")


def _item(record: Record, is_ours: bool) -> str:
    to = one_line(record.text("to"), 100)
    summary, rest = record.handoff_parts
    line = f"- To {to} ({record.created.date()}, id: {record.id}): {one_line(summary, 200)}"
    if not is_ours:
        return line
    # The briefing may be about another repo than the one that read_handoff defaults to.
    arguments = f'agent="{to}" and namespace="{one_line(record.namespace, 100)}"'
    return f"{line}\n  To take it up, call read_handoff with {arguments}.\n  {one_line(rest, 400)}"
