"""The questions that both backends answer with the same SQL. `backend.Index` says what each means.

`$` before a table's name stands for the backend's prefix.
The quick hook loads this, so it is light.
"""

import json
import posixpath
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, get_args

from crystal_records.backend import Issue, Links, Order, Phrase, Row
from crystal_records.model.names import base_name, folder_of, link_key
from crystal_records.model.record import USER_NAMESPACE, Record, Status, kind_of_folder, with_marks
from crystal_records.model.where import Where, marks
from crystal_records.search.terms import MAX_QUERY_TERMS, compounds, query_terms
from crystal_records.storage.indexing.conditions import Statement, tallies_suffice

MIN_PREFIX = 3
"""The letters that a half-typed word needs."""

MAX_BIGINT = 2**63 - 1
# SQLite joins at most 500 queries with UNION.
MAX_UNION = 100
MAX_NAMESAKES = 30

# Every order ends in the id, never in the row's number, which depends on the order of indexing.
NEWEST = "created DESC, modified DESC, id"
# Any other status comes first.
_STATUS_RANKS = " ".join(f"WHEN '{name}' THEN {at}" for at, name in enumerate(get_args(Status)))
_ORDERS: dict[Order, str] = {
    "newest": NEWEST,
    "important": f"importance DESC, {NEWEST}",
    "changed": "modified DESC, created DESC, id",
    "urgent": f"CASE status {_STATUS_RANKS} ELSE -1 END, priority DESC, created, modified, id",
}

RECORD_COLUMNS = (
    "n, path, fields, content, modified, private > marked_private, pending < marked_pending"
)
_ISSUES = """
SELECT path, issue, NULL FROM $files WHERE issue IS NOT NULL
UNION ALL
SELECT path, 'duplicate id', (
    SELECT path FROM $records AS first JOIN $files USING (n)
    WHERE first.id = copy.id AND first.duplicate = false
) FROM $records AS copy JOIN $files USING (n) WHERE duplicate
"""


class Link(NamedTuple):
    target: str
    source: str
    """The path of the file in which it stands."""


