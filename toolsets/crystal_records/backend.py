"""The seam between the vault and the place where its records are kept.

The stored unit is a Markdown file's bytes under a path. A backend keeps those, and answers
questions about them from an index. `storage/folder` is the backend for a folder, and
`storage/postgres` the one for a database. The quick hook loads this, so it is light.
"""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Literal, NamedTuple, Protocol, TypeVar

from crystal_records.model.record import Record
from crystal_records.model.where import Where

if TYPE_CHECKING:
    from contextlib import AbstractContextManager

    from crystal_host import Deadline

T = TypeVar("T")

TRASH = ".trash/"
"""A forgotten record keeps its path, with this in front."""

Order = Literal["newest", "important", "urgent", "changed"]
Progress = Callable[[int, int], None]
Row = int
"""The index's number for a record. Search uses it to load only the records that it will score."""


class Phrase(NamedTuple):
    """Terms, as `search.terms` makes them, that stand next to each other."""

    terms: Sequence[str]
    in_title: bool = False


class AnyOf(NamedTuple):
    parts: Sequence["Match"]


class AllOf(NamedTuple):
    parts: Sequence["Match"]


Match = Phrase | AnyOf | AllOf


class Links(NamedTuple):
    outgoing: list[str]
    unresolved: list[str]
    backlinks: list[str]


class Issue(NamedTuple):
    """Why a file cannot be used as a record."""

    path: str
    reason: str
    same_id_as: str | None = None


class Change(NamedTuple):
    """One file's bytes before and after. None means that there is no file."""

    path: str
    before: bytes | None
    after: bytes | None
    moved_from: str | None = None
    """The file whose permissions and time this one takes over."""

    modified_ns: int | None = None
    """The time to give a file that comes from an archive."""


class Index(Protocol):
    """The vault at one moment."""

    def locate(self, key: str) -> list[str]:
        """The paths of the records with this id, or else with this short code."""

    def copies(self, path: str) -> list[Record]:
        """The other files that claim this record's id."""

    def at(self, path: str) -> Record | None: ...

    def listed(self, where: Where, order: Order, limit: int, offset: int) -> list[Record]: ...

    def count_by_type(self, where: Where) -> dict[str, int]: ...

    def max_excluded(self, where: Where) -> int:
        """A cheap upper bound on how many of its namespaces' records the filter rejects."""

    def namespaces(self) -> list[str]: ...

    def issues(self) -> list[Issue]: ...

    def matching(
        self, where: Where, query: str, limit: int, offset: int, still_typing: bool
    ) -> list[Record]:
        """Records that hold every term. A hit counts 3 in the title and 1 in the content."""

    def frequencies(self, namespaces: Sequence[str], matches: Sequence[Match]) -> list[int]:
        """For each match, how many records of these namespaces have it."""

    def find(self, where: Where, match: Match | None, limit: int, ranked: bool = True) -> list[Row]:
        """The best matches by BM25 if `ranked`, else the last indexed, which is quicker."""

    def among(self, where: Where, rows: Sequence[Row]) -> list[Row]:
        """Those of these rows that pass the filter, in the order given."""

    def load(self, rows: Sequence[Row]) -> dict[Row, Record]: ...

    def resolve(self, target: str, source: str) -> str | None:
        """The path that a link in the file `source` leads to."""

    def links(self, path: str) -> Links:
        """Even a path with no file has backlinks: the links that spell it out."""

    def may_be_private(self, path: str) -> bool:
        """True for a private record, a copy of one, and a record's path that cannot be read."""


class Meaning(Protocol):
    """One question's embedding, beside the records'."""

    def nearest(self) -> list[Row]:
        """Records that may be close, roughly best first."""

    def similarities(self, rows: Sequence[Row]) -> dict[Row, list[float]]:
        """The cosine of each text of `to_embed`, for the records that are embedded."""


