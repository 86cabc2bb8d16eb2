"""One search over this repo, the user-wide memories and the memory notes."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from crystal_host import Context
from crystal_records import Hit, Record
from crystal_records.model.record import NOTE_TYPE, SESSION_TYPE, USER_NAMESPACE
from crystal_records.model.where import Where
from crystal_records.search.scoring import MAX_HITS, Hits
from crystal_session.tool_parts import RepoView

PASSAGE_CHARS = 500
CURRENT_WORK_BOOST, STALE_SHARE = 1.2, 0.6
# Always the same number, so that a page does not change with the limit that was asked for.
CHECKED_HITS = 12


class CurrentWork(NamedTuple):
    """What the agent says that it is working on."""

    tags: Sequence[str] = ()
    file: str | None = None

    def concerns(self, record: Record) -> bool:
        tags = {tag.lstrip("#") for tag in self.tags}
        return self.is_cited_by(record) or any(tag.lstrip("#") in tags for tag in record.tags)

    def is_cited_by(self, record: Record) -> bool:
        cited = (*record.files, *record.references)
        return self.file is not None and (self.file in cited or self.file in record.content)


def widened(view: RepoView, where: Where, all_repos: bool) -> Where:
    if not all_repos:
        return where.but(also_in=[USER_NAMESPACE])
    not_types = [*where.not_types, SESSION_TYPE]
    return where.but(also_in=view.vault.namespaces(), not_types=not_types)


def notes(view: RepoView) -> list[Record]:
    """What other sets keep in files of their own, as records that are in no vault."""
    found = []
    for note in view.vault.context.searchable():
        fields = {**note.fields, "id": note.name, "code": note.name, "title": note.title}
        fields |= {"kind": "note", "namespace": view.namespace, "memory_type": NOTE_TYPE}
        found.append(Record(f"{note.name}.md", fields, note.text, int(note.modified * 10**9)))
    return found


def search(
    view: RepoView, where: Where, query: str, depth: int, extra: Sequence[Record] = ()
) -> tuple[Hits, str | None]:
    """Ranked hits, and a caveat if search by meaning was not fully available."""
    named = (view.with_code(query) or view.vault.get(query)) if " " not in query else None
    if named and view.vault.count(where.but(id=named.id)):
        return Hits([Hit(named, named.content[:PASSAGE_CHARS], 1, 1, 1)]), None
    return view.vault.recall(where, query, min(depth, MAX_HITS), extra)


def rerank(view: RepoView, hits: list[Hit], current_work: CurrentWork, needed: int) -> list[Hit]:
    """Move up what concerns the work at hand, and move down what the code no longer bears out.

    Only the first `needed` are sure to be in their final order.
    """
    if current_work.tags or current_work.file:
        boosted = [
            _scaled(hit, CURRENT_WORK_BOOST) if current_work.concerns(hit.record) else hit
            for hit in hits
        ]
        hits = _best_first(boosted)
    best, sound = hits[:CHECKED_HITS], 0
    for position, hit in enumerate(best):
        # Checking only moves a hit down, so no later hit can overtake a sound one.
        if sound == needed:
            break
        [best[position]] = _checked(view, [hit])
        if not best[position].record.stale:
            sound += 1
    if any(hit.record.stale for hit in best):
        best = _best_first([_scaled(hit, STALE_SHARE) if hit.record.stale else hit for hit in best])
    return best + hits[CHECKED_HITS:]


def page(view: RepoView, hits: list[Hit], offset: int, limit: int) -> list[Hit]:
    """Some of the hits that `rerank` gave, with those checked that it did not check."""
    shown, already = hits[offset : offset + limit], max(CHECKED_HITS - offset, 0)
    return shown[:already] + _checked(view, shown[already:])


def _checked(view: RepoView, hits: Sequence[Hit]) -> list[Hit]:
    records = view.vault.checked(hit.record for hit in hits)
    return [hit.but(record=record) for hit, record in zip(hits, records, strict=True)]


def in_workspace(call: Context, file: str | None) -> str | None:
    """A path as records cite it: from the top of the workspace, with forward slashes."""
    if not file:
        return None
    if not call.caller.remote and Path(file).is_relative_to(call.workspace):
        return Path(file).relative_to(call.workspace).as_posix()
    return file.replace("\\", "/").removeprefix("./")


def _scaled(hit: Hit, factor: float) -> Hit:
    return hit.but(score=hit.score * factor)


def _best_first(hits: list[Hit]) -> list[Hit]:
    return sorted(hits, key=lambda hit: (hit.exact, hit.score), reverse=True)
