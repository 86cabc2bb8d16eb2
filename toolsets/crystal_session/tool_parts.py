"""What the session tools share: argument types, their view of the vault, and replies."""

import shlex
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import Field

from crystal_host import Context, Result, ToolError, one_line
from crystal_records import Record, Vault, render, replies
from crystal_records.arguments import CLEAN
from crystal_records.model.reach import VERBATIM
from crystal_records.model.record import SESSION_TYPE, SUMMARY_TYPE, USER_NAMESPACE
from crystal_records.model.where import Where, current, retirement

PROJECT = "project/"

MemoryType = Literal["code_fact", "decision", "mistake", "pattern", "task_archive"]
OneToFive = Annotated[int, Field(ge=1, le=5)]
PageSize = Annotated[int, Field(ge=1, le=100)]
Repo = Annotated[str, Field(max_length=92), CLEAN]
LongText = Annotated[str, Field(max_length=200_000), CLEAN]
Lines = Annotated[list[str], Field(max_length=100), CLEAN]


class RepoView:
    def __init__(self, call: Context, owner: str | None, repo: str | None) -> None:
        self.vault = Vault(call)
        self.owner = self.vault.redact(owner) if owner else None
        self._default = self.vault.namespace()
        self.namespace = self.vault.namespace(self._namespace_of(repo or ""))
        self.repo = self._repo_name(self.namespace)
        project = self.vault.projects.of_repo(repo or "")
        self._meant = [self.namespace, *self.vault.projects.also_in(self.namespace)]
        self._is_named = project is not None
        # Release 0.1 read every repo as a project, so it saved "default" in `project/default`.
        is_verbatim = (repo or "").startswith(VERBATIM)
        namesake = self.vault.namespace(project) if project and not is_verbatim else self.namespace
        self._namespaces = list(dict.fromkeys([*self._meant, namesake]))

    def repo_of(self, record: Record) -> str:
        return self._repo_name(record.namespace)

    def _repo_name(self, namespace: str) -> str:
        """The shortest `repo` that means this namespace, so that a name in a reply leads back."""
        namespace = USER_NAMESPACE if self.vault.is_user_wide(namespace) else namespace
        for name in (namespace.removeprefix(PROJECT), namespace):
            if name and self._namespace_of(name) == namespace:
                return name
        return VERBATIM + namespace

    def _namespace_of(self, repo: str) -> str:
        if repo in (self._default, self._default.removeprefix(PROJECT)):
            return self._default
        if repo == "default":
            return repo
        if repo.startswith(VERBATIM):
            return repo.removeprefix(VERBATIM).strip() or self._default
        return self.vault.projects.of_repo(repo) or self._default

    def current(self, **conditions: Any) -> Where:
        return current(self.namespace, owner=self.owner, **conditions)

    @cached_property
    def namesake_notice(self) -> str:
        """The end of a reply, if records were saved under a name much like this repo's."""
        name = _last_name(self.namespace)
        alike = [other for other in self.vault.namespaces() if _last_name(other) == name]
        own = self.vault.projects.own
        in_doubt = [own.in_doubt] if own.in_doubt and self.namespace == own.namespace else []
        for other in dict.fromkeys([*self._namespaces, *alike, *in_doubt]):
            where = current(other, owner=self.owner, not_types=[SESSION_TYPE])
            is_settled = other in (*self._meant, *own.of_others) and other not in in_doubt
            if not is_settled and (count := self.vault.count(where)):
                repo = one_line(self._repo_name(other))
                merge = shlex.join(["--from", other, "--to", self.namespace])
                return (
                    f'\n\nAnother {count} saved under this name: pass repo="{repo}". If it is the '
                    f"same project, the user can run `crystal-host vault move {one_line(merge)}`."
                )
        return ""

    def holds(self, record: Record) -> bool:
        """Whether a record that was asked for by id belongs here. Without `repo`, any repo does."""
        same_owner = not self.owner or record.text("owner") in ("", self.owner)
        is_here = record.namespace in self._namespaces or self.vault.is_user_wide(record.namespace)
        return same_owner and (is_here or not self._is_named)

    def get(self, key: str, noun: str) -> Record:
        """A record that may be shown, or a ToolError."""
        record = self.vault.get(self.id_of(key, noun))
        missing = self.not_found(key, noun)
        if record is None or record.private or not self.holds(record):
            raise missing
        if state := retirement(record):
            has_reader = self.vault.context.listed("read_record")
            hint = "; the vault's read_record shows it" if has_reader else ""
            raise ToolError(f"{missing}. It is {state}{hint}.")
        return record

    def with_code(self, code: str) -> Record | None:
        """The record of this repo that has the code, even if it is private or retired."""
        for namespace in self._namespaces:
            for record in self.vault.newest(Where(namespace, code=code, private=True), 1):
                return record
        return None

    def id_of(self, key: str, noun: str) -> str:
        """The id for a key. A code that a caller chose counts only in its own repo."""
        if own := self.with_code(key):
            return own.id
        other = self.vault.get(key)
        if other and other.text("code") and other.id.lower() != key.lower():
            raise self.not_found(key, noun)
        return key

    def summary(self, private: bool = False) -> Record | None:
        """The owner's own standing summary if there is one, else the latest."""
        found = self.vault.most_important(self.current(types=[SUMMARY_TYPE], private=private), 100)
        owner = self.owner or ""
        return max(found, key=lambda one: (one.text("owner") == owner, one.updated), default=None)

    def not_found(self, key: str, noun: str) -> ToolError:
        return ToolError(f"{noun} not found: {self.vault.redact(key)}")


def _last_name(namespace: str) -> str:
    """The same for `kiln`, `project/Kiln` and `team/kiln`."""
    return namespace.rstrip("/").rpartition("/")[2].casefold().replace("_", "-")


def refuse_retired(record: Record) -> None:
    """No session tool shows a retired record, so a change to it would seem to vanish."""
    if state := retirement(record):
        raise ToolError(f"{record.code} is {state}. Change its successor, or save a new one.")


# Replies


class Found(NamedTuple):
    """What a reading tool found, in each form that a caller may want."""

    text: str
    data: dict[str, Any]
    records: Sequence[Record]


def reply(
    text: str, data: dict[str, Any], with_data: bool, records: Sequence[Record] = ()
) -> Result:
    """A result whose value is the records that it shows."""
    # Given both, some clients show the model only the data. So it is sent only on request.
    return Result(text, data=data if with_data else None, value=records)


def code_and_title(record: Record) -> str:
    """How a reply names a record that was changed. No session tool shows a private title."""
    title = "(private)" if record.private else f'"{render.title(record)}"'
    return f"[{record.code}] {title}"


def paged(
    view: RepoView, tool: str, frame: str, lines: Iterable[str], offset: int, total: int
) -> str:
    """The lines that fit in a reply beside the text `frame`, and how to get the rest."""
    listed = list(lines)
    if total and not listed:
        return replies.NO_MORE
    if (following := offset + len(listed)) < total:
        listed.append(f"[More: call {tool} again with offset={following}]")
    room = view.vault.context.max_output_chars - replies.size(frame + view.namesake_notice)
    return replies.lines_that_fit(listed, room, tool, offset)


def table(columns: list[str], rows: list[list[Any]]) -> dict[str, Any]:
    return {"columns": columns, "rows": rows}


def labelled_lines(values: dict[str, object]) -> str:
    lines = (f"{label}: {one_line(str(value), 500)}" for label, value in values.items() if value)
    return "\n".join(lines)
