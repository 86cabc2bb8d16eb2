"""What the server does for a remote client's hooks. Paths are only compared, and never opened."""

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Annotated, Any

from pydantic import Field

from crystal_history.full_host import bearing_on
from crystal_host import Context, Result, ToolError, tool
from crystal_records import Record, Value, Vault, Where
from crystal_records.arguments import Id
from crystal_records.model.reach import HOLDER_PREFIX
from crystal_records.model.record import SESSION_TYPE, USER_NAMESPACE
from crystal_records.projects import claims
from crystal_records.staleness.evidence import MAX_FILES, parse_all

RECORDS, EVIDENCE, PROJECT = "hook-records", "hook-evidence", "hook-project"
MAX_SAMPLES = 40
MAX_KEYS = 200
GATHERED_CHARS = 10_000

_SENT_FIELDS = ("id", "code", "kind", "namespace", "title", "memory_type", "importance", "created")
_SENT_FIELDS_OF_CODE = ("git_repo", "git_branch", "git_commit", "evidence", "related_files")

Name = Annotated[str, Field(max_length=300)]
Line = Annotated[str, Field(max_length=5000)]


@tool(name=RECORDS)
def hook_records(
    call: Context,
    keys: Annotated[Sequence[Name], Field(max_length=MAX_KEYS)] = (),
    with_text: bool = False,
    prompt: Line = "",
    paths: Annotated[Sequence[Line], Field(max_length=MAX_FILES)] = (),
) -> Result:
    """Records with their evidence: those with these ids or codes, else those to tell unasked."""
    vault = Vault(call)
    if keys:
        found = [
            r.but(content=_abridged(r.content) if with_text else "") for r in _named(vault, keys)
        ]
    else:
        found = bearing_on(call, prompt, paths) if prompt or paths else []
    # The host drops data that is over its limit, so the hook asks again for what did not fit.
    sent, left_out, room = [], [], call.max_output_chars - 100 - 20 * len(found)
    for record in found:
        size = len(json.dumps(wire := _as_json(vault, record), ensure_ascii=False))
        if size <= room:
            sent.append(wire)
            room -= size
        else:
            left_out.append(record.code)
    data = {"records": sent, "left_out": left_out, "namespace": vault.namespace()}
    return Result(f"{len(sent)} record(s).", data=data)


@tool(name=EVIDENCE)
def hook_evidence(
    call: Context,
    id: Id,
    revision: int,
    git_repo: Name,
    git_branch: Name = "",
    git_commit: Name = "",
    git_author: Name = "",
    evidence: Annotated[Sequence[Line], Field(max_length=MAX_FILES)] = (),
) -> str:
    """Note what a memory rests on, as a hook found it in the caller's checkout."""
    fields: dict[str, Value] = {
        "git_repo": git_repo,
        "git_branch": git_branch,
        "git_commit": git_commit,
        "git_author": git_author,
        "evidence": list(evidence),
    }
    with Vault(call).writing() as writer:
        if not ((record := writer.load(id)) and takes_evidence(record)):
            raise ToolError("No memory that rests on code has this id.")
        if record.revision != revision:
            raise ToolError(f"{record.code} has changed since its evidence was gathered.")
        writer.update(record, fields)
    return f"Noted the evidence of {record.code}."


@tool(name=PROJECT)
def hook_project(call: Context, tallies: dict[str, list[int]] | None = None) -> Result:
    """The caller's repo. If unclaimed, samples of records to judge, and then their tallies."""
    vault = Vault(call)
    projects, samples = vault.projects, {}
    if projects.own.needs_claim and tallies is None:
        for name in projects.namesakes():
            where = Where(name, private=True, not_kinds=["task", "handoff"])
            samples[name] = list(map(_as_sample, vault.newest(where, MAX_SAMPLES)))
    elif projects.own.needs_claim and tallies is not None:
        judged = {
            name: claims.Tally(ours, foreign, is_alike=any(more[:1]))
            for name, (ours, foreign, *more) in tallies.items()
        }
        projects.own = projects.chosen(judged)
        # The agent's own calls may carry no fingerprints, so the name is reserved before any save.
        if not (call.caller.remote and call.caller.remote.read_only):
            with vault.backend.locked(reads=False):
                projects.claim(projects.own.namespace, judged)
    prefix, _, repo = vault.namespace().partition("/")
    data = {"repo": repo if prefix == "project" else "", "in_doubt": projects.own.in_doubt}
    return Result(vault.namespace(), data=data | {"samples": samples})


def takes_evidence(record: Record) -> bool:
    is_memory = record.type not in ("task", "snapshot", "handoff", "receipt", SESSION_TYPE)
    is_user_wide = record.namespace == USER_NAMESPACE or record.namespace.startswith(HOLDER_PREFIX)
    return is_memory and not is_user_wide


def _named(vault: Vault, keys: Sequence[str]) -> list[Record]:
    found = {}
    for key in dict.fromkeys(keys):
        # One damaged file must not cost the others their check.
        with suppress(ToolError):
            if record := vault.get(key):
                found[record.id] = record
    return list(found.values())


def _abridged(text: str) -> str:
    """The start of a memory, and what the rest says of code. The whole may not fit in a reply."""
    from crystal_records.staleness.gathering import Mentions

    if len(text) <= GATHERED_CHARS:
        return text
    found = Mentions.of(text)
    words = [*found.paths[:MAX_FILES], *found.values, *(f'"{quote}"' for quote in found.quotes)]
    words += [f"`{code}`" for code in found.names + found.snippets]
    return "\n".join([text[:GATHERED_CHARS], *words])


def _as_json(vault: Vault, record: Record) -> dict[str, Any]:
    names = (*_SENT_FIELDS, *_SENT_FIELDS_OF_CODE, "updated", "revision", "loaded_by")
    fields = {name: record.fields[name] for name in names if name in record.fields}
    # Only the server knows the names of the repository's forks, and of its namesakes.
    if "git_repo" in fields and vault.projects.fingerprints:
        fields["git_repo"] = vault.projects.name if vault.projects.is_about_us(record) else "?"
    return {"fields": fields, "path": record.path, "content": record.content}


def _as_sample(record: Record) -> dict[str, Any]:
    """Only what tells where a record was saved."""
    cited = [f"{item.path} | {item.digest}" for item in parse_all(record.items("evidence"))[:2]]
    fields = {name: record.text(name) for name in ("git_commit", "git_branch")}
    return {"fields": {**fields, "id": "", "evidence": cited}, "path": "", "content": ""}