class Embedding(Protocol):
    """The work of embedding records, as `setup`, `doctor` and `vault reindex` see it."""

    failure: str | None

    def load(self, may_download: bool) -> bool:
        """Load the model if that is possible. If not, `failure` says why."""

    def embed_new(self, deadline: "Deadline", progress: Progress | None = None) -> None: ...

    def not_embedded(self) -> int: ...

    def drop_unused(self) -> None: ...

    def caveat(
        self, namespaces: Sequence[str], has_records: Callable[[], object]
    ) -> str | None: ...


class Backend(Protocol):
    """One call's connection to a store. Whatever waits here ends at that call's deadline.

    The defaults suit an index that is never behind its files, and writers who are always alone.
    """

    embedder: Embedding | None
    """None if search by meaning is switched off or not installed."""

    has_parallel_writers: bool = False
    """Whether others can write while this call is locked. If not, `lock` has nothing to do."""

    def place_of(self, path: str = "") -> str:
        """Where a person finds this file, or else the vault."""

    @property
    def is_partial(self) -> bool:
        """Whether this call chose to go on with an index that is not complete."""
        return False

    def catch_up(
        self, seconds: float | None, progress: Progress | None = None, or_partial: bool = False
    ) -> bool:
        """Index for at most `seconds`, and say whether that was enough.

        With `or_partial`, later reads answer from what is indexed instead of waiting for more.
        With no limit, as before a long command lists its work, a killed write is undone first.
        """
        return True

    def glance(self, seconds: float, namespaces: Sequence[str] = ()) -> None:
        """Like `catch_up` with `or_partial`, but it may leave an edited record where it ranked.

        The records that later reads give out are still as they are stored now. Given
        `namespaces`, it also looks for edits that bring a record in, such as a pin, there first.
        """
        return

    def rebuild(self, progress: Progress | None = None) -> None: ...

    def ask(self, question: Callable[[Index], T]) -> T:
        """Answer from one snapshot. `question` runs again if the index is replaced meanwhile."""

    def meaning(self, query: str, namespaces: Sequence[str]) -> Meaning | None:
        """Start embedding a question. None without a model."""

    def meaning_caveat(self, where: Where) -> str | None:
        """Why the last search could not match every record by meaning, if so."""
        if self.embedder is None:
            return None
        return self.embedder.caveat(
            where.namespaces, lambda: self.ask(lambda index: index.find(where, None, 1))
        )

    def read(self, path: str) -> tuple[bytes, int] | None:
        """A file's bytes and time in nanoseconds. Raises Unusable for what is no plain file."""

    def read_whole(self, path: str) -> tuple[bytes, int] | None:
        """Like `read`, without its size limit: for attachments."""

    def paths(self) -> list[str]:
        """Every file, the trash's too. Other names that begin with a dot are left out."""

    def stamps(self, folder: str) -> dict[str, str]:
        """The files under a folder, each with a text that changes when it is written."""

    def erase_traces(self, purged_ids: Sequence[str]) -> None:
        """Make sure that none of our own copies of these records, or of removed text, is left."""

    def exists(self, path: str) -> bool: ...

    def trashed(self) -> dict[str, float]:
        """When each Markdown file came into the trash, by its path, the last forgotten first."""

    def frozen(self) -> "AbstractContextManager[object]":
        """Read every file as it was at one moment."""

    def locked(self, reads: bool, alone: bool = False) -> "AbstractContextManager[None]":
        """One write. No other writer changes a live file that it has read or found missing.

        With `alone`, no other writer changes anything. Without `reads`, this does not wait for
        the index.
        """

    def lock(self, name: str) -> None:
        """While locked, take turns with the other writers that lock this name."""
        return

    def try_lock(self, name: str) -> bool:
        """Like `lock`, but False at once if another writer has the name."""
        return True

    def commit(self, changes: Sequence[Change]) -> None:
        """While locked, make all of the changes or none. They are durable once the lock ends."""
