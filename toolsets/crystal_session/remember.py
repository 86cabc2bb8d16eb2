"""Saving memories: the `remember` tool, and `repo-summarize` for a repo's standing summary."""

from typing import Annotated, Any, Literal

from pydantic import Field

from crystal_host import Context, Result, ToolError, one_line, tool
from crystal_records import Kind, Record, Value, Writer, render, strings
from crystal_records.arguments import CLEAN, Id, Paths, Tags, Text100
from crystal_records.markdown.splices import with_section
from crystal_records.model.reach import VERBATIM
from crystal_records.model.record import SUMMARY_TYPE, USER_NAMESPACE
from crystal_records.writing.succession import inherited_fields
from crystal_session.tool_parts import (
    Lines,
    LongText,
    MemoryType,
    OneToFive,
    Repo,
    RepoView,
    code_and_title,
    refuse_retired,
    reply,
)

MAX_CONTENT = 200_000
MAX_CORRECTED = 3
CODE_IS_GONE = "The code that it named is gone, so it can no longer be checked. Correct it."

Title = Annotated[str, Field(min_length=3, max_length=255), CLEAN]
Content = Annotated[str, Field(min_length=10, max_length=MAX_CONTENT), CLEAN]
Parts = dict[str, str | list[str] | None]

# The tag and default importance of a memory that is saved with fields such as `rationale`.
_STRUCTURED = {"decision": ("decision", 4), "task_archive": ("session-summary", 3)}
# Every other type is a note's `memory_type`.
_KIND_OF_TYPE: dict[str, Kind] = {
    "decision": "decision",
    "assumption": "assumption",
    "risk": "risk",
}

Signal = Annotated[str, Field(max_length=200)]
Signals = Annotated[list[Signal], Field(min_length=1, max_length=100), CLEAN]


def remember(
    call: Context,
    type: MemoryType | None = None,
    title: Title | None = None,
    content: Content | None = None,
    importance: OneToFive | None = None,
    tags: Tags | None = None,
    supersedes: Id | None = None,
    context: LongText | None = None,
    rationale: LongText | None = None,
    alternatives: Lines | None = None,
    key_decisions: Lines | None = None,
    next_steps: Lines | None = None,
    id: Id | None = None,
    code: Id | None = None,
    status: Literal["active", "archived"] | None = None,
    agent: Text100 | None = None,
    owner: Text100 | None = None,
    repo: Repo | None = None,
    json: bool = False,
    files: Paths | None = None,
    pinned: bool | None = None,
    is_global: bool | None = None,
    confirm: bool = False,
) -> Result:
    """Save a memory (English) for later sessions and other agents: a decision, fact, fix or
    pitfall, with title and content. Or update one by id or code. A decision may add context,
    rationale, alternatives; a task_archive, key_decisions, next_steps. files: those it rests on.
    pinned: always briefed. is_global: for every repo. confirm: a stale one still holds."""
    view = RepoView(call, owner, repo)
    if key := id or code or supersedes:
        is_global = _is_global(view, key, is_global)
    if is_global:
        view = RepoView(call, owner, VERBATIM + USER_NAMESPACE)
    parts: dict[str, Parts] = {
        "decision": {"context": context, "rationale": rationale, "alternatives": alternatives},
        "task_archive": {"key_decisions": key_decisions, "next_steps": next_steps},
    }
    given: dict[str, Value] = {
        "title": title,
        "importance": importance,
        "tags": tags,
        "status": status,
        "agent": agent or None,
        "related_files": files,
    }
    fields: dict[str, Value] = {key: value for key, value in given.items() if value is not None}
    if pinned is not None:
        fields["pinned"] = pinned or ""
    if key := id or code:
        if supersedes:
            raise ToolError("supersedes belongs to a new memory. Leave out id and code.")
        text, data = _update(view, key, type, fields, content, parts, confirm)
    elif confirm:
        raise ToolError("confirm needs the id or code of the memory that still holds.")
    else:
        fields.setdefault("agent", call.client[:100])
        text, data = _create(view, type, fields, content, parts, supersedes)
    return reply(view.vault.saved(text), {"success": True, **data}, json)


def _is_global(view: RepoView, key: str, asked: bool | None) -> bool:
    """A memory stays user-wide or in its repo, and so does its successor."""
    old = view.with_code(key) or view.vault.get(key)
    if old is None:
        return bool(asked)
    was_global = view.vault.is_user_wide(old.namespace)
    if asked not in (None, was_global):
        raise ToolError(
            f"is_global cannot change for {old.code}. Save a new memory without supersedes, "
            'and retire this one with status="archived".'
        )
    return was_global


