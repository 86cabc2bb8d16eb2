"""Argument types that the session tools share."""

from typing import Annotated, Literal

from pydantic import Field

from crystal_records.arguments import CLEAN

MemoryType = Literal["code_fact", "decision", "mistake", "pattern", "task_archive"]
OneToFive = Annotated[int, Field(ge=1, le=5)]
PageSize = Annotated[int, Field(ge=1, le=100)]
Repo = Annotated[str, Field(max_length=92), CLEAN]
LongText = Annotated[str, Field(max_length=200_000), CLEAN]
Lines = Annotated[list[str], Field(max_length=100), CLEAN]
