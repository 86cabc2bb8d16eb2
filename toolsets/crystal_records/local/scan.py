"""Finding the vault's files and making sense of each. Nothing here writes."""

import os
import stat
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from crystal_host import one_line
from crystal_records.markdown.document import MAX_BYTES, Document, decode
from crystal_records.markdown.links import link_targets
from crystal_records.markdown.times import parse_time
from crystal_records.markdown.yaml_text import Unusable
from crystal_records.model.record import Record, kind_of_folder, strings, tidy


@dataclass(frozen=True)
class VaultFile:
    """What the index keeps of one file: a record, a person's note or an attachment."""

    path: str
    record: Record | None = None
    issue: str | None = None
    links: Sequence[str] = ()
    aliases: Sequence[str] = ()


def stamp_of(status: os.stat_result) -> str:
    return f"{status.st_mtime_ns} {status.st_ctime_ns} {status.st_size}"


def is_visible(path: str) -> bool:
    """Dot-names are left alone, as are names that are not Unicode and so cannot be shown."""
    hidden = path.startswith(".") or "/." in path
    return not hidden and (path.isascii() or path == path.encode(errors="replace").decode())


def walk(root: Path, folder: str = "") -> Iterator[tuple[str, str]]:
    """Each file's path and stamp. A linked or unreadable folder is given as if it were a file."""
    pending = [folder]
    while pending:
        prefix = pending.pop()
        try:
            entries = list(os.scandir(root / prefix))
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError:
            if not prefix:
                raise
            yield prefix.rstrip("/"), "unreadable"
            continue
        for entry in entries:
            name = entry.name
            # This runs for every file at every start, so the usual case skips the full check.
            if (name[0] == "." or not name.isascii()) and not is_visible(name):
                continue
            if entry.is_dir(follow_symlinks=False):
                pending.append(f"{prefix}{name}/")
                continue
            try:
                yield prefix + name, stamp_of(entry.stat(follow_symlinks=False))
            except OSError:
                yield prefix + name, "unreadable"


def read_bytes(root: Path, path: str) -> tuple[bytes, os.stat_result]:
    """A regular file's bytes, up to just past the size limit."""
    name = os.path.join(root, path)
    status = os.lstat(name)
    if stat.S_ISLNK(status.st_mode):
        inside = Path(os.path.realpath(name)).is_relative_to(root)
        raise Unusable("is a symbolic link" if inside else "resolves outside the vault")
    if not stat.S_ISREG(status.st_mode):
        raise Unusable("unreadable: not a regular file")
    with open(name, "rb") as file:
        data = file.read(MAX_BYTES + 1) if status.st_size > MAX_BYTES else file.read()
        # Asked again, since an editor may have saved in between.
        return data, os.fstat(file.fileno())


def read_document(root: Path, path: str) -> Document | None:
    """A file's frontmatter and body, or None if it is missing or unusable."""
    with suppress(OSError, Unusable):
        return Document.parse(read_bytes(root, path)[0])
    return None


def is_index_note(path: str, data: bytes) -> bool:
    """Whether this is a generated index note. Its head decides, as it may pass the size limit."""
    folder = path.partition("/")[0]
    if path != f"{folder}/{folder}.md":
        return False
    head = data if len(data) <= MAX_BYTES else data[: data.rfind(b"\n", 0, 8192) + 1]
    try:
        return str(Document.parse(head).fields.get("generated")).lower() == "true"
    except Unusable:
        return False


def understand(path: str, data: bytes, modified_ns: int) -> VaultFile:
    """Read a Markdown file for its record, its problem and its links."""
    expected = kind_of_folder(path) is not None
    try:
        document = Document.parse(data)
    except Unusable as reason:
        links: list[str] = []
        with suppress(Unusable):
            links = link_targets(decode(data)[0])
        return VaultFile(path, issue=str(reason) if expected else None, links=links)
    if is_index_note(path, data):
        # An index note links to thousands of records and changes with each; see graph.py.
        return VaultFile(path)
    record, issue = None, None
    try:
        record = Record.of(path, document, modified_ns)
        fields = record.fields
    except Unusable as reason:
        fields = tidy(document.fields)
        if expected or {"id", "kind", "namespace"} <= fields.keys():
            issue = str(reason)
    if record and (created := record.text("created")) and not parse_time(created):
        issue = f"created is not a time: write {one_line(created, 40)} as YYYY-MM-DDTHH:MM:SSZ"
    texts = strings(document.fields) if "[[" in document.yaml else []
    in_fields = [target for text in texts if "[[" in text for target in link_targets(text)]
    aliases = strings(fields.get("aliases")) + strings(fields.get("alias"))
    links = list(dict.fromkeys(in_fields + link_targets(document.body)))
    return VaultFile(path, record, issue, links, aliases)
