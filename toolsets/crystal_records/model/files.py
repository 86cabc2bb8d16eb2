"""Making sense of one of the vault's files, and of several that claim one id.

That happens when a cloud drive leaves a conflicted copy. The newest revision is then the record,
and if any of the files is private or read, so is the record.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from crystal_host.util.text import one_line
from crystal_records.light import lazy_pattern
from crystal_records.markdown.document import MAX_BYTES, Document, decode
from crystal_records.markdown.frontmatter import Unusable, parse_time
from crystal_records.markdown.links import link_targets
from crystal_records.model.record import Record, kind_of_folder, strings, tidy

_LARGEST = 10**15
# Our file names end with the start of the id, and a cloud drive names a copy by adding to that.
_COPY_NAME = lazy_pattern(r"(.*-[0-9a-f]{8})[^/]+\.md")


class VaultFile(NamedTuple):
    """What the index keeps of one file: a record, a person's note or an attachment."""

    path: str
    record: Record | None = None
    issue: str | None = None
    links: Sequence[str] = ()
    aliases: Sequence[str] = ()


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
        # Its links are left out: it has thousands, and they change with every record.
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


def precedence(record: Record) -> str:
    """Sorts first for the file that is the record. In a tie, a copy has the longer name."""
    age = _LARGEST - int(record.updated.timestamp()) if record.revision > 1 else 0
    return f"{_LARGEST - record.revision:016} {age:016} {len(record.path):04} {record.path}"


def original_of(record: Record) -> str | None:
    """The path of the file that this one is a copy of, if its name says so."""
    named = _COPY_NAME.fullmatch(record.path)
    return f"{named[1]}.md" if named and named[1].endswith(record.id[:8]) else None
