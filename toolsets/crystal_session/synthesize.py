"""The `synthesize` tool: a model answers from the vault, and from nothing else."""

import re
from typing import Annotated

from pydantic import Field

from crystal_host import (
    Context,
    Result,
    ToolError,
    one_line,
    tool,
)
from crystal_records import ACTIVE, Record, render
from crystal_records.arguments import CLEAN, Text100, Text500
from crystal_records.model.record import SUMMARY_TYPE, TASK_ARCHIVE_TYPE
from crystal_session.searching import CurrentWork, rerank, search
from crystal_session.tool_parts import Repo, RepoView

MAX_SOURCES = 20

RECAP, RELEVANT, TASKS = 8, 5, 15


def _has_model(call: Context) -> bool:
    return call.can_sample or call.settings.synthesize is not None


@tool(available=_has_model)
def synthesize(
    call: Context,
    objective: Annotated[str, Field(min_length=5, max_length=2000), CLEAN],
    current_file_path: Text500 | None = None,
    include_summary: bool = True,
    include_tasks: bool = True,
    use_tools: bool = True,
    max_iterations: Annotated[int, Field(ge=1, le=5)] = 3,
    max_tokens: Annotated[int, Field(ge=128, le=4000)] = 1200,
    owner: Text100 | None = None,
    repo: Repo | None = None,
    json: bool = False,
) -> Result:
    """Have a model answer a question (English) from memory alone, citing record ids. Slower
    than recall."""

    # A session's start loads every tool, and should not pay for the sampling types.
    from crystal_session.consulting import consult, quoted

    view = RepoView(call, owner, repo)
    stored, shown = _grounding(view, objective, include_summary, include_tasks)
    parts = [f"Repository: {view.repo}"]
    parts += [f"Current file: {current_file_path}"] if current_file_path else []
    parts += [f"{name}:\n{quoted(*lines)}" for name, lines in stored.items() if lines]
    evidence = "\n\n".join(parts if shown else [*parts, "Nothing is stored here yet."])
    answer, rounds, tool_calls, read = consult(
        call,
        f"Objective: {objective}\n\nGrounding context:\n{evidence}",
        max_tokens,
        max_iterations,
        tool_arguments={"owner": owner, "repo": repo} if use_tools else None,
    )
    cut_short = answer.stop_reason in ("maxTokens", "length")
    if not (text := answer.text.strip()):
        bound = "max_tokens" if cut_short else "max_iterations"
        raise ToolError(f"Sampling did not return a final text answer. Try a higher {bound}.")
    label, sources = _sources(view, text, shown + read)
    data = {
        "repo": view.repo,
        "objective": objective,
        "answer": text,
        "stopReason": answer.stop_reason,
        "iterations": rounds,
        "toolCalls": tool_calls,
        label.lower(): [record.id for record in sources],
        **render.marks_by_id(sources),
    }
    head = (
        f'Synthesized answer for "{one_line(objective, 200)}" in "{view.repo}" '
        f"({rounds} iterations, {tool_calls} tool calls)."
    )
    listed = "".join(f"\n{render.as_source(record)}" for record in sources)
    ending = f"{label}:{listed}" if sources else "No stored record supports this answer."
    if cut_short:
        ending = f"The answer was cut short. Try a higher max_tokens.\n\n{ending}"
    # The data is always sent, as local-memory-mcp does. It holds the whole answer.
    return Result(f"{head}\n\n{text}\n\n{ending}", data=data)


def _sources(view: RepoView, answer: str, shown: list[Record]) -> tuple[str, list[Record]]:
    """The records that the answer cites, or failing that, those that the model was shown."""
    # A record that is asked for by id can be of any repo.
    own = {record.id: record for record in shown if view.vault.is_in(record, view.namespace)}
    cited = [
        record
        for record in own.values()
        if any(_names(answer, key) for key in (record.id, record.id[:8], record.code))
    ]
    return ("Sources", cited) if cited else ("Consulted", list(own.values())[:MAX_SOURCES])


def _names(answer: str, key: str) -> bool:
    return bool(key and re.search(rf"(?<![\w-]){re.escape(key)}(?![\w-])", answer))


def _grounding(
    view: RepoView, objective: str, summary: bool, tasks: bool
) -> tuple[dict[str, list[str]], list[Record]]:
    """The evidence that the model starts with, by heading, and the records in it."""
    vault = view.vault
    where = view.current(not_kinds=[] if tasks else ["task"], not_types=[SUMMARY_TYPE])
    standing = view.summary() if summary else None
    standing = standing and vault.checked([standing])[0]
    recent = vault.newest(where.but(not_types=[SUMMARY_TYPE, TASK_ARCHIVE_TYPE, "task"]), RECAP)
    recent = vault.checked(recent)
    hits = search(view, where, objective, RELEVANT)[0]
    relevant = rerank(view, hits, CurrentWork(), RELEVANT)[:RELEVANT]
    open_tasks = view.current(kinds=["task"], statuses=ACTIVE)
    active = vault.most_urgent(open_tasks, TASKS) if tasks else []
    stored = {
        "Summary": [f"{standing.content} (id: {standing.id}){render.marks(standing)}"]
        if standing
        else [],
        "Relevant records": [_excerpt(hit.record, hit.passage) for hit in relevant],
        "Recent context": [_excerpt(record, one_line(record.content, 300)) for record in recent],
        "Active tasks": [f"{render.task(task)} (id: {task.id})" for task in active],
    }
    shown = [*([standing] if standing else []), *(hit.record for hit in relevant), *recent, *active]
    return stored, shown


def _excerpt(record: Record, passage: str) -> str:
    return f"- {render.in_recall(record)}\n  {passage}"
