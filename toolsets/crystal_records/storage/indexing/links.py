"""Resolving links as Obsidian does, and then by a record's title."""

import posixpath
from collections.abc import Iterable
from typing import NamedTuple

from crystal_records.model.names import link_key
from crystal_records.model.record import USER_NAMESPACE, Record
from crystal_records.model.where import marks


class Link(NamedTuple):
    target: str
    source: str
    """The path of the file in which it stands."""


def base_name(path: str) -> str:
    return link_key(path).rpartition("/")[2]


def by_name(link: Link, namesakes: Iterable[str]) -> str | None:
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


def by_alias(holders: Iterable[str]) -> str | None:
    """Of the files that have the target as an alias, the one meant. It counts after `by_name`."""
    return min(holders, key=_shortest, default=None)


def by_title(link: Link, records: Iterable[Record]) -> str | None:
    """Of the records with the target as their title, the newest of the repo's own that hold."""

    def precedence(record: Record) -> tuple[bool, bool, bool, int]:
        is_user_wide = record.namespace == USER_NAMESPACE
        return record.private, bool(marks(record)), is_user_wide, -record.order

    others = (record for record in records if record.path != link.source)
    titled = [record for record in others if link_key(record.title) == link_key(link.target)]
    return min(titled, key=precedence).path if titled else None


def _shortest(path: str) -> tuple[int, str]:
    return len(path), path
