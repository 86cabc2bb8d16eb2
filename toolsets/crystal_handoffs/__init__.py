"""The `handoffs` set: passing unfinished work from one agent to another."""

from crystal_host import BriefingRequest, Context, Section, hookimpl


@hookimpl
def crystal_briefing(context: Context, request: BriefingRequest) -> list[Section]:
    from crystal_handoffs.tools import last_taken, pending_handoffs

    return [pending_handoffs(context, request), last_taken(context, request)]
