"""A three-way merge of our files, in memory. No text that either side added is dropped."""

from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from crystal_host import one_line
from crystal_records.markdown.yaml_text import Unusable
from crystal_records.sync.fields import merge_record
from crystal_records.sync.versions import Version

Files = Mapping[str, bytes]


@dataclass
class Merged:
    files: dict[str, bytes] = field(default_factory=dict)
    forgotten: set[str] = field(default_factory=set)
    """Paths here whose record the other side removed."""

    notices: list[str] = field(default_factory=list)

    def tell(self, notice: str) -> None:
        self.notices.append(one_line(notice))

    def place(self, version: Version) -> str:
        wanted = version.path
        while self.files.setdefault(version.path, version.data) != version.data:
            version = Version(version.spare_path, version.data)
        if version.path != wanted:
            self.tell(f"Two files were named {wanted}. One is now {version.path}.")
        return version.path


def merge_files(base: Files, here: Files, there: Files) -> Merged:
    merged, copies = Merged(), []
    sides = _by_identity(base, here, there)
    for key in sorted({key for side in sides for key in side}):
        was, one, two = (side.get(key) for side in sides)
        if one and two:
            kept, copy = _merge(was, one, two, merged)
            path = merged.place(kept)
            copies += [(path, copy)] if copy else []
        elif (only := one or two) and only != was:
            merged.place(only)
            if was:
                merged.tell(f"Kept {only.path}: one side forgot it, but the other edited it.")
        elif one:
            merged.forgotten.add(one.path)
    for path, copy in copies:
        merged.tell(f"Conflict: both sides changed {path}. The other is {merged.place(copy)}.")
    return merged


def _by_identity(*sides: Files) -> list[dict[str, Version]]:
    versions = [[Version(path, data) for path, data in side.items()] for side in sides]
    # A file that is broken on one side is still the record that it is on another.
    at_path = {v.path: v.identity for side in reversed(versions) for v in side if v.identity}
    named = [[(v.identity or at_path.get(v.path), v) for v in side] for side in versions]
    repeated = {key for side in named for key, n in Counter(k for k, _ in side).items() if n > 1}
    return [
        {key if key and key not in repeated else f"path {v.path}": v for key, v in side}
        for side in named
    ]


def _merge(
    was: Version | None, one: Version, two: Version, merged: Merged
) -> tuple[Version, Version | None]:
    """The version that stays, and a copy of the other if it holds anything more."""
    # Nothing in this order depends on which machine merges.
    earlier, later = sorted((one, two), key=lambda v: (bool(v.identity), v.updated, v.data, v.path))
    path = earlier.path if was and later.path == was.path else later.path
    if earlier.data in (later.data, was and was.data):
        return Version(path, later.data), None
    if was and later.data == was.data:
        return Version(path, earlier.data), None
    private = one.private or two.private
    if later.record and later.document and earlier.record and earlier.document:
        _tell_of_rivals(was, earlier, later, merged)
        with suppress(Unusable):
            base = was.document if was and was.record else None
            data, clash = merge_record(path, base, later.document, earlier.document)
            return Version(path, data), earlier.as_copy(path, private) if clash else None
    elif later.card_text is not None and later.card_text == earlier.card_text:
        return later, None
    if earlier.private and not later.private:
        earlier, later = later, earlier
    return later, earlier.as_copy(later.path, private)


def _tell_of_rivals(was: Version | None, one: Version, two: Version, merged: Merged) -> None:
    before = was.record.text("superseded_by") if was and was.record else ""
    successors = {v.record.text("superseded_by") for v in (one, two) if v.record}
    if len(successors - {before, ""}) > 1:
        merged.tell(f"Both sides superseded {two.path}. Both successors are current.")
