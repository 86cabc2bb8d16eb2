"""Fitting a briefing's sections into a budget."""

from collections.abc import Sequence
from dataclasses import replace

from crystal_host import Section

URGENT_BELOW = 10
MIN_CUT = 100


def length(text: str) -> int:
    """In UTF-16 units, as clients count."""
    return len(text.encode("utf-16-le", "replace")) // 2


def fit(sections: Sequence[Section], budget: int) -> tuple[str, list[int]]:
    """The sections as text, and how many items of each it shows."""
    places = [at for at, section in enumerate(sections) if section.items or section.if_empty]
    places.sort(key=lambda at: sections[at].order)
    listed = [sections[at] for at in places]
    shown = [0] * len(listed)
    # Room for every heading and every count of what is left out is set aside first.
    room = budget - sum(length(_render(section, 0)) + 2 for section in listed)

    def add(at: int, reserve: float = 0) -> bool:
        nonlocal room
        items = listed[at].items
        if shown[at] == len(items) or room - (cost := length(items[shown[at]]) + 1) < reserve:
            return False
        room -= cost
        shown[at] += 1
        return True

    half = room / 2
    for at, section in enumerate(listed):
        if section.order >= URGENT_BELOW or not section.items:
            continue
        if length(section.items[0]) >= room >= MIN_CUT:
            # An urgent item that is too long is cut short rather than left out.
            listed[at] = replace(
                section, items=[f"{_cut(section.items[0], room - 4)}...", *section.items[1:]]
            )
        if add(at):
            while add(at, reserve=half):
                pass
    # In turns, so that one long section cannot crowd out the rest.
    while sum(add(at) for at in range(len(listed))):
        pass
    text = "\n\n".join(map(_render, listed, shown))
    counts = dict(zip(places, shown, strict=True))
    return _cut(text, budget), [counts.get(at, 0) for at in range(len(sections))]


def _cut(text: str, room: int) -> str:
    return text.encode("utf-16-le", "replace")[: 2 * max(room, 0)].decode("utf-16-le", "ignore")


def _render(section: Section, shown: int) -> str:
    lines = [f"== {section.title} ==", *section.items[:shown]]
    if left := max(section.total, len(section.items)) - shown:
        lines.append(f"({left} more omitted{': ' if section.more else ''}{section.more})")
    elif not section.items:
        lines.append(section.if_empty)
    return "\n".join(lines)
