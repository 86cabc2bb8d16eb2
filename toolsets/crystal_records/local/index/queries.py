"""Questions put to the index."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, get_args

from crystal_records.local.index.database import Database
from crystal_records.local.index.tables import scoped
from crystal_records.model.record import Record, kind_of_folder
from crystal_records.model.tasks import Status
from crystal_records.search.terms import query_terms

MAX_QUERY_TERMS = 64
MIN_PREFIX = 3

NEWEST = "created DESC, modified DESC"
IMPORTANT = f"importance DESC, {NEWEST}"
URGENT = f"instr('{' '.join(get_args(Status))}', status), priority DESC, created"

# A completed task's archive is a copy of the task, and opens with a link to it.
_ARCHIVED_TASK = """
    SELECT task.n FROM links AS link JOIN texts AS copy ON copy.n = link.n
    JOIN files AS file ON file.name = link.name JOIN records AS task ON task.n = file.n
    WHERE link.n = records.n AND task.kind = 'task' AND instr(copy.content, 'Task [[') = 1
"""
COPIES_PRIVATE = f"(records.type IS 'task_archive' AND EXISTS ({_ARCHIVED_TASK} AND task.private))"


@dataclass(frozen=True)
class Where:
    """Which records count. Every condition that is given must hold."""

    namespace: str
    kinds: Sequence[str] | None = None
    not_kinds: Sequence[str] = ()
    agent: str | None = None
    tags: Sequence[str] = ()
    recipient: str | None = None
    pending: bool | None = None
    """Applies to handoffs; other kinds pass."""

    private: bool = False
    """Include private records."""

    copies_of_private: bool = True
    """Include the archives of private tasks, where they are not private themselves."""

    current: bool = False
    """Leave out superseded and rejected records."""

    owner: str | None = None
    """Leave out records of another owner. Those with none stay in."""

    id: str | None = None
    code: str | None = None
    priority: int | None = None
    types: Sequence[str] | None = None
    not_types: Sequence[str] = ()
    statuses: Sequence[str] | None = None
    not_statuses: Sequence[str] = ()
    fields: Mapping[str, str] = field(default_factory=dict)
    """Frontmatter values that must be equal. They are not indexed, so narrow by kind too."""

    def sql(self) -> tuple[str, list[Any]]:
        conditions: list[tuple[str, Sequence[Any]]] = [
            ("namespace = ? AND NOT duplicate", [self.namespace]),
            *(("? IN (SELECT value FROM json_each(records.tags))", [tag]) for tag in self.tags),
        ]
        for column, wanted, unwanted in (
            ("kind", self.kinds, self.not_kinds),
            ("records.type", self.types, self.not_types),
            ("status", self.statuses, self.not_statuses),
        ):
            if wanted is not None:
                conditions.append((f"{column} IN ({marks(wanted)})", wanted))
            if unwanted:
                conditions.append((f"{column} NOT IN ({marks(unwanted)})", unwanted))
        for key, value in self.fields.items():
            stored = "SELECT json_extract(fields, ?) FROM texts WHERE texts.n = records.n"
            conditions.append((f"({stored}) = ?", [f"$.{key}", value]))
        if self.owner:
            conditions.append(("owner IN ('', ?)", [self.owner]))
        equal = {
            "records.id": self.id,
            "code": self.code and self.code.upper(),
            "agent": self.agent,
            "recipient": self.recipient and self.recipient.casefold(),
            "priority": self.priority,
        }
        conditions += [(f"{column} = ?", [value]) for column, value in equal.items() if value]
        if self.pending is not None:
            conditions.append(("(kind != 'handoff' OR pending = ?)", [self.pending]))
        if not self.private:
            conditions.append(("NOT private", []))
        if not self.copies_of_private:
            conditions.append((f"NOT {COPIES_PRIVATE}", []))
        if self.current:
            conditions.append(("current", []))
        values = [value for _, given in conditions for value in given]
        return " AND ".join(condition for condition, _ in conditions), values


def marks(values: Sequence[Any]) -> str:
    return ", ".join("?" * len(values))


def phrase(namespace: str, words: Sequence[str]) -> str:
    """An FTS5 phrase. Terms hold no quotation marks, so no query is ever read as syntax."""
    return f'"{scoped(namespace, words)}"'


def compounds(query: str) -> list[list[str]]:
    """The terms of each word that has several, such as `src/app.py` or `pre-push`."""
    words = query.split()[:MAX_QUERY_TERMS]
    return [parts[:MAX_QUERY_TERMS] for word in words if len(parts := query_terms(word)) > 1]


def load(database: Database, numbers: Sequence[int]) -> dict[int, Record]:
    """Records by row number, in the order given."""
    rows = database.rows(
        "SELECT n, path, fields, content, modified FROM records JOIN files USING (n) "
        "JOIN texts USING (n) WHERE n IN (SELECT value FROM json_each(?))",
        [json.dumps(numbers)],
    )
    found = {
        n: Record(path, json.loads(fields), content, modified * 1000)
        for n, path, fields, content, modified in rows
    }
    return {n: found[n] for n in numbers if n in found}


def listed(database: Database, where: Where, order: str, limit: int, offset: int) -> list[Record]:
    condition, values = where.sql()
    rows = database.rows(
        f"SELECT n FROM records WHERE {condition} ORDER BY {order} LIMIT ? OFFSET ?",
        [*values, limit, offset],
    )
    return list(load(database, [n for (n,) in rows]).values())


def count(database: Database, where: Where) -> int:
    return sum(count_by_type(database, where).values())


def count_by_type(database: Database, where: Where) -> dict[str, int]:
    condition, values = where.sql()
    untallied = (where.id, where.code, where.agent, where.recipient, where.priority)
    in_tallies = where.copies_of_private and not (any(untallied) or where.tags or where.fields)
    counted = "sum(amount) FROM tallies AS records" if in_tallies else "count(*) FROM records"
    sql = f"SELECT type, {counted} WHERE {condition} GROUP BY 1 ORDER BY 2 DESC"
    return {name: amount for name, amount in database.rows(sql, values) if amount}


def namespaces(database: Database) -> list[str]:
    rows = database.rows("SELECT DISTINCT namespace FROM tallies WHERE amount ORDER BY 1")
    return [name for (name,) in rows]


def matching(
    database: Database, where: Where, query: str, limit: int, offset: int, still_typing: bool
) -> list[Record]:
    """Records that hold every term. A title hit counts 3 and a content hit 1; then the newest."""
    words = list(dict.fromkeys(query_terms(query)))
    if not words:
        return []
    condition, values = where.sql()
    scored = [f" {word}:" for word in words[:MAX_QUERY_TERMS]]
    weight = "coalesce(CAST(substr(weights, nullif(instr(weights, ?), 0) + ?, 9) AS INTEGER), 1)"
    order = " + ".join([weight] * len(scored)) + f" DESC, {NEWEST}"
    order_values: list[Any] = [value for key in scored for value in (key, len(key))]
    if whole := " ".join(phrase(where.namespace, parts) for parts in compounds(query)):
        # A record with the path itself comes before one that only has its parts.
        order = f"n IN (SELECT rowid FROM search WHERE search MATCH ?) DESC, {order}"
        order_values.insert(0, whole)
    wanted = [phrase(where.namespace, [word]) for word in words]
    if still_typing and len(last := words[-1]) >= MIN_PREFIX:
        # Half a word may be shorter than its stem ("cac") or longer ("cachin").
        stems = [
            phrase(where.namespace, [last[:-cut]]) for cut in (1, 2, 3) if last[MIN_PREFIX:-cut]
        ]
        wanted[-1] = f"({' OR '.join([f'{wanted[-1]} *', *stems])})"
    every = " AND ".join(wanted)
    rows = database.rows(
        "SELECT n FROM search CROSS JOIN records ON n = search.rowid "
        f"WHERE search MATCH ? AND {condition} ORDER BY {order} LIMIT ? OFFSET ?",
        [f"- refs : ({every})", *values, *order_values, limit, offset],
    )
    return list(load(database, [n for (n,) in rows]).values())


def at(database: Database, path: str) -> Record | None:
    rows = database.rows("SELECT n FROM files WHERE path = ?", [path])
    return next(iter(load(database, [n for (n,) in rows]).values()), None)


def locate(database: Database, key: str) -> list[str]:
    """The paths of the records with this id, or else with this short code."""
    rows = database.rows(
        "SELECT path FROM records JOIN files USING (n) "
        "WHERE (id IN (:id, lower(:id)) OR code = :code) AND NOT duplicate "
        "ORDER BY id != :id, created",
        {"id": key, "code": key.upper()},
    )
    return [path for (path,) in rows]


def copies_private(database: Database, path: str) -> bool:
    sql = f"SELECT 1 FROM files JOIN records USING (n) WHERE path = ? AND {COPIES_PRIVATE}"
    return bool(database.rows(sql, [path]))


def archives(database: Database, task: Record) -> list[str]:
    """The ids of a task's archives."""
    rows = database.rows(
        "SELECT id FROM records WHERE namespace = ? AND records.type = 'task_archive' "
        f"AND NOT duplicate AND EXISTS ({_ARCHIVED_TASK} AND file.path = ?)",
        [task.namespace, task.path],
    )
    return [key for (key,) in rows]


def issues(database: Database, not_kinds: Sequence[str]) -> list[tuple[str, str]]:
    """Each unusable file with the reason."""
    rows = database.rows(
        """
        SELECT path, issue FROM files WHERE issue IS NOT NULL
        UNION ALL
        SELECT path, 'duplicate id (also at ' || (
            SELECT path FROM records AS first JOIN files USING (n)
            WHERE first.id = copy.id AND NOT first.duplicate
        ) || ')' FROM records AS copy JOIN files USING (n) WHERE duplicate
        ORDER BY 1
        """
    )
    return [(path, reason) for path, reason in rows if kind_of_folder(path) not in not_kinds]
