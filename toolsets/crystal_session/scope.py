"""What `owner` and `repo` mean in the vault, and the argument types that the tools share."""

from collections.abc import Iterable
from typing import Annotated, Any, Literal

from pydantic import Field

from crystal_host import Context, Result, ToolError, one_line
from crystal_records import Record, Vault, Where, replies
from crystal_records.arguments import CLEAN

MemoryType = Literal["code_fact", "decision", "mistake", "pattern", "task_archive"]
OneToFive = Annotated[int, Field(ge=1, le=5)]
PageSize = Annotated[int, Field(ge=1, le=100)]
Repo = Annotated[str, Field(max_length=92), CLEAN]
LongText = Annotated[str, Field(max_length=200_000), CLEAN]
Lines = Annotated[list[str], Field(max_length=100), CLEAN]


class Scope:
    def __init__(self, call: Context, owner: str | None, repo: str | None) -> None:
        self.vault = Vault(call)
        self.owner = self.vault.redact(owner) if owner else None
        name = (repo or "").strip("/").rpartition("/")[2]
        self.namespace = self.vault.namespace(name and f"project/{name}")
        self.repo = repo_of(self.namespace)
        self._is_named = bool(name)

    def where(self, **conditions: Any) -> Where:
        """This scope's records, without the superseded, rejected and private ones."""
        return Where(self.namespace, owner=self.owner, current=True, **conditions)

    def holds(self, record: Record) -> bool:
        """Whether a record that was asked for by id is in scope. An id needs no repo beside it."""
        same_owner = not self.owner or record.text("owner") in ("", self.owner)
        return same_owner and (record.namespace == self.namespace or not self._is_named)

    def get(self, key: str, noun: str) -> Record:
        """A record that may be shown, or a ToolError."""
        record = self.vault.get(self.id_of(key, noun))
        missing = self.not_found(key, noun)
        if record is None or record.private or not self.holds(record):
            raise missing
        if record.superseded or record.rejected:
            state = "superseded" if record.superseded else "rejected"
            has_reader = self.vault.context.listed("read_record")
            hint = "; the vault's read_record shows it" if has_reader else ""
            raise ToolError(f"{missing}. It is {state}{hint}.")
        return record

    def with_code(self, code: str) -> Record | None:
        """The record of this repo that has the code, whoever may see it."""
        own = self.vault.newest(Where(self.namespace, code=code, private=True), 1)
        return own[0] if own else None

    def id_of(self, key: str, noun: str) -> str:
        """A code that a caller chose is unique only in its repo, so it names nothing outside."""
        if own := self.with_code(key):
            return own.id
        other = self.vault.get(key)
        if other and other.text("code") and other.id.lower() != key.lower():
            raise self.not_found(key, noun)
        return key

    def not_found(self, key: str, noun: str) -> ToolError:
        return ToolError(f"{noun} not found: {self.vault.redact(key)}")


def refuse_retired(record: Record) -> None:
    """A change to a record that no session tool shows would be lost on its author."""
    if record.superseded or record.rejected:
        state = "superseded" if record.superseded else "rejected"
        raise ToolError(f"{record.code} is {state}. Change its successor, or save a new one.")


def repo_of(namespace: str) -> str:
    return namespace.removeprefix("project/")


def title_of(record: Record) -> str:
    return one_line(record.title, 255)


def paged(
    scope: Scope, tool: str, frame: str, lines: Iterable[str], offset: int, total: int
) -> str:
    """The lines that fit beside `frame`, and how to go on if `total` holds more."""
    listed = list(lines)
    if total and not listed:
        return replies.NO_MORE
    if (following := offset + len(listed)) < total:
        listed.append(f"[More: call {tool} again with offset={following}]")
    room = scope.vault.context.max_output_chars - replies.size(frame)
    return replies.lines_that_fit(listed, room, tool, offset)


def table(columns: list[str], rows: list[list[Any]]) -> dict[str, Any]:
    return {"columns": columns, "rows": rows}


def reply(text: str, data: dict[str, Any], with_data: bool) -> Result:
    # Given both, some clients show the model only the data. So it is sent only on request.
    return Result(text, data=data if with_data else None)
