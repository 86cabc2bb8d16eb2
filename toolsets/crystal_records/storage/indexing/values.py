"""The values that an index derives from a record.

A change here needs a new `folder.queries.VERSION` and a rebuild of PostgreSQL's.
"""

from collections import Counter
from typing import Any, NamedTuple, Self

from crystal_records.model.files import precedence
from crystal_records.model.record import Record
from crystal_records.search.reading import own_properties
from crystal_records.search.terms import camel_parts, terms

TITLE_WEIGHT = 3


class RecordTerms(NamedTuple):
    """A record's terms, in order. A phrase never runs from one of these lists into the next."""

    title: list[str]
    content: list[str]
    tags: list[str]
    references: list[str]
    more: list[str]
    """Its own properties, and the parts of camelCase words: apart, so they break up no phrase."""

    @classmethod
    def of(cls, record: Record) -> Self:
        title, tags = record.title, " ".join(record.tags)
        references, properties = " ".join(record.references), own_properties(record)
        return cls(
            terms(title),
            terms(record.content),
            terms(tags),
            terms(references) + camel_parts(references),
            terms(properties) + camel_parts(" ".join([title, record.content, tags, properties])),
        )

    def weights(self) -> dict[str, int]:
        """What each term counts in `Index.matching`. Most count 1, and are left out."""
        weights = Counter(self.content + self.title * TITLE_WEIGHT)
        weights.update(dict.fromkeys(self.tags, 0))
        return {term: weight for term, weight in weights.items() if weight != 1}


def columns_of(record: Record) -> dict[str, Any]:
    """What queries filter and sort by."""
    return {
        "namespace": record.namespace,
        "kind": record.kind,
        "private": record.private,
        "current": not (record.superseded or record.rejected),
        "created": record.order,
        "modified": record.modified_ns // 1000,
        "id": record.id,
        "code": record.code.upper(),
        "agent": record.agent,
        "tags": [tag.lstrip("#") for tag in record.tags],
        "recipient": record.text("to").casefold(),
        "pending": record.pending,
        "owner": record.text("owner"),
        "importance": record.importance,
        "priority": record.priority,
        "type": record.type,
        "status": record.status,
        "digest": record.digest,
        "precedence": precedence(record),
        "marked_private": record.private,
        "marked_pending": record.pending,
        "pinned": record.pinned,
        "branch": record.text("branch") or record.text("git_branch") or None,
    }
