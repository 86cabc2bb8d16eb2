"""Reply texts that the sets share. Whatever does not fit says which call gets the rest.

Sizes are in UTF-8 bytes, which follow a model's tokens more closely than characters do.
"""

from collections.abc import Iterable, Sequence

from crystal_host import one_line
from crystal_records import render
from crystal_records.model.record import Record
from crystal_records.render import with_fence_quoted
from crystal_records.search.terms import beginning_of, meaningful_terms, query_terms, terms

EXCERPT_CHARS = 160
FOOTER_BYTES = 160
MIN_PAGE_BYTES = 40

NO_MORE = "Nothing more at this offset."


def size(text: str) -> int:
    return len(text.encode())


def cut(text: str, room: int) -> str:
    """The whole characters at the start of `text` that fit in `room`."""
    return text.encode()[: max(room, MIN_PAGE_BYTES)].decode(errors="ignore")


def page(
    record: Record, room: int, offset: int = 0, head: str = "", tool: str = "read_record"
) -> str:
    """`head`, then as much of the content from `offset` on as fits in `room`."""
    rest, head = record.content[offset:], with_fence_quoted(head)
    visible = cut(rest, room)
    room -= size(head) + max(size(with_fence_quoted(visible)) - size(visible), 0)
    if size(rest) <= room:
        return head + with_fence_quoted(rest)
    shown = cut(rest, room - FOOTER_BYTES)
    return head + with_fence_quoted(shown) + more_of(record, offset + len(shown), tool)


def more_of(record: Record, offset: int, tool: str = "read_record") -> str:
    left = len(record.content) - offset
    return f"\n[{left} more characters: call {tool} with id={record.id} and offset={offset}]"


def lines_that_fit(lines: Iterable[str], room: int, tool: str, offset: int) -> str:
    """Whole lines of a listing that starts at `offset`, and how to go on if some are left out."""
    shown: list[str] = []
    for line in map(with_fence_quoted, lines):
        room -= size(line) + 1
        if room < FOOTER_BYTES and shown:
            shown.append(f"[More: call {tool} again with offset={offset + len(shown)}]")
            break
        shown.append(line)
    return "\n".join(shown)


def listing(
    records: Sequence[Record], offset: int, marks_rejected: bool, query: str | None = None
) -> Iterable[str]:
    for number, record in enumerate(records, offset + 1):
        line = f"{number}. {render.in_listing(record, marks_rejected)}"
        yield f"{line}\n   {excerpt(record.content, query)}" if query else line


def excerpt(content: str, query: str, length: int = EXCERPT_CHARS) -> str:
    """The stretch of the content that holds most of the query's words, on one line."""
    wanted = set(meaningful_terms(query) or query_terms(query))
    text, step = one_line(content), length // 2
    best, most = 0, 0
    for start in range(0, max(len(text) - step, 1), step):
        stretch = text[start : start + length]
        # Finding its terms is slow, and most stretches plainly lack the words.
        if stretch.isascii() and sum(beginning_of(t) in stretch.lower() for t in wanted) <= most:
            continue
        if (found := len(wanted.intersection(terms(stretch)))) > most:
            best, most = start, found
        if most == len(wanted):
            break
    # Start at a word, unless the script has no spaces.
    space = text.rfind(" ", max(best - 20, 0), best)
    start = space + 1 if space > 0 else best
    return ("..." if start else "") + one_line(text[start:], best - start + length)
