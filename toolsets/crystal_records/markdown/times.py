"""Times as people write them, and as replies show them. All are kept in UTC."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from crystal_records.light import lazy_pattern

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
