"""Fitting a briefing's sections into a budget."""

from collections.abc import Sequence

from crystal_host import Section

URGENT_BELOW = 10


def length(text: str) -> int:
    """In UTF-16 units, as clients count."""
    return len(text.encode("utf-16-le", "replace")) // 2


def fit(sections: Sequence[Section], budget: int) -> tuple[str, dict[str, int]]:
    """The sections as text, and how many items of each, by title, it shows."""
    listed = sorted((one for one in sections if one.items or one.if_empty), key=lambda s: s.order)
    shown = [0] * len(listed)
    # Room for every heading and every count of what is left out is set aside first.
    room = budget - sum(length(_render(one, 0)) + 2 for one in listed)

    def add(at: int, reserve: float = 0) -> bool:
        nonlocal room
        items = listed[at].items
        if shown[at] == len(items) or room - (cost := length(items[shown[at]]) + 1) < reserve:
            return False
        room -= cost
        shown[at] += 1
        return True

    half = room / 2
    for at, one in enumerate(listed):
        if one.order < URGENT_BELOW and add(at):
            while add(at, reserve=half):
                pass
    # In turns, so that one long section cannot crowd out the rest.
    while sum(add(at) for at in range(len(listed))):
        pass
    text = "\n\n".join(map(_render, listed, shown))
    counts = {one.title: count for one, count in zip(listed, shown, strict=True)}
    return text.encode("utf-16-le", "replace")[: 2 * max(budget, 0)].decode(
        "utf-16-le", "ignore"
    ), counts


def _render(section: Section, shown: int) -> str:
    lines = [f"== {section.title} ==", *section.items[:shown]]
    if left := max(section.total, len(section.items)) - shown:
        lines.append(f"({left} more omitted{': ' if section.more else ''}{section.more})")
    elif not section.items:
        lines.append(section.if_empty)
    return "\n".join(lines)
