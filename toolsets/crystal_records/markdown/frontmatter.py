"""The values in frontmatter: reading times, and writing values that no YAML version misreads."""

import json
import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

from crystal_host.errors import ToolError
from crystal_records.light import lazy_pattern

# What a caller may store. None, "" and [] remove the key.
Value = str | int | bool | datetime | list[str] | None

NULLS = ("null", "Null", "NULL", "~")

_KEYWORDS = {"true", "false", "yes", "no", "on", "off", "y", "n", "null"}
_UUID = lazy_pattern(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_NEEDS_QUOTES = lazy_pattern(r": | #|[: ]$")
_NEEDS_QUOTES_IN_LIST = lazy_pattern(r"[,:?#\[\]{}]| $")
_NEEDS_ESCAPE = lazy_pattern("[\x00-\x1f\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")

# Spellings outside ISO 8601 that cannot be misread. 01/02/2024 can be, so it is not here.
_DATES = (
    *("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%Y-%j", "%d %b %Y", "%d %B %Y", "%d-%b-%Y"),
    *("%b %d, %Y", "%B %d, %Y", "%b %d %Y", "%B %d %Y"),
)
_CLOCK = lazy_pattern(
    r"(?:T|,? +)(?P<hour>\d\d?)(?P<rest>(?::\d\d){1,2}(?:[.,]\d+)?) ?(?P<half>[AP]M)?"
    r" ?(?:UTC|GMT|Z)?(?:(?P<sign>[+-])(?P<hours>\d\d?)(?::?(?P<minutes>\d\d))?)?$"
)
_WEEKDAY = lazy_pattern(r"^(?:MON|TUE|WED|THU|FRI|SAT|SUN)[A-Z]*,? ")
# `fromisoformat` takes any character for the T, and so finds a date in a count of milliseconds.
_ISO = lazy_pattern(r"\d{4}-?(?:\d\d-?\d\d|W\d\d-?\d?)(?:[T _]\d.*)?")


class Unusable(ToolError):
    """A file that cannot be read as a record. The message is the reason."""


class Plain(str):
    """A scalar that was written without quotes, and so might mean true or null."""


class Entry(NamedTuple):
    """A top-level key, its value, and where they stand in the text."""

    key: str
    value: Any
    start: int
    key_end: int
    end: int


def as_read(value: Value) -> str | list[str]:
    """What reading gives back for a value that was written."""
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, datetime):
        return iso_time(value)
    return value if isinstance(value, list) else str(value)


def dump(value: Value) -> str:
    """A value on one line. Text is quoted unless every YAML version would read it as text."""
    if isinstance(value, list):
        return f"[{', '.join(_scalar(item, _NEEDS_QUOTES_IN_LIST) for item in value)}]"
    return _scalar(value, _NEEDS_QUOTES) if isinstance(value, str) else str(as_read(value))


def _scalar(text: str, needs_quotes: re.Pattern[str]) -> str:
    if _NEEDS_ESCAPE.search(text):
        quoted = json.dumps(text, ensure_ascii=False)
        return _NEEDS_ESCAPE.sub(lambda found: f"\\u{ord(found[0]):04x}", quoted)
    wordlike = text[:1].isalpha() and text.lower() not in _KEYWORDS
    if (wordlike and not needs_quotes.search(text)) or _UUID.fullmatch(text):
        return text
    return "'" + text.replace("'", "''") + "'"


# Times, which are all kept in UTC


def parse_time(text: str) -> datetime | None:
    """A time with no zone is taken as UTC, so that it means the same on every machine."""
    # Nearly every time is as `iso_time` wrote it, and that needs none of the patterns.
    if len(text) == 20 and text[10] == "T" and text.endswith("Z"):
        with suppress(ValueError):
            return datetime.fromisoformat(text)
    if len(text) > 64 or not re.search(r"\d{4}", text):
        return None
    text = _WEEKDAY.sub("", text.strip().upper())
    with suppress(ValueError, OverflowError):
        if _ISO.fullmatch(text):
            return _in_utc(datetime.fromisoformat(text))
    clock = _CLOCK.search(text)
    day = text[: clock.start()] if clock else text
    for pattern in _DATES:
        with suppress(ValueError, OverflowError):
            midnight = datetime.strptime(day, pattern).replace(tzinfo=UTC)
            return midnight + _after_midnight(clock) if clock else midnight
    return None


def _after_midnight(clock: re.Match[str]) -> timedelta:
    hour = int(clock["hour"])
    minutes, _, rest = clock["rest"][1:].replace(",", ".").partition(":")
    seconds = float(rest or 0)
    if clock["half"] and hour <= 12:
        hour = hour % 12 + (12 if clock["half"] == "PM" else 0)
    local = timedelta(hours=hour, minutes=float(minutes), seconds=seconds)
    zone = timedelta(hours=int(clock["hours"] or 0), minutes=int(clock["minutes"] or 0))
    # ISO 8601 allows 24:00 and a leap second.
    if float(minutes) >= 60 or seconds >= 61 or local > timedelta(days=1) or zone.days:
        raise ValueError(clock[0])
    return local + zone if clock["sign"] == "-" else local - zone


def iso_time(time: datetime) -> str:
    """To the second, in UTC, as files hold it."""
    return f"{time.astimezone(UTC).replace(tzinfo=None).isoformat(timespec='seconds')}Z"


def show_time(time: datetime) -> str:
    """A time as the vault tools' replies show it. Files take `iso_time`."""
    clock = f"{time.hour % 12 or 12}:{time:%M:%S} {'AM' if time.hour < 12 else 'PM'}"
    return f"{time.month}/{time.day}/{time.year}, {clock}"


def _in_utc(time: datetime) -> datetime:
    return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)
