"""A record: what a usable file in the vault means, with the rules for tasks and handoffs."""

import re
from datetime import UTC, datetime
from functools import cached_property
from operator import attrgetter
from typing import Any, Literal, Self, get_args

from crystal_host.util.text import one_line
from crystal_records.light import Frozen, lazy_pattern
from crystal_records.markdown.document import Document
from crystal_records.markdown.frontmatter import NULLS, Plain, Unusable, parse_time
from crystal_records.markdown.splices import content_of
from crystal_records.model.names import microseconds, short_code

Kind = Literal["note", "decision", "assumption", "task", "risk", "handoff", "snapshot", "receipt"]
KINDS: tuple[Kind, ...] = get_args(Kind)

USER_NAMESPACE = "user"
"""Where the memories that hold in every repo are kept."""

SESSION_TYPE = "captured_session"
"""The `memory_type` of the record of a session, which nobody saved on purpose."""

NOTE_TYPE = "memory_note"
"""The type that a memory note has in a search."""

TASK_ARCHIVE_TYPE, SUMMARY_TYPE = "task_archive", "repo_summary"
LESSON_TYPES = ("mistake", "decision", "pattern")

CODE_KEYS = ("git_repo", "git_branch", "git_commit", "git_author", "evidence")
"""What saving notes about the checkout. Search skips these, as not the record's own words."""

CREATED_BY, UPDATED_BY = "created_by_token", "updated_by_token"
"""The names of the tokens that saved a record and last changed it. No argument sets these."""

_REFERENCES = ("related_files", "refs", "commit", "branch")
# Obsidian writes these as a list of one once a person gives the property the list type.
_ONE_WORD = ("kind", "visibility", "validity", "status")

Status = Literal["in_progress", "pending", "backlog", "blocked", "canceled", "completed"]
ACTIVE: tuple[Status, ...] = ("in_progress", "pending", "backlog", "blocked")

_STAMPS = {"in_progress": "in_progress_at", "completed": "finished_at", "canceled": "canceled_at"}

_OPENINGS: dict[Status, str] = {
    "completed": "done|complete|completed|closed|finished|resolved|fixed|shipped|merged|released"
    "|delivered|implemented|archived",
    "canceled": "cancell?ed|dropped|abandoned|won'?t ?(fix|do)|obsolete|rejected|superseded",
    "in_progress": "in progress|wip|doing|started|active|ongoing|in review",
    "blocked": "blocked|waiting|on hold|stuck",
    "backlog": "backlog|someday|later",
}

# "Done except the tests" and "complete the migration" both have work left in them.
_UNFINISHED = lazy_pattern(
    r"\b(when|once|if|unless|until|except|but|partly|partially|mostly|not|yet|needs?|awaiting"
    r"|waiting|pending|todo|remaining)\b|^\w+ after\b|^complete (the|a|an|this|by)\b"
)


EVERYONE = "any"

_SUMMARY, _CONTEXT = "## Summary", "## Full Context"
# Some clients add this to their name: Codex calls itself "codex-mcp-client".
_CLIENT_SUFFIX = "-mcp-client"