def _create(
    view: RepoView,
    type: str | None,
    fields: dict[str, Value],
    content: str | None,
    parts: dict[str, Parts],
    supersedes: str | None,
) -> tuple[str, dict[str, Any]]:
    namespace = view.namespace
    old = view.vault.get(view.id_of(supersedes, "Memory")) if supersedes else None
    if old:
        # The writer would inherit these too, but the sections and the evidence depend on them.
        fields |= inherited_fields([old], fields)
        type, namespace = type or str(fields.get("memory_type", "")), old.namespace
    sections = _sections(view, type or "note", parts)
    if "title" not in fields or not (content or sections):
        raise ToolError("A new memory needs title and content. To update one, give its id or code.")
    if sections:
        tag, importance = _STRUCTURED[str(type)]
        fields["tags"] = list(dict.fromkeys([*strings(fields.get("tags")), tag]))
        fields.setdefault("importance", importance)
    fields.setdefault("importance", 3)
    kind = _KIND_OF_TYPE.get(type or "", "note")
    fields |= {"memory_type": type if kind == "note" else None, "owner": view.owner}
    body, vault = _joined(view.vault.redact(content or ""), sections), view.vault
    similar = None
    looks_around = not supersedes and type != "task_archive"
    if looks_around:
        where = view.current(not_kinds=["handoff", "task", "receipt"])
        similar = vault.similar(where, str(fields["title"]), body)
    cited = strings(fields.get("related_files"))
    fields |= vault.grounds(namespace, f"{fields['title']}\n{body}", cited, superseded=old)
    with vault.writing(reads=bool(supersedes)) as writer:
        replaced = [_load(view, writer, supersedes).id] if supersedes else []
        record = writer.create(namespace, kind, fields, body, supersedes=replaced)
    text = (
        f'Stored [{record.code}] "{render.title(record)}" '
        f'({record.type}, imp:{record.importance}) in "{view.repo_of(record)}". ID: {record.id}'
    )
    data = _identity(view, record) | {"type": record.type, "title": record.title}
    data["importance"] = record.importance
    if record.private:
        text += (
            "\nIt is private, like the memory that it replaces, so no briefing or recall shows it."
        )
        data["private"] = True
    corrected = _may_correct(view, record) if looks_around else []
    advice = _advice(view, similar, corrected)
    return "\n".join([text, *advice.values()]), data | advice


def _advice(view: RepoView, similar: Record | None, corrected: list[Record]) -> dict[str, str]:
    """What to do about the older memories that a new one resembles or may correct."""
    advice = {}
    if similar and similar.id not in (other.id for other in corrected):
        [similar] = view.vault.checked([similar])
        advice["similar"] = (
            f"Similar to {_marked(similar)} (id: {similar.id}), which is kept. "
            f'To replace a memory, save with supersedes="{similar.code}"; to retire that one now, '
            f'call remember with code="{similar.code}" and status="archived".'
        )
    if corrected:
        advice["may_correct"] = (
            f"This may correct {', '.join(map(_marked, view.vault.checked(corrected)))}. "
            'If one no longer holds, call remember with its code and status="archived".'
        )
    return advice


def _marked(record: Record) -> str:
    return f'[{record.code}] "{render.title(record)}"{render.marks(record)}'


def _may_correct(view: RepoView, record: Record) -> list[Record]:
    # Slow to import, and a hook that only reads never needs it.
    from crystal_records.review import may_correct

    try:
        return may_correct(view.vault, record)[:MAX_CORRECTED]
    except ToolError:
        # The memory is saved. An error now would make the agent save it again.
        return []


