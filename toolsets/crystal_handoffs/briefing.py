"""The section that opens a briefing: handoffs that wait, shown but not claimed."""

from itertools import chain, islice

from crystal_handoffs.waiting import is_for, pending_in, waiting, waiting_for
from crystal_host import BriefingRequest, Context, Section, one_line
from crystal_records import Record, Vault, briefing_lines
from crystal_records.model import visibility

MAX_SHOWN = 10


def pending_handoffs(context: Context, request: BriefingRequest) -> Section:
    vault, agent = Vault(context), request.agent
    pending = pending_in(request.namespace, private=False)
    others = (handoff for handoff in waiting(vault, pending) if not is_for(handoff, agent))
    shown = islice(chain(waiting_for(vault, pending, agent), others), MAX_SHOWN)
    items = [_item(handoff, is_for(handoff, agent)) for handoff in shown]
    total = vault.count(visibility.current(request.namespace, kinds=["handoff"], pending=True))
    return Section("Pending Handoffs", items, 0, total, context.listed("list_handoffs") or "")


def _item(handoff: Record, is_ours: bool) -> str:
    line = briefing_lines.handoff_in_briefing(handoff)
    if not is_ours:
        return line
    to, context = one_line(handoff.text("to"), 100), one_line(handoff.handoff_parts[1], 400)
    # The briefing may be about another repo than the one that read_handoff defaults to.
    arguments = f'agent="{to}" and namespace="{one_line(handoff.namespace, 100)}"'
    return f"{line}\n  To take it up, call read_handoff with {arguments}.\n  {context}"
