"""Times as people write them, and as replies show them. All are kept in UTC."""

import re
from contextlib import suppress
from datetime import UTC, datetime

# Spellings outside ISO 8601 that cannot be misread. 01/02/2024 can be, so it is not here.
_DATES = (
    *("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%Y-%j", "%d %b %Y", "%d %B %Y", "%d-%b-%Y"),
    *("%b %d, %Y", "%B %d, %Y", "%b %d %Y", "%B %d %Y"),
)
_CLOCKS = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S%z", "T%H:%M:%S", "T%H:%M:%S%z")


def parse_time(text: str) -> datetime | None:
    """A time with no zone is taken as UTC, so that it means the same on every machine."""
    if not 4 < len(text) < 64:
        return None
    text = re.sub(r" ?(UTC|GMT|Z)$", "+00:00", text.strip().upper())
    text = re.sub(r" (?=[+-]\d\d(:?\d\d)?$)", "", text)
    with suppress(ValueError, OverflowError):
        return _in_utc(datetime.fromisoformat(text))
    for pattern in (date + clock for clock in _CLOCKS for date in _DATES):
        with suppress(ValueError, OverflowError):
            return _in_utc(datetime.strptime(text, pattern))
    return None


def show_time(time: datetime) -> str:
    clock = f"{time.hour % 12 or 12}:{time:%M:%S} {'AM' if time.hour < 12 else 'PM'}"
    return f"{time.month}/{time.day}/{time.year}, {clock}"


def _in_utc(time: datetime) -> datetime:
    return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)
