"""A conflicting copy from a sync is never more public or more current than its original."""

from crystal_records.markdown.links import link_targets
from crystal_records.markdown.yaml_text import Value
from crystal_records.model.record import Record
from crystal_records.model.visibility import ARCHIVED


def original_path(copy: Record) -> str | None:
    targets = link_targets(" ".join(copy.items("conflict_of")))
    return next((f"{target}.md" for target in targets), None)


def follow(copy: Record, original: Record, is_forgotten: bool = False) -> dict[str, Value]:
    """The fields that the copy still needs."""
    marks: dict[str, Value] = {}
    if original.private and not copy.private:
        marks["visibility"] = "private"
    if original.rejected and not copy.rejected:
        marks["validity"] = "rejected"
    if original.superseded and not copy.superseded:
        marks["superseded_by"] = original.text("superseded_by")
    if (is_forgotten or original.status == ARCHIVED) and copy.status != ARCHIVED:
        marks["status"] = ARCHIVED
    return marks
