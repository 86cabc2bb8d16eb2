"""What a client's hooks add to the replies of a server, which has no checkout.

Only the text of those replies is sure to arrive, from a server of any release, so the records in
them are found by patterns.
"""

import json
import logging
import re
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from crystal_host import (
    ClientEvent,
    Context,
    Host,
    HostError,
    ServerLink,
    ToolError,
    describe,
    one_line,
)
from crystal_records import Record, Vault, render, strings
from crystal_records.model.reach import project_namespace
from crystal_records.projects.authorship import Authorship
from crystal_records.render import fenced, inert_lines
from crystal_records.sessions.store import all_sent
from crystal_records.staleness.evidence import INCOMPLETE, ONLY_ADDED, parse_all
from crystal_session.remote_tools import EVIDENCE, MAX_KEYS, PROJECT, RECORDS, takes_evidence

_MEMORY = re.compile(
    r"^(- \[([^\]\n]+)\] \(.*?)( \[unchecked\])?( \[\d{4}-\d\d-\d\d\])$", re.MULTILINE
)
_SESSION = re.compile(r"^- \[([^\]\n]+)\] A .*\n(?:  .*\n)*", re.MULTILINE)
_NO_SESSION_LEFT = re.compile(r"^== Where work stopped ==\n\n", re.MULTILINE)

MARKS_HEAD = "crystal-host: that reply could not show these marks, which come from your checkout."
ALL_HOLD = "crystal-host: the memories marked [unchecked] agree with your checkout."

