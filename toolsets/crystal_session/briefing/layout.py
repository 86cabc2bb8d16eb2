"""Fitting a briefing's sections into a budget."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

from crystal_host import Section, one_line, utf16_length, utf16_prefix
from crystal_records.render import inert_lines

URGENT_BELOW = 10
MIN_CUT = 100
MIN_LINE = 200
# An entry's first line ends with its marks, which must not be lost.
MIN_FIRST_LINE = 800
CUT_SHORT = "... (cut short)"

_Lines = Callable[[str], list[str]]


class Claim(NamedTuple):
    """A section's turn to take room. A section may have several, each for more of its items."""

    section: Section
    share: float
    """How much of the remaining room it may take before later claims have had their share."""

    most: int | None = None
    """How many of the section's items it is for. By default, all."""

    @property
    def needs(self) -> int:
        """How many items are worth cutting long lines for: all, if it may take all the room."""
        wanted = len(self.section.items[: self.most])
        return wanted if self.share == 1 else min(wanted, 1 if self.share else 0)


class _Part:
    """A section as it is being filled, with no line longer than `width`."""

    def __init__(self, section: Section, width: int, lines_of: _Lines) -> None:
        self.section, self._width, self._lines_of = section, width, lines_of
        self.entries: list[str] = []

    def next_entry(self) -> str:
        first, *rest = self._lines_of(self.section.items[len(self.entries)])
        lines = [_shortened(line, self._width) for line in rest]
        return "\n".join([_shortened(first, max(self._width, MIN_FIRST_LINE)), *lines])

    def text(self) -> str:
        section = self.section
        lines = [f"== {one_line(section.title)} ==", *self.entries]
        if left := max(section.total, len(section.items)) - len(self.entries):
            lines.append(f"({left} more omitted{': ' if section.more else ''}{section.more})")
        elif not section.items:
            lines.append(section.if_empty)
        return "\n".join(lines)


class Layout:
    """Fills sections in three passes: one item each, up to their share, then what remains."""

    def __init__(self, claims: Sequence[Claim], budget: int, width: int, lines_of: _Lines) -> None:
        self._budget = budget
        claims = [claim for claim in claims if claim.section.items or claim.section.if_empty]
        self._parts = {id(c.section): _Part(c.section, width, lines_of) for c in claims}
        # Room for every heading and every count of what is left out is set aside first.
        self._room = budget - sum(utf16_length(part.text()) + 2 for part in self._parts.values())
        for claim in claims:
            self._take(claim.section, min(claim.needs, 1))
        for claim in claims:
            self._take(claim.section, claim.most, reserve=self._room * (1 - claim.share))
        for claim in claims:
            self._take(claim.section, claim.most)

    def shown(self, section: Section) -> int:
        part = self._parts.get(id(section))
        return len(part.entries) if part else 0

    def text(self) -> str:
        parts = sorted(self._parts.values(), key=lambda part: part.section.order)
        return utf16_prefix("\n\n".join(part.text() for part in parts), self._budget)

    def _take(self, section: Section, count: int | None, reserve: float = 0) -> None:
        part = self._parts[id(section)]
        while len(part.entries) < len(section.items[:count]):
            entry = part.next_entry()
            is_urgent = section.order < URGENT_BELOW and not part.entries
            if is_urgent and utf16_length(entry) >= self._room >= MIN_CUT:
                # An urgent item that is too long is cut short rather than left out.
                entry = f"{utf16_prefix(entry, self._room - 4)}..."
            if self._room - (cost := utf16_length(entry) + 1) < reserve:
                return
            self._room -= cost
            part.entries.append(entry)


def fit(claims: Sequence[Claim], budget: int) -> Layout:
    """Entries are whole, unless a very long one would keep others out."""
    # Making an item inert is the slow part, and is the same at every width.
    lines_of = cache(inert_lines)
    for width in (budget, budget // 2):
        layout = Layout(claims, budget, max(width, MIN_LINE), lines_of)
        if all(layout.shown(claim.section) == len(claim.section.items) for claim in claims):
            return layout
    for width in (budget // 6, budget // 12, MIN_LINE):
        layout = Layout(claims, budget, max(width, MIN_LINE), lines_of)
        if all(layout.shown(claim.section) >= claim.needs for claim in claims):
            break
    return layout


def _shortened(line: str, width: int) -> str:
    if utf16_length(line[: width + 1]) <= width:
        return line
    return utf16_prefix(line, width - len(CUT_SHORT)).rstrip() + CUT_SHORT