class Record(Frozen):
    path: str
    """Relative to the vault, with forward slashes."""

    fields: dict[str, Any]
    content: str
    modified_ns: int

    stale: str = ""
    """Why the code no longer bears it out. Filled by `Vault.checked`, and never stored."""

    other_branch: str = ""
    """The unmerged branch on which it was saved. Filled by `Vault.checked`, and never stored."""

    was_compared: bool | None = None
    """Whether `Vault.checked` could compare all of its evidence. None until that is tried."""

    def __eq__(self, other: object) -> bool:
        """What the check against the code found is no part of a record."""
        stored = attrgetter("path", "fields", "content", "modified_ns")
        return isinstance(other, Record) and stored(self) == stored(other)

    @property
    def unchecked(self) -> bool:
        """True also if nobody tried, so a reply that forgets to check cannot make it look sound."""
        if self.was_compared is None:
            return "evidence" in self.fields and not self.stale
        return not (self.was_compared or self.stale)

    def not_compared(self) -> Self:
        return self.but(was_compared=False) if "evidence" in self.fields else self

    @classmethod
    def of(cls, path: str, document: Document, modified_ns: int) -> Self:
        fields = tidy(document.fields)
        for key in ("id", "kind", "namespace"):
            if not isinstance(fields.get(key), str) or not fields[key].strip():
                raise Unusable(f"missing or invalid {key}")
        record = cls(path, fields, content_of(document.body), modified_ns)
        if record.kind not in KINDS:
            raise Unusable(f"unknown kind: {one_line(record.kind, 50)}")
        if record.kind != kind_of_folder(path):
            folder = f"/{path}".split("/")[-2] or "."
            hint = "" if path.count("/") == 2 else f" (it belongs in <namespace>/{record.kind}/)"
            raise Unusable(f"kind {record.kind} does not match folder {folder}{hint}")
        return record

    def text(self, key: str) -> str:
        value = self.fields.get(key, "")
        if isinstance(value, list):
            return f"[{', '.join(strings(value))}]"
        return value if isinstance(value, str) else ", ".join(strings(value))

    def items(self, key: str) -> list[str]:
        return [text for text in strings(self.fields.get(key)) if text]

    def number(self, key: str, default: int) -> int:
        digits = self.text(key).strip().removesuffix(".0")
        is_number = digits.isascii() and digits.isdigit() and len(digits) <= 15
        return int(digits) if is_number else default

    @cached_property
    def id(self) -> str:
        return self.text("id").strip()

    @cached_property
    def code(self) -> str:
        return self.text("code") or short_code(self.id, self.kind)

    @cached_property
    def kind(self) -> str:
        return self.text("kind").strip().lower()

    @property
    def namespace(self) -> str:
        return self.text("namespace").strip()

    @property
    def agent(self) -> str:
        return self.text("agent") or "unknown"

    @property
    def title(self) -> str:
        return self.text("title") or self.path.rpartition("/")[2][:-3]

    @property
    def revision(self) -> int:
        return max(self.number("revision", 1), 1)

    @cached_property
    def importance(self) -> int:
        return min(max(self.number("importance", 3), 1), 5)

    @property
    def priority(self) -> int:
        return min(max(self.number("priority", 3), 1), 5)

    @property
    def status(self) -> str:
        """In lowercase; for a task, one of the six statuses."""
        written = self.text("status")
        return task_status(written) if self.kind == "task" else written.strip().lower()

    @cached_property
    def type(self) -> str:
        """A note's `memory_type` if it has one, else the kind."""
        return (self.kind == "note" and self.text("memory_type").strip().lower()) or self.kind

    @property
    def is_task_archive(self) -> bool:
        """Whether it is the copy that was made of a task when that was completed."""
        return self.type == TASK_ARCHIVE_TYPE and self.content.startswith("Task [[")

    @property
    def references(self) -> list[str]:
        """The files, commits and branch that it names in its frontmatter."""
        return [text for key in _REFERENCES if key in self.fields for text in self.items(key)]

    @property
    def files(self) -> list[str]:
        """The files that it rests on: those it was given, then those that its text named."""
        given = (path.replace("\\", "/").removeprefix("./") for path in self.items("related_files"))
        named = (entry.partition(" | ")[0] for entry in self.items("evidence") if " | " in entry)
        return list(dict.fromkeys([*given, *named]))

    @property
    def pinned(self) -> bool:
        return self.text("pinned").strip().lower() in ("true", "yes", "on")

    @property
    def digest(self) -> int:
        """A hash of its title and content, which changes when either does."""
        import hashlib

        text = f"{self.title}\0{self.content}".encode()
        return int.from_bytes(hashlib.blake2b(text, digest_size=8).digest(), signed=True)

    @cached_property
    def order(self) -> int:
        """A sort key that is greater for a newer record."""
        return microseconds(self.id, self.created)

    @property
    def tags(self) -> list[str]:
        written = self.fields.get("tags")
        if not isinstance(written, str):
            return list(dict.fromkeys(self.items("tags")))
        words = (
            word.strip().lstrip("#") for word in written.split("," if "," in written else None)
        )
        return list(dict.fromkeys(filter(None, words)))

    @cached_property
    def created(self) -> datetime:
        """From the frontmatter, else the date in the file's name, else the file's own time."""
        return (
            parse_time(self.text("created"))
            or parse_time(self.path.rpartition("/")[2][:10])
            or datetime.fromtimestamp(max(self.modified_ns, 0) // 10**9, UTC)
        )

    @cached_property
    def updated(self) -> datetime:
        return parse_time(self.text("updated")) or self.created

    @property
    def private(self) -> bool:
        return self.text("visibility").strip().lower() == "private"

    @property
    def rejected(self) -> bool:
        return self.text("validity").strip().lower() == "rejected"

    @property
    def superseded(self) -> bool:
        return "superseded_by" in self.fields

    @property
    def pending(self) -> bool:
        return self.kind == "handoff" and self.fields.get("read") is not True

    @property
    def handoff_parts(self) -> tuple[str, str]:
        """A handoff's summary and its full context."""
        summary, _, context = self.content.removeprefix(_SUMMARY).partition(_CONTEXT)
        return summary, context


def with_marks(record: Record, private: bool, read: bool) -> Record:
    """The record, with the marks that one of its copies has."""
    fields = dict(record.fields)
    if private and not record.private:
        fields["visibility"] = "private"
    if read and record.pending:
        fields["read"] = True
    return record.but(fields=fields)


def kind_of_folder(path: str) -> str | None:
    """The kind of record that belongs at this path, which is `<namespace>/<kind>/<name>.md`."""
    parts = path.lower().split("/")
    is_in_place = len(parts) == 3 and parts[1] in KINDS and parts[2].endswith(".md")
    return parts[1] if is_in_place else None


def tidy(fields: dict[str, Any]) -> dict[str, Any]:
    """Frontmatter without its empty values, and with YAML's many spellings made one."""
    kept = {}
    for key, value in fields.items():
        match value:
            case "" | []:
                continue
            case Plain() if value in NULLS and key != "title":
                # A title may well be the word "null"; a status that says so is absent.
                continue
            case [str(word)] if key in _ONE_WORD:
                value = word
            case [[str(target)]]:
                # An unquoted wikilink is a list in a list.
                value = f"[[{target}]]"
        if key == "read":
            value = isinstance(value, Plain) and value.lower() in ("true", "yes", "on")
        kept[key] = value
    return kept


def strings(value: Any) -> list[str]:
    """Every string in a frontmatter value."""
    match value:
        case str():
            return [value]
        case [[str(target)]]:
            return [f"[[{target}]]"]
        case list() | dict():
            items = value.values() if isinstance(value, dict) else value
            return [text for item in items for text in strings(item)]
    return []


# Tasks


def task_status(written: str) -> Status:
    """Anything that does not clearly mean finished counts as active."""
    words = " ".join(re.findall(r"[a-z']+", written[:100].lower().replace("\u2019", "'")))
    for status, opening in _OPENINGS.items():
        if re.match(rf"({opening})\b", words):
            # A cancellation often gives its reason: "dropped, not needed".
            hedged = status == "completed" and _UNFINISHED.search(words)
            return "pending" if hedged else status
    return "pending"


def stamps(new: Status, now: datetime) -> dict[str, datetime | None]:
    """The time fields that a move to `new` sets. A task that is reopened loses its end time."""
    cleared: dict[str, datetime | None] = {"finished_at": None, "canceled_at": None}
    return cleared | ({_STAMPS[new]: now} if new in _STAMPS else {})


def skips_work(old: str, new: Status) -> bool:
    """Whether this move completes a task that is not being worked on."""
    return new == "completed" and old in ("backlog", "pending", "blocked")


# Handoffs


def body(summary: str, context: str) -> str:
    """A handoff's content."""
    return f"{_SUMMARY}\n{summary}\n\n{_CONTEXT}\n{context}"


def own_names(agent: str) -> list[str]:
    """The recipients that mean exactly this agent, starting with the name that it gave."""
    plain = agent.casefold().removesuffix(_CLIENT_SUFFIX) or agent.casefold()
    return list(dict.fromkeys([agent.casefold(), plain, plain + _CLIENT_SUFFIX]))


class Recipients(Frozen):
    """The recipients that reach one agent, casefolded, in a form that an index can look up.

    Two names match if one is the other with more words after a hyphen. So `claude` and
    `claude-code` reach each other, but `worker-1` and `worker-2` do not.
    """

    names: tuple[str, ...]
    prefix: str
    """Any recipient that starts with this reaches the agent too."""

    @classmethod
    def reaching(cls, agent: str) -> Self:
        words = agent.casefold().removesuffix(_CLIENT_SUFFIX).split("-")
        shorter = ["-".join(words[:count]) for count in range(1, len(words) + 1)]
        names = (*shorter, *(name + _CLIENT_SUFFIX for name in shorter), EVERYONE)
        return cls(names, f"{shorter[-1]}-")

    def __contains__(self, recipient: str) -> bool:
        name = recipient.casefold()
        return name in self.names or name.startswith(self.prefix)