class SqlIndex(ABC):
    """A subclass adds its connection, its dialect and its text search."""

    def locate(self, key: str) -> list[str]:
        sql = self._statement()
        in_lower_case = key.encode(errors="replace").lower().decode()
        has_id, has_code = sql.one_of("id", [key, in_lower_case]), sql.one_of("code", [key.upper()])
        return self._column(
            f"SELECT path FROM $records JOIN $files USING (n) WHERE ({has_id} OR {has_code}) "
            f"AND NOT duplicate ORDER BY NOT {sql.one_of('id', [key])}, created, id",
            sql,
        )

    def copies(self, path: str) -> list[Record]:
        sql = self._statement()
        found = self._records(
            "SELECT copy.n FROM $files JOIN $records AS first USING (n) JOIN $records AS copy "
            f"ON copy.id = first.id AND copy.duplicate = true WHERE {self._is_at(path, sql)}",
            sql,
        )
        return sorted(found, key=lambda record: record.path)

    def at(self, path: str) -> Record | None:
        sql = self._statement()
        found = self._records(f"SELECT n FROM $files WHERE {self._is_at(path, sql)}", sql)
        return found[0] if found else None

    def listed(self, where: Where, order: Order, limit: int, offset: int) -> list[Record]:
        return self._records(*self._listing(where, order, limit, offset))

    def count_by_type(self, where: Where) -> dict[str, int]:
        sql, in_tallies = self._statement(), tallies_suffice(where)
        counted = "sum(amount) FROM $tallies" if in_tallies else "count(*) FROM $records"
        counts = self._rows(
            f"SELECT type, {counted} AS records WHERE {sql.passes(where, in_tallies=in_tallies)} "
            "GROUP BY 1 ORDER BY 2 DESC, 1 DESC",
            sql,
        )
        return {self._unescaped(name): int(amount) for name, amount in counts if amount}

    def max_excluded(self, where: Where) -> int:
        sql = self._statement()
        in_namespaces = sql.one_of("namespace", where.namespaces)
        total = sum(self._column(f"SELECT amount FROM $tallies WHERE {in_namespaces}", sql))
        passing = self.count_by_type(where) if tallies_suffice(where) else {}
        # The tallies cannot tell whether an archive copies a private task, so none surely passes.
        passing.pop("task_archive", None)
        return int(total) - sum(passing.values())

    def namespaces(self) -> list[str]:
        query = "SELECT namespace FROM $tallies GROUP BY 1 HAVING sum(amount) > 0 ORDER BY 1"
        return list(map(self._unescaped, self._column(query)))

    def issues(self) -> list[Issue]:
        found = [Issue(path, self._unescaped(why), same) for path, why, same in self._rows(_ISSUES)]
        return sorted(found, key=lambda issue: (issue.path, issue.same_id_as or ""))

    def matching(
        self, where: Where, query: str, limit: int, offset: int, still_typing: bool
    ) -> list[Record]:
        words, sql = list(dict.fromkeys(query_terms(query))), self._statement()
        if not words:
            return []
        last_is_begun = still_typing and len(words[-1]) >= MIN_PREFIX
        order = f"{self._weight(words[:MAX_QUERY_TERMS], sql)} DESC, {NEWEST}"
        if whole := list(map(Phrase, compounds(query))):
            # A record with the path itself comes before one that only has its parts.
            order = f"{self._holds_all(where.namespaces, whole, sql)} DESC, {order}"
        found = self._with_words(where.namespaces, words, last_is_begun, sql)
        return self._records(
            f"{found} AND {sql.passes(where)} ORDER BY {order} {page(limit, offset)}", sql
        )

    def among(self, where: Where, rows: Sequence[Row]) -> list[Row]:
        sql = self._statement()
        query = f"SELECT n FROM {sql.records_in(rows)} WHERE {sql.passes(where)}"
        passing = set(self._column(query, sql))
        return [row for row in rows if row in passing]

    def load(self, rows: Sequence[Row]) -> dict[Row, Record]:
        if not rows:
            return {}
        sql = self._statement()
        source = f"{sql.records_in(rows)} JOIN $files USING (n) JOIN $texts USING (n)"
        found = self._as_records(self._rows(f"SELECT {RECORD_COLUMNS} FROM {source}", sql))
        return {row: found[row] for row in rows if row in found}

    def resolve(self, target: str, source: str) -> str | None:
        link = Link(target, source)
        return self._resolve_all([link])[link]

    def links(self, path: str) -> Links:
        sql = self._statement()
        targets = self._column(
            f"SELECT target FROM $links JOIN $files USING (n) WHERE {self._is_at(path, sql)} "
            "ORDER BY position",
            sql,
        )
        outward = [Link(self._unescaped(target), path) for target in targets]
        record = self.at(path)
        names = [path, record.title, record.code, record.id] if record else [path]
        inward = self._links_naming(path, list(map(base_name, names)))
        leads_to = self._resolve_all(outward + inward)
        outgoing, unresolved = [], []
        for link in outward:
            found = leads_to[link]
            if found is None or not self._can_follow(found):
                unresolved.append(link.target)
            elif found != path:
                outgoing.append(found)
        sources = {
            link.source for link in inward if (leads_to[link] or f"{link.target}.md") == path
        }
        return Links(list(dict.fromkeys(outgoing)), unresolved, sorted(sources - {path}))

    def may_be_private(self, path: str) -> bool:
        sql = self._statement()
        found = self._column(
            f"SELECT private OR duplicate OR {sql.COPIES_PRIVATE} "
            f"FROM $files JOIN $records AS records USING (n) WHERE {self._is_at(path, sql)}",
            sql,
        )
        # A record's path holds its title, and one that is trashed or damaged may have been private.
        return bool(found[0] if found else kind_of_folder(path))

    def _listing(
        self, where: Where, order: Order, limit: int, offset: int
    ) -> tuple[str, Statement]:
        sql, names, ordered = self._statement(), where.namespaces, f"ORDER BY {_ORDERS[order]}"
        # An index has each namespace's records in order, but not those of several together.
        groups = [[name] for name in names] if len(names) <= MAX_UNION else [names]
        needed = page(limit if limit < 0 else limit + max(offset, 0))
        parts = " UNION ALL ".join(
            "SELECT * FROM (SELECT n, id, created, modified, importance, priority, status "
            f"FROM $records AS records WHERE {sql.passes(where, group)} {ordered} {needed}) AS part"
            for group in groups
        )
        return f"SELECT n FROM ({parts}) AS records {ordered} {page(limit, offset)}", sql

    def _resolve_all(self, links: list[Link]) -> dict[Link, str | None]:
        """The file that each link leads to: by path, name, alias, code or id, and then title."""
        if not links:
            return {}
        sql = self._statement()
        names = {link.target: base_name(link.target) for link in links}
        aliases = {link.target: link_key(link.target) for link in links}
        paths: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
        for sort, key, path in self._rows(
            f"SELECT 'name', name, path FROM $files WHERE {sql.one_of('name', [*names.values()])} "
            "UNION ALL SELECT 'alias', alias, path FROM $aliases JOIN $files USING (n) "
            f"WHERE {sql.one_of('alias', [*aliases.values()])}",
            sql,
        ):
            paths[sort, key].append(path)
        return {
            link: _by_name(link, paths["name", sql.label(names[link.target])])
            or min(paths["alias", sql.label(aliases[link.target])], key=_shortest, default=None)
            or self._by_code_or_title(link)
            for link in links
        }

    def _by_code_or_title(self, link: Link) -> str | None:
        """A title, or a code that a caller chose, counts only near the link, or user-wide."""
        target = link.target
        if not target or kind_of_folder(f"{target}.md"):
            return None
        source, folder = self.at(link.source), link.source.partition("/")[0]
        every = [source.namespace] if source else self.namespaces()
        near = [name for name in every if folder_of(name) == folder] or every
        where = Where(USER_NAMESPACE, also_in=near, private=True)
        for record in filter(None, map(self.at, self.locate(target))):
            is_chosen = record.text("code") and record.id.lower() != target.lower()
            if record.namespace in where.namespaces or not is_chosen:
                return record.path
        # No index holds titles, so their words narrow the search.
        exact = where.but(fields={"title": target})
        if query_terms(target):
            found = self.matching(exact, target, MAX_NAMESAKES, 0, False)
            found += self.matching(where, target, MAX_NAMESAKES, 0, False)
        else:
            found = self.listed(exact, "newest", MAX_NAMESAKES, 0)
        return _by_title(link, found)

    def _as_records(self, stored: Iterable[Any]) -> dict[Row, Record]:
        """From rows of `RECORD_COLUMNS`."""
        found = {}
        for row, path, fields, content, modified, *from_copies in stored:
            record = Record(path, json.loads(fields), self._unescaped(content), modified * 1000)
            found[row] = with_marks(record, *from_copies) if any(from_copies) else record
        return found

    def _column(self, query: str, sql: Statement | None = None) -> list[Any]:
        return [value for (value,) in self._rows(query, sql)]

    # What a backend may do differently

    def _records(self, choice: str, sql: Statement) -> list[Record]:
        """The records whose rows the query `choice` gives, in its order."""
        return list(self.load(self._column(choice, sql)).values())

    def _is_at(self, path: str, sql: Statement) -> str:
        return f"path = {sql.add(path)}"

    def _unescaped(self, stored: str) -> str:
        return stored

    def _can_follow(self, path: str) -> bool:
        return True

    # What a backend must add

    @abstractmethod
    def _statement(self) -> Statement: ...

    @abstractmethod
    def _rows(self, query: str, sql: Statement | None = None) -> list[Any]: ...

    @abstractmethod
    def _links_naming(self, path: str, names: list[str]) -> list[Link]:
        """The links whose base name is one of these, or that of one of this file's aliases."""

    @abstractmethod
    def _with_words(
        self, namespaces: Sequence[str], words: list[str], last_is_begun: bool, sql: Statement
    ) -> str:
        """A query for the rows with all of these words, outside references. `AND` may follow."""

    @abstractmethod
    def _weight(self, words: list[str], sql: Statement) -> str:
        """The sum of a record's `RecordTerms.weights` for these words."""

    @abstractmethod
    def _holds_all(self, namespaces: Sequence[str], phrases: list[Phrase], sql: Statement) -> str:
        """The condition that a record has each of these phrases."""


