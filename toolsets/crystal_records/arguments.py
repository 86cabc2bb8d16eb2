"""Argument types that the sets share, with the format's limits."""

import re
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

DEFAULT_LIMIT = 10
MAX_LIMIT = 1000

_CONTROL = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f]")


def _clean(value: Any) -> Any:
    if isinstance(value, list):
        items = [item for item in map(_clean, value) if item != ""]
        return list(dict.fromkeys(items)) if all(isinstance(i, str) for i in items) else items
    return _CONTROL.sub("", value).strip() if isinstance(value, str) else value


def _whole_limit(value: float) -> int:
    return int(min(value, MAX_LIMIT)) if value >= 1 else DEFAULT_LIMIT


CLEAN = BeforeValidator(_clean)
"""Trims text and drops control characters; drops a list's blanks and repeats."""

Name = Annotated[str, Field(min_length=1, max_length=100), CLEAN]
Title = Annotated[str, Field(min_length=1, max_length=200), CLEAN]
Content = Annotated[str, Field(min_length=1, max_length=200_000), CLEAN]
Id = Annotated[str, Field(min_length=1, max_length=200), CLEAN]

Text100 = Annotated[str, Field(max_length=100), CLEAN]
Text200 = Annotated[str, Field(max_length=200), CLEAN]
Text500 = Annotated[str, Field(max_length=500), CLEAN]
Query = Annotated[str, Field(max_length=2000), CLEAN]

Tags = Annotated[list[Annotated[str, Field(max_length=64)]], Field(max_length=20), CLEAN]
Ids = Annotated[list[Annotated[str, Field(max_length=200)]], Field(max_length=20), CLEAN]
Paths = Annotated[list[Annotated[str, Field(max_length=500)]], Field(max_length=200), CLEAN]

Limit = Annotated[float, AfterValidator(_whole_limit)]
Offset = Annotated[int, Field(ge=0), AfterValidator(lambda offset: min(offset, 2**31))]
