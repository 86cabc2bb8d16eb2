"""The standing summary of a repo: one note for each owner."""

from dataclasses import replace
from typing import Annotated

from pydantic import Field

from crystal_host import Context, Result, one_line, tool
from crystal_records import Record, Value
from crystal_records.arguments import CLEAN, Text100
from crystal_session.scope import Repo, Scope, reply

TYPE = "repo_summary"

Signal = Annotated[str, Field(max_length=200)]
Signals = Annotated[list[Signal], Field(min_length=1, max_length=100), CLEAN]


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
    scope = Scope(call, owner, repo)
    # Joining a signal's lines can both hide a secret and make one.
    signals = [scope.vault.redact(one_line(scope.vault.redact(signal))) for signal in signals]
    summary = "\n- ".join(["Project summary:", *signals])
    with scope.vault.writing() as writer:
        own = [one for one in _summaries(scope, True) if one.text("owner") == (scope.owner or "")]
        if old := own and writer.load(own[0].id):
            writer.update(old, {}, summary)
        else:
            fields: dict[str, Value] = {
                "agent": call.client[:100],
                "title": f"Summary of {scope.repo}",
                "memory_type": TYPE,
                "owner": scope.owner,
            }
            writer.create(scope.namespace, "note", fields, summary)
    text = f'Updated summary for repo "{scope.repo}" with {len(signals)} signals:\n\n{summary}'
    data = {"repo": scope.repo, "signals": signals, "signalCount": len(signals)}
    return reply(scope.vault.saved(text), data | {"owner": scope.owner}, json)


def standing_summary(scope: Scope) -> Record | None:
    """The owner's own summary if there is one, else the latest that is in scope."""
    found = _summaries(scope, private=False)
    return min(found, key=lambda one: one.text("owner") != (scope.owner or ""), default=None)


def _summaries(scope: Scope, private: bool) -> list[Record]:
    where = replace(scope.where(types=[TYPE], not_statuses=["archived"]), private=private)
    return sorted(scope.vault.most_important(where, 100), key=lambda one: one.updated, reverse=True)