def page(limit: int, offset: int = 0) -> str:
    """A negative limit means none."""
    most = MAX_BIGINT if limit < 0 else min(limit, MAX_BIGINT)
    return f"LIMIT {most} OFFSET {min(max(offset, 0), MAX_BIGINT)}"


def beginnings(half_typed: str) -> list[str]:
    """A record has the word if its terms, with spaces around each, contain one of these texts.

    Half a word may be shorter than its stem ("cac") or longer ("cachin").
    """
    stems = (half_typed[:-cut] for cut in (1, 2, 3))
    return [f" {half_typed}", *(f" {stem} " for stem in stems if len(stem) > MIN_PREFIX)]


# Resolving links as Obsidian does, and then by a record's title


def _by_name(link: Link, namesakes: Iterable[str]) -> str | None:
    """Of the files with the target's base name, the one that the link leads to."""
    target, source = link
    named = sorted(namesakes, key=_shortest)
    beside = posixpath.normpath(posixpath.join(posixpath.dirname(source), target))
    from_root = target.lstrip("/")
    exact = [beside] if target.startswith(("./", "../")) else [from_root, beside]
    for wanted in exact:
        for path in (f"{wanted}.md", wanted):
            if path in named:
                return path
    for path in named:
        if link_key(path) == link_key(beside) or link_key(f"/{path}").endswith(
            link_key(f"/{from_root}")
        ):
            return path
    return None


def _by_title(link: Link, records: Iterable[Record]) -> str | None:
    """Of the records with the target as their title, the newest of the repo's own that hold."""

    def precedence(record: Record) -> tuple[bool, bool, bool, int]:
        is_user_wide = record.namespace == USER_NAMESPACE
        return record.private, bool(marks(record)), is_user_wide, -record.order

    others = (record for record in records if record.path != link.source)
    titled = [record for record in others if link_key(record.title) == link_key(link.target)]
    return min(titled, key=precedence).path if titled else None


def _shortest(path: str) -> tuple[int, str]:
    return len(path), path