def _update(
    view: RepoView,
    key: str,
    type: str | None,
    fields: dict[str, Value],
    content: str | None,
    parts: dict[str, Parts],
    confirm: bool,
) -> tuple[str, dict[str, Any]]:
    with view.vault.writing() as writer:
        old = _load(view, writer, key)
        refuse_retired(old)
        if old.kind == "task":
            raise ToolError(f"{old.code} is a task. Change it with task-write.")
        changed = ["files" if name == "related_files" else name for name in fields]
        if type and type != old.type:
            if old.kind != "note" or type == "decision":
                raise ToolError(
                    f"A {old.type} cannot become a {type}. "
                    f'Save a new memory with supersedes="{old.code}".'
                )
            fields["memory_type"] = type
            changed.append("type")
        body = None
        is_left_to_hook = confirm and view.vault.context.caller.remote is not None
        if (sections := _sections(view, type or old.type, parts)) or content:
            body = _joined(content or old.content, sections)
            changed.append("content")
        if confirm or body or "files" in changed:
            grounds = view.vault.renewed_grounds(old, fields, body, confirm)
            if is_left_to_hook and not (body or "files" in changed):
                grounds = {}
            if confirm and "git_repo" not in grounds and not is_left_to_hook:
                raise ToolError(f"{old.code} can be confirmed only in a checkout of its repo.")
            fields |= grounds
            if confirm:
                changed.append("evidence")
        if not changed:
            raise ToolError("nothing to update: pass at least one field to change.")
        updated = writer.update(old, fields, body)
    data = _identity(view, old) | {"updatedFields": changed}
    text = f'Updated {code_and_title(updated)} in "{data["repo"]}" — {", ".join(changed)}.'
    if is_left_to_hook:
        text += "\nThe server has no checkout: only your client's capture hooks can renew evidence."
    elif confirm and old.items("evidence") and not fields.get("evidence"):
        data["caveat"] = CODE_IS_GONE
        text += f"\n{CODE_IS_GONE}"
    return text, data


def _load(view: RepoView, writer: Writer, key: str) -> Record:
    old = writer.load(view.id_of(key, "Memory"))
    if old is None:
        raise view.not_found(key, "Memory")
    if not view.holds(old):
        raise ToolError(f"{old.code} belongs to another repo or owner. Name that one instead.")
    return old


def _sections(view: RepoView, type: str, parts: dict[str, Parts]) -> dict[str, str]:
    """The fields that belong to one type, as Markdown by heading."""
    sections = {}
    for owner, own in parts.items():
        if any(own.values()) and owner != type:
            raise ToolError(f'{"/".join(own)} require type="{owner}", got "{type}".')
        for name, value in own.items():
            if value:
                items = [value] if isinstance(value, str) else [f"- {item}" for item in value]
                heading = f"## {name.replace('_', ' ').title()}"
                sections[heading] = "\n".join(map(view.vault.redact, items))
    return sections


def _joined(content: str, sections: dict[str, str]) -> str:
    """The content with these sections, each in place of any that has its heading."""
    for heading, text in sections.items():
        content = with_section(content, heading, text)
    if len(content) > MAX_CONTENT:
        raise ToolError(f"content exceeds {MAX_CONTENT} characters with its sections. Shorten it.")
    return content


def _identity(view: RepoView, record: Record) -> dict[str, Any]:
    return {"id": record.id, "code": record.code, "repo": view.repo_of(record)}


# The standing summary: one note for each owner


@tool(name="repo-summarize")
def repo_summarize(
    call: Context,
    signals: Signals,
    owner: Text100 | None = None,
    repo: Repo | None = None,
    json: bool = False,
) -> Result:
    """Replace the repo's standing summary, which every briefing shows, with these short lines
    (English)."""
    view = RepoView(call, owner, repo)
    # Joining a signal's lines can hide a secret or form one, so redact before and after.
    signals = [view.vault.redact(one_line(view.vault.redact(signal))) for signal in signals]
    summary = "\n- ".join(["Project summary:", *signals])
    with view.vault.writing() as writer:
        writer.lock(f"summary of {view.namespace}")
        found = view.summary(private=True)
        is_own = found and found.text("owner") == (view.owner or "")
        if found and is_own and (old := writer.load(found.id)):
            record = writer.update(old, view.vault.renewed_grounds(old, {}, summary), summary)
        else:
            fields: dict[str, Value] = {
                "agent": call.client[:100],
                "title": f"Summary of {view.repo}",
                "memory_type": SUMMARY_TYPE,
                "owner": view.owner,
            }
            fields |= view.vault.grounds(view.namespace, summary, [])
            record = writer.create(view.namespace, "note", fields, summary)
    # By the code, a remote caller's hook finds the record that it must give evidence to.
    code = f" [{record.code}]" if call.caller.remote else ""
    text = f'Updated summary for repo "{view.repo}" with {len(signals)} signals{code}:\n\n{summary}'
    data = {"code": record.code, "repo": view.repo, "signals": signals, "signalCount": len(signals)}
    return reply(view.vault.saved(text), data | {"owner": view.owner}, json)