# With underscores for hyphens, as Codex spells them.
_SAVING = {"remember", "memory_write", "save_context", "save_memory", "update_memory"}
_SAVING |= {"repo_summarize"}
_READING = {"recall", "memory_read", "read_record", "agent_context", "search_memory"}
_READING |= {"list_contexts", "read_latest_context", "get_project_brief", "get_links", "synthesize"}
_RENEWING = {"content", "files", "context", "rationale", "alternatives"}
_RENEWING |= {"key_decisions", "next_steps"}
_KEY = re.compile(r"MEM-[A-Z2-7]{10}|[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
# How `remember` reports an update, in its text and in its data.
_UPDATED = re.compile(r"Updated \[|updatedFields")
# How a tool that has completed a task names its archive.
_ARCHIVE = re.compile(r'(?:Archive: |"archive[\\": ]+)(MEM-[A-Z2-7]{10})')


log = logging.getLogger(__name__)


def briefing_from_server(
    context: Context, server: ServerLink, budget: int
) -> tuple[str, list[str]]:
    """The text and its memories' codes. A failure is told: silence would mean nothing is known."""
    repo = ""
    try:
        repo, in_doubt = repo_on_server(context, server)
        named = replace(context, caller=replace(context.caller, server=replace(server, repo=repo)))
        text = named.ask_server("agent-context", {"max_chars": budget}).text
    except HostError as error:
        return (
            "crystal-host has no briefing, though memories may exist. Call agent-context later, "
            f"and tell the user: {error}{_repo_advice(server, repo or context.repository)}"
        ), []
    codes = [line[2] for line in _MEMORY.finditer(text)]
    text = _with_marks(context, _without_own_sessions(context, text), codes)
    if in_doubt:
        text += (
            f"\n\nThe server cannot tell whose the older records in {one_line(in_doubt)} are. If "
            "this project's memory is missing, tell the user: `crystal-host doctor` on the "
            "server gives the command that brings it here."
        )
    return text + _repo_advice(server, repo), codes


def _with_marks(context: Context, briefing: str, codes: list[str]) -> str:
    """The server has no checkout, so its `[unchecked]` gives way to what we find here."""
    try:
        records = checked_here(context, codes)
    except HostError as error:
        log.warning("The briefing was not checked: %s", describe(error))
        return briefing
    marks = {record.code: render.marks(record) for record in records}
    briefing = _MEMORY.sub(
        lambda line: line[1] + marks.get(line[2], line[3] or "") + line[4], briefing
    )
    return f"{briefing}\n\n{render.stale_advice(records)}".rstrip()


def _without_own_sessions(context: Context, briefing: str) -> str:
    """This machine tells of its own sessions, since it knows what runs and what is committed."""
    if not (context.settings.capture.enabled and _SESSION.search(briefing)):
        return briefing
    own = {sent.server_code for sent in all_sent(context.host)}
    briefing = _SESSION.sub(lambda entry: "" if entry[1] in own else entry[0], briefing)
    return _NO_SESSION_LEFT.sub("", briefing)


def _repo_advice(server: ServerLink, name: str | None) -> str:
    """An entry that serves every project names none, so the agent has to."""
    if not name or name == server.repo:
        return ""
    repo, namespace = (
        json.dumps(text, ensure_ascii=False) for text in (name, project_namespace(name))
    )
    return (
        f"\n\nThe crystal-host server cannot see which project you are in. Always pass repo={repo} "
        f"to its tools, or namespace={namespace} to those that have no repo."
    )


def after_tool(host: Host, event: ClientEvent) -> str:
    """Give evidence to a memory that the agent saved, or marks to those that it read."""
    context = replace(host.context("vault", event.caller), deadline=event.deadline)
    name, keys = event.tool.replace("-", "_"), _KEY.findall(event.tool_reply)
    if name in ("task_write", "update_memory") and (archive := _ARCHIVE.search(event.tool_reply)):
        note_evidence(context, archive[1], is_confirmed=False)
    elif name in _SAVING:
        _supply_evidence(context, event, keys)
    elif name in _READING:
        return _marks(context, event, keys)
    return ""


def _supply_evidence(context: Context, event: ClientEvent, keys: list[str]) -> None:
    given = {name: value for name, value in event.tool_arguments.items() if value}
    is_confirmed = "confirm" in given and bool(_UPDATED.search(event.tool_reply))
    if updated := given.get("id") or given.get("code"):
        if is_confirmed or _RENEWING.intersection(given):
            note_evidence(context, str(updated), is_confirmed)
    elif keys:
        note_evidence(context, keys[0], is_confirmed=False)


def _marks(context: Context, event: ClientEvent, keys: list[str]) -> str:
    checked = checked_here(context, keys)
    records = list(filter(render.marks_as_data, checked))
    with_evidence = sum("evidence" in record.fields for record in checked)
    # A reply may show a memory without its id, and then we cannot vouch for it.
    if not records and 0 < event.tool_reply.count("[unchecked]") <= with_evidence:
        return ALL_HOLD
    while records:
        entries = (f"- [{record.code}] {render.marked_title(record)}" for record in records)
        lines = "\n".join(line for entry in entries for line in inert_lines(entry))
        text = "\n".join([MARKS_HEAD, fenced(lines), render.stale_advice(records)]).rstrip()
        if event.size(text) <= event.room:
            return text
        records.pop()
    return ""


# The server's records, compared with the checkout on this machine


def fetched(context: Context, **arguments: Any) -> list[Record]:
    return _records_in(context.ask_server(RECORDS, arguments).data)


def checked_here(context: Context, keys: Iterable[str]) -> list[Record]:
    """The records with these ids or codes, compared with this checkout."""
    vault, records = Vault(context), []
    wanted = list(dict.fromkeys(keys))[:MAX_KEYS] if vault.checkout else []
    while wanted:
        data = context.ask_server(RECORDS, {"keys": wanted}).data
        records += _records_in(data)
        wanted = data["left_out"] if data["records"] else []
    return vault.checked(records)


def note_evidence(context: Context, key: str, is_confirmed: bool) -> None:
    """Give a memory the evidence that it would have got, had it been saved in this checkout."""
    vault = Vault(context)
    checkout, repo = vault.checkout, context.repository
    if not (checkout and repo):
        return
    # Every hook loads this module, and only a save needs that one.
    from crystal_records.staleness.gathering import evidence_fields, kept_of_branch

    data = context.ask_server(RECORDS, {"keys": [key], "with_text": True}).data
    for record in filter(takes_evidence, _records_in(data)):
        # An update of the text leaves the evidence incomplete. If it is whole, that was refused.
        is_due = is_confirmed or record.items("evidence")[-1:] in ([], [INCOMPLETE])
        if is_due and vault.projects.saves_about_us(record.namespace, data["namespace"], record):
            [record], kept = vault.checked([record]), record.items("evidence")
            if record.stale and ONLY_ADDED in kept and not is_confirmed:
                continue
            text, cited = f"{record.title}\n{record.content}", record.items("related_files")
            fields = evidence_fields(checkout, repo, text, cited, record)
            if record.other_branch and parse_all(kept):
                fields |= kept_of_branch(checkout, record, text, cited, strings(fields["evidence"]))
            context.ask_server(EVIDENCE, {"id": record.id, "revision": record.revision, **fields})


def repo_on_server(context: Context, server: ServerLink) -> tuple[str, str]:
    """The server's name for this project, and a namespace that may hold older records of it."""
    name, checkout = context.repository or "", Vault(context).checkout
    if server.repo not in ("", name):
        return server.repo, ""
    try:
        data = context.ask_server(PROJECT, {}).data
    except ToolError:
        # The server has no such tool before release 0.3.
        return name, ""
    if checkout and data["samples"]:
        sampled = {key: _records_in({"records": some}) for key, some in data["samples"].items()}
        tallies = Authorship(context, checkout).tallies({k: v for k, v in sampled.items() if v})
        data = context.ask_server(PROJECT, {"tallies": tallies}).data
    return data["repo"], data["in_doubt"]


def _records_in(data: Any) -> list[Record]:
    return [Record(sent["path"], sent["fields"], sent["content"], 0) for sent in data["records"]]
