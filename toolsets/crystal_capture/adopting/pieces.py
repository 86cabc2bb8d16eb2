"""Reading the sources as pieces of text, each of which will be one record.

An instruction file is cut at its headings, so that a search finds the section and not the file.
"""

import json
import os
import re
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import cached_property
from itertools import pairwise
from pathlib import Path

from crystal_agents.cleaning import without_private
from crystal_agents.instructions import FOLLOW_IMPORTS, IMPORT
from crystal_capture.adopting.sources import MAX_FILES, Search, Source, is_text, real
from crystal_host import decode_text, one_line, redact
from crystal_host.util import git
from crystal_records import Unusable, Value, markdown_parser
from crystal_records.importing.items import (
    READ_ERRORS,
    Item,
    SourceContents,
    clean,
    digest_of,
    note_item,
    read_file,
    why_unreadable,
)
from crystal_records.importing.personal_files import personal_files
from crystal_records.model.adopted import has_personal_name

MAX_FILE_BYTES = 256 * 1024
MAX_PARTS = 200
DEEPEST_CUT = 3

# A line that only points at another file: an import, or an entry in the index of a memory.
_IMPORT_LINE = re.compile(r"^[-* \t]*+@\S++[ \t]*+$", re.MULTILINE)
_INDEX_LINE = re.compile(r"^[-*] ++\[[^\]\n]*+\]\([^):\n]+\.md\).*\n?", re.MULTILINE)
# Cursor's rules have frontmatter that is not YAML, such as `globs: *.ts`.
_UNQUOTED = re.compile(r"^(globs|description): *+([^\s\"'\[|>].*)$", re.MULTILINE)

_MARKER = re.compile(r"<!--(?P<comment>[^<>]*)-->|<(?P<tag>/?[\w:-]+)(?: [^<>]*)?>")
_EDGE_WORDS = {"begin", "start", "end", "stop"}
_LOG_NAME = re.compile(
    r"\b(recent (activity|context|sessions?|work|changes|commits)"
    r"|(activity|session|work) (log|history|feed)|activity)$"
)
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATED = re.compile(
    rf"\b(\d{{4}}-\d\d-\d\d|\d\d?:\d\d|{_MONTH} \d\d?\b|\d\d? {_MONTH}\b|(hours?|days?) ago)", re.I
)
_RULE = re.compile(r"\b(always|never|must|should|do not|don't|prefer|avoid|use)\b", re.I)


@dataclass
class Piece:
    item: Item
    source: Source
    heading: str
    places: list[str]
    """Each file that holds this text, with the heading after a `#`."""

    loaded_by: set[str]

    @cached_property
    def text_digest(self) -> str:
        return digest_of_words(self.item.content)

    @property
    def version(self) -> str:
        """A digest of all that its record takes from it."""
        given = [self.item.title, self.item.content, self.item.digest]
        return digest_of(json.dumps([given, self.places, sorted(self.loaded_by)]))


def digest_of_words(text: str) -> str:
    """An editor or git may change line ends and spacing, which is no edit."""
    return digest_of(" ".join(text.split()))


def taken_fields(item: Item) -> dict[str, Value]:
    """The only keys adopted: with any key, a repository could pin its text in every briefing."""
    keys = ("description", "globs", "paths", "applyto")
    return {key: item.fields.get(key) for key in keys}


def read_pieces(
    workspace: Path, search: Search, sources: list[Source]
) -> tuple[list[Piece], dict[str, str]]:
    """The pieces, and by the name of each skipped source the reason.

    Text that stands in several files under the same heading is one piece.
    """
    items: dict[str, Item] = {}
    skipped: dict[str, str] = {}
    waiting = list(sources)
    for source in waiting:
        try:
            if source.name not in items:
                if len(items) == MAX_FILES:
                    raise Unusable(f"beyond the limit of {MAX_FILES:,} files")
                items[source.name] = _read(source)
            waiting += _imported_by(source, items[source.name].content, search)
        except READ_ERRORS as error:
            skipped[source.name] = why_unreadable(error)
    _mark_personal(workspace, search)
    distinct: dict[tuple[str, str], Piece] = {}
    # Text that a shared file has too is the project's, and is named after that file.
    for name in sorted(items, key=lambda name: search.sources[name].is_personal):
        pieces = _pieces(search.sources[name], items[name])
        if len(pieces) > MAX_PARTS:
            skipped[name] = f"has more than {MAX_PARTS} sections. Split it"
            continue
        for piece in pieces:
            first = distinct.setdefault((piece.heading.casefold(), piece.text_digest), piece)
            hides_heading = piece.source.is_personal and not first.source.is_personal
            places = [name] if hides_heading else piece.places
            first.places = list(dict.fromkeys([*first.places, *places]))
            first.loaded_by |= piece.loaded_by
    return list(distinct.values()), skipped


def _mark_personal(workspace: Path, search: Search) -> None:
    try:
        personal = personal_files(workspace, search.sources)
    except git.NoAnswer:
        # A sync asks git again before it sends anything.
        personal = set(filter(has_personal_name, search.sources))
    for name in personal:
        search.sources[name].is_personal = True


