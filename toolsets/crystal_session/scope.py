"""What `owner` and `repo` mean in the vault, and the argument types that the tools share."""

from typing import Annotated, Any, Literal

from pydantic import Field

from crystal_host import Context, Result, ToolError, one_line
from crystal_records import Record, Vault, Where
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
        self.repo = self.namespace.removeprefix("project/")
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
        record = self.vault.get(key)
        missing = self.not_found(key, noun)
        if record is None or record.private or not self.holds(record):
            raise missing
        if record.superseded or record.rejected:
            state = "superseded" if record.superseded else "rejected"
            raise ToolError(f"{missing}. It is {state}; read_record still shows it.")
        return record

    def task_id(self, key: str) -> str:
        """A code that a caller chose is unique only in its repo, so this one's is tried first."""
        own = self.vault.newest(Where(self.namespace, ["task"], code=key, private=True), 1)
        return own[0].id if own else key

    def not_found(self, key: str, noun: str) -> ToolError:
        return ToolError(f"{noun} not found: {self.vault.redact(key)}")


def title_of(record: Record) -> str:
    return one_line(record.title, 255)


def table(columns: list[str], rows: list[list[Any]]) -> dict[str, Any]:
    return {"columns": columns, "rows": rows}


def reply(text: str, data: dict[str, Any], with_data: bool) -> Result:
    # Given both, some clients show the model only the data. So it is sent only on request.
    return Result(text, data=data if with_data else None)
