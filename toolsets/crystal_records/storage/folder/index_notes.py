"""Files that we keep for people who browse the vault: index notes and the Bases dashboard."""

import os
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

from crystal_host import Deadline, one_line
from crystal_records.backend import Change
from crystal_records.markdown.document import render
from crystal_records.markdown.frontmatter import Unusable
from crystal_records.markdown.splices import wikilink
from crystal_records.model.files import is_index_note
from crystal_records.model.names import folder_of
from crystal_records.model.record import KINDS
from crystal_records.storage.folder.database import Database
from crystal_records.storage.folder.disk import Disk, read_bytes
from crystal_records.storage.folder.queries import SqliteIndex
from crystal_records.storage.indexing.queries import NEWEST

MAX_LINES_PER_KIND = 1000

DASHBOARD_PATH = "_dashboards/memory.base"
_DASHBOARD = b"""\
filters:
  and:
    - file.hasProperty("id")
    - file.hasProperty("kind")
    - file.hasProperty("namespace")
views:
  - type: table
    name: Pending handoffs
    filters:
      and:
        - kind == "handoff"
        - read != true
    order: [file.name, to, namespace, created]
  - type: table
    name: Decisions and risks
    filters:
      or:
        - kind == "decision"
        - kind == "risk"
    order: [file.name, title, kind, status, namespace, created]
  - type: table
    name: All records
    order: [file.name, title, kind, agent, namespace, created]
"""


def namespaces_by_folder(database: Database) -> dict[str, list[str]]:
    """Namespaces such as `a/b` and `a-b` share a folder, and so share its note."""
    folders: dict[str, list[str]] = {}
    for name in SqliteIndex(database).namespaces():
        folders.setdefault(folder_of(name), []).append(name)
    return folders


def write_generated(
    disk: Disk, database: Database, folder: str, names: list[str], deadline: Deadline
) -> None:
    """Bring one folder's index note up to date, and write the dashboard if it is missing."""
    path = f"{folder}/{folder}.md"
    with disk.lock(deadline):
        # Under the lock, or an older note could bring back a title that is now private.
        note = _index_note(database, names or [folder])
        file = disk.root / path
        if names and not os.path.lexists(file):
            disk.commit([Change(path, None, note)], Deadline())
        elif file.is_file() and not file.is_symlink():
            before = file.read_bytes()
            if before != note and is_index_note(path, before):
                disk.commit([Change(path, before, note)], Deadline())
        if not os.path.lexists(disk.root / DASHBOARD_PATH):
            disk.commit([Change(DASHBOARD_PATH, None, _DASHBOARD)], Deadline())


def lists_old_text(disk: Disk, database: Database, folder: str, names: list[str]) -> bool:
    """Whether a folder's index note has a title or a path that it should no longer have."""
    path = f"{folder}/{folder}.md"
    with suppress(OSError, Unusable):
        before = read_bytes(disk.root, path)[0]
        entries = {line for line in before.splitlines() if line.startswith(b"- [[")}
        old = entries.difference(_index_note(database, names or [folder]).splitlines())
        return bool(old) and is_index_note(path, before)
    return False


def note_listing(root: Path, namespace: str, path: str) -> str | None:
    """The path of this namespace's index note, if that has a link to the record at `path`."""
    note = "{0}/{0}.md".format(folder_of(namespace))
    with suppress(OSError, Unusable):
        data = read_bytes(root, note)[0]
        is_listed = any(f"\n- [[{path[:-3]}{end}".encode() in data for end in ("|", "]]"))
        if is_listed and is_index_note(note, data):
            return note
    return None


def _index_note(database: Database, names: list[str]) -> bytes:
    lines = ["> Generated from the records. Edits to this note are overwritten."]
    for name in names:
        lines += ["", f"# {one_line(name)}"]
        for kind in KINDS:
            rows = database.rows(
                "SELECT path, title, created FROM records JOIN files USING (n) "
                "JOIN texts USING (n) WHERE namespace = ? AND kind = ? "
                f"AND NOT (private OR duplicate) ORDER BY {NEWEST} LIMIT ?",
                [name, kind, MAX_LINES_PER_KIND + 1],
            )
            lines += ["", f"## {kind}"] if rows else []
            lines += [_line(*row) for row in rows[:MAX_LINES_PER_KIND]]
            if rows[MAX_LINES_PER_KIND:]:
                lines.append(f"- Older records are in [[{DASHBOARD_PATH}]].")
    fields = {"namespace": names[0], "title": f"Memory index: {names[0]}"}
    return render({**fields, "agent-written": True, "generated": True}, "\n".join(lines) + "\n")


def _line(path: str, title: str, created: int) -> str:
    day = (datetime.fromtimestamp(0, UTC) + timedelta(microseconds=created)).date()
    return f"- {wikilink(path, title[:200])} ({day})"