def _read(source: Source) -> Item:
    target = real(source.path)
    if not target.is_relative_to(source.within):
        raise Unusable("a symbolic link that leads outside, which is not followed")
    if not is_text(target.name):
        raise Unusable("a symbolic link to a file that is not Markdown, which is not followed")
    if target.stat().st_size > MAX_FILE_BYTES:
        raise Unusable(f"larger than the limit of {MAX_FILE_BYTES >> 10} KiB. Split it")
    text = redact(without_private(clean(decode_text(read_file(target))[0])))
    if source.form != "decision":
        text = "" if source.path.stem == "claude-mem-context" else _without_activity_logs(text)
    if source.form == "instructions" and text.startswith("---\n"):
        head, end, body = text.partition("\n---")
        text = _UNQUOTED.sub(lambda line: f"{line[1]}: {json.dumps(line[2])}", head) + end + body
    name = redact(clean(source.name.rpartition(":memory/")[2]))
    return note_item(name, text, source.path, SourceContents("markdown"), redact)


def _imported_by(source: Source, text: str, search: Search) -> list[Source]:
    """The files that `@path` brings in, unless they are known to be loaded by the same clients."""
    clients = source.loaded_by & FOLLOW_IMPORTS
    if source.form != "instructions" or not clients:
        return []
    found = []
    for written in IMPORT.findall(text):
        path = Path(os.path.normpath(source.path.parent / written))
        if path.is_relative_to(source.within) and not written.startswith("~"):
            search.watch(path)
            if os.path.isfile(path):
                name = path.relative_to(source.within).as_posix()
                search.add(Source(name, path, "instructions", set(), source.within))
                imported = search.sources[name]
                if not clients <= imported.loaded_by:
                    imported.loaded_by |= clients
                    found.append(imported)
    return found


def _pieces(source: Source, item: Item) -> list[Piece]:
    name = redact(clean(source.name))
    is_index = source.form == "memory" and source.path.name.lower() == "memory.md"
    if source.form != "instructions" and not is_index:
        kind = "decision" if source.form == "decision" else item.kind
        whole = replace(item, kind=kind, title=one_line(item.title, 200))
        return [Piece(whole, source, "", [name], set(source.loaded_by))] if item.content else []
    pieces: list[Piece] = []
    for part in split(_INDEX_LINE.sub("", item.content) if is_index else item.content):
        if _IMPORT_LINE.sub("", part.text).strip():
            headings = one_line(" > ".join(part.headings), 150)
            title = one_line(f"{headings} ({name})" if headings else name, 200)
            place = f"{name} # {headings}" if headings else name
            digest = digest_of(f"{part.text}{taken_fields(item)}")
            section = replace(item, title=title, content=part.text, kind="note", digest=digest)
            # Lists put the newest first, and should have a file's sections in their own order.
            section.created -= timedelta(seconds=len(pieces))
            heading = part.headings[-1] if part.headings else ""
            pieces.append(Piece(section, source, heading, [place], set(source.loaded_by)))
    return pieces


# Cutting at headings


@dataclass(frozen=True)
class Part:
    headings: tuple[str, ...]
    """Its own heading, after those above it. The title of the whole file is not among them."""

    text: str


def split(text: str) -> list[Part]:
    """Every line but the headings is in exactly one part. A heading with no text has no part."""
    # Each heading's level, its text, its first line and the line after it.
    cuts = [
        (int(token.tag[1]), " ".join(inline.content.split()), token.map[0], token.map[1])
        for token, inline in pairwise(markdown_parser().disable("inline").parse(text))
        if token.type == "heading_open" and token.map and token.level == 0
        if int(token.tag[1]) <= DEEPEST_CUT
    ]
    levels = [level for level, *_ in cuts]
    has_title = levels.count(1) == 1 and levels[0] == 1
    lines, start = text.split("\n"), 0
    above: dict[int, str] = {}
    parts = []
    for level, heading, first_line, next_line in [*cuts, (1, "", len(lines), len(lines))]:
        if body := "\n".join(lines[start:first_line]).strip("\n").rstrip():
            parts.append(Part(tuple(filter(None, above.values())), body))
        above = {outer: name for outer, name in above.items() if outer < level}
        above[level] = "" if has_title and level == 1 else heading
        start = next_line
    return parts


# Leaving out activity logs


def _without_activity_logs(text: str) -> str:
    """The text without the blocks in which a tool lists what happened, between its markers.

    Tools put rules between markers too, so a block goes only if its name or lines show a log.
    """
    kept: list[str] = []
    opened: dict[str, int] = {}
    for line in text.split("\n"):
        kept.append(line)
        if not (marker := _MARKER.fullmatch(line.strip())):
            continue
        label = (marker["comment"] or marker["tag"] or "").strip().lower()
        # A remark may follow the name, as in `x:start (do not edit)` or `BEGIN X v:1`.
        words = re.findall(r"[a-z0-9]+", re.split(r" [-(—]| \w+[:=]\d", label)[0])
        name = " ".join(word for word in words if word not in _EDGE_WORDS)
        if not (label.startswith("/") or {"end", "stop"}.intersection(words)):
            opened[name] = len(kept) - 1
        elif (start := opened.pop(name, None)) is not None and _is_log(name, kept[start + 1 : -1]):
            del kept[start:]
            opened = {outer: at for outer, at in opened.items() if at < start}
    return "\n".join(kept)


def _is_log(name: str, lines: list[str]) -> bool:
    lines = [line.strip() for line in lines if re.search(r"\w", line) and "<!--" not in line]
    if name == "claude mem context":
        return True
    entries = others = 0
    under_date = False
    is_named_so = bool(_LOG_NAME.search(name))
    for line in lines:
        if line.startswith("#"):
            under_date = bool(_DATED.search(line))
            if line == lines[0] and _LOG_NAME.search(line.lower()):
                is_named_so = True
        elif not _RULE.search(line) and (is_named_so or under_date or _DATED.search(line)):
            entries += 1
        else:
            others += 1
    return entries > others and (is_named_so or entries > 1)
