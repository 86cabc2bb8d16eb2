"""Reading and changing the vault's files: one writer at a time, and all of an operation or none.

An operation on several files first records how to undo itself. Removing that journal is its
commit, so a journal that the next writer finds belongs to an operation nobody was told of.
"""

import base64
import json
import logging
import os
import platform
import stat
import threading
import time
import uuid
from collections import deque
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from crystal_host import (
    Deadline,
    ToolError,
    atomic_write,
    locked,
    make_dirs,
    retry_while_open,
    short_hash,
    sync_dir,
)
from crystal_records.backend import Change
from crystal_records.markdown.document import MAX_BYTES, Document
from crystal_records.markdown.frontmatter import Unusable
from crystal_records.model.record import KINDS

STATE = ".agent-mem-vault"
UNDONE = f"{STATE}/undone"
TURN_POLL_SECONDS = 0.25

log = logging.getLogger(__name__)


class Disk:
    def __init__(self, root: Path, identity: "Identity | None" = None) -> None:
        self.root, self.identity = root, identity
        self._staging = root / STATE / "tmp"
        self._turns = Turns()

    @contextmanager
    def lock(self, deadline: Deadline) -> Iterator[list[str]]:
        """Hold the vault's lock. Yields the paths that were put back after an earlier crash."""
        try:
            # Threads queue here, so that only processes poll the file.
            with self._turns.take(deadline):
                self.check_identity()
                self._prepare()
                with locked(self.root / STATE / "lock", deadline, "the vault"):
                    # The vault may have gone while this writer waited for its turn.
                    self.check_identity()
                    if self.identity:
                        self.identity.establish()
                    for leftover in os.listdir(self._staging):
                        with suppress(OSError):
                            (self._staging / leftover).unlink()
                    yield self._undo(after_crash=True)
        except OSError as error:
            raise ToolError(
                f"Could not write to the vault at {self.root}: {error.strerror or error}. "
                "Check that it is writable and that its disk has space. Nothing was saved."
            ) from None

    def check_identity(self) -> None:
        if self.identity:
            self.identity.check()

    @property
    def _journal(self) -> Path:
        """Named for this machine's copy of the vault, since a cloud drive delivers others' too."""
        folder = self.root / STATE
        here = f"{platform.node()} {folder.stat().st_ino}".encode(errors="replace")
        return folder / f"journal-{short_hash(here, 16)}.json"

    @property
    def has_journal(self) -> bool:
        """Whether an operation is under way, or was killed halfway."""
        return (self.root / STATE).is_dir() and self._journal.exists()

    def commit(self, changes: Sequence[Change], deadline: Deadline) -> None:
        """Make the changes durable. The lock must be held."""
        if len(changes) == 1:
            self._write(changes[0], deadline)
            return
        journal = json.dumps([_undo_entry(change) for change in changes])
        atomic_write(self._journal, journal.encode(), staging=self._staging)
        untouched = {change.path for change in changes}
        try:
            for change in changes:
                self._write(change, deadline)
                untouched.discard(change.path)
            deadline.check()
        except BaseException as error:
            # The next writer tries again if this fails. An interrupt may come after a rename.
            with suppress(OSError, ToolError):
                self._undo(untouched if isinstance(error, Exception) else ())
            raise
        self._end_journal()

    def _prepare(self) -> None:
        make_dirs(self._inside(f"{STATE}/tmp"))
        # Checked each time, since a crash or a full disk may have left it empty.
        ignore = self._inside(f"{STATE}/.gitignore")
        if not (ignore.exists() and ignore.stat().st_size):
            ignore.write_text("*\n")

    def _inside(self, path: str) -> Path:
        """The file at a path that leads through no link, since scans do not follow links."""
        name = str(self.root)
        for part in path.split("/"):
            name = os.path.join(name, part)
            if part == ".." or not name.startswith(str(self.root)) or os.path.islink(name):
                raise ToolError(f"{name} is a link that the vault will not follow. Remove it.")
        return Path(name)

    def read(self, path: str) -> bytes | None:
        """A file's bytes, or None if it is missing. Refuses a path that leads through a link."""
        try:
            return self._inside(path).read_bytes()
        except FileNotFoundError:
            return None

    def _write(self, change: Change, deadline: Deadline) -> None:
        target = self._inside(change.path)
        mode, moved = 0o600, None
        if change.moved_from:
            moved = self._inside(change.moved_from).stat()
            mode = stat.S_IMODE(moved.st_mode)
        elif change.before is not None and change.after is not None and target.exists():
            mode = stat.S_IMODE(target.stat().st_mode)
            if not os.access(target, os.W_OK):
                raise ToolError(f"{change.path} is read-only. Make it writable first.")

        def last_look() -> None:
            deadline.check()
            # An editor takes no lock.
            if self.read(change.path) != change.before:
                raise ToolError(f"{change.path} was changed while updating it; try again.")

        def remove() -> None:
            last_look()
            target.unlink()

        if change.after is None:
            retry_while_open(remove)
            sync_dir(target.parent)
            return
        atomic_write(
            target, change.after, mode=mode, staging=self._staging, before_commit=last_look
        )
        if moved:
            # A record without a date of its own is dated by its file.
            os.utime(target, ns=(moved.st_atime_ns, moved.st_mtime_ns))
        elif change.modified_ns is not None:
            os.utime(target, ns=(change.modified_ns, change.modified_ns))

    def _undo(self, untouched: Collection[str] = (), after_crash: bool = False) -> list[str]:
        if not self._journal.exists():
            return []
        try:
            entries = [
                (
                    entry["path"],
                    entry["after"],
                    None if entry["before"] is None else base64.b64decode(entry["before"]),
                )
                for entry in json.loads(self._journal.read_bytes())
                if entry["path"] not in untouched
            ]
        except (ValueError, LookupError, TypeError):
            raise ToolError(f"{self._journal} is damaged. Delete it to write again.") from None
        now = {path: self.read(path) for path, _, _ in entries}
        ours = [(path, before) for path, after, before in entries if digest_of(now[path]) == after]
        # A file that a person has edited since stays, and so does any new record it may point to.
        edited = [
            now[path]
            for path, after, before in entries
            if now[path] != before and digest_of(now[path]) != after
        ]
        if after_crash:
            self._set_aside({path: now[path] for path, _ in ours})
        # New files go first, which makes room if the disk is full.
        for path, before in sorted(ours, key=lambda entry: entry[1] is not None):
            if before is not None:
                self._write(Change(path, now[path], before), Deadline())
            elif not any(_may_link(data, path) for data in edited):
                retry_while_open(self._inside(path).unlink)
                sync_dir((self.root / path).parent)
        self._end_journal()
        return list(now)

    def _set_aside(self, files: dict[str, bytes | None]) -> None:
        """Keep what an undo removes. A backup may have brought back a journal that was done."""
        folder = f"{UNDONE}/{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(2).hex()}"
        for path, data in files.items():
            if data is not None:
                atomic_write(self._inside(f"{folder}/{path}"), data, staging=self._staging)
        if any(files.values()):
            log.warning("An interrupted write was undone. Its files are in %s.", self.root / folder)

    def _end_journal(self) -> None:
        retry_while_open(self._journal.unlink)
        sync_dir(self._journal.parent)


class Turns:
    """A lock that serves a process's threads in the order in which they came.

    A plain lock will not do: a waiter that wakes to check its deadline loses its place.
    """

    def __init__(self) -> None:
        self._changing = threading.Lock()
        self._queue: deque[threading.Event] = deque()

    @contextmanager
    def take(self, deadline: Deadline) -> Iterator[None]:
        turn = threading.Event()
        with self._changing:
            self._queue.append(turn)
            self._queue[0].set()
        try:
            while not turn.wait(TURN_POLL_SECONDS):
                deadline.check()
            yield
        finally:
            with self._changing:
                self._queue.remove(turn)
                if self._queue:
                    self._queue[0].set()


class OtherHomes:
    """Notices that a home with an index of its own has written. Used under the vault's lock.

    Its writes reach our index only through the watcher, which is too late for a decision made under
    the lock. So each home leaves a new random mark in the vault whenever it writes.
    """

    def __init__(self, root: Path, cache: Path) -> None:
        self._folder = root / STATE / "homes"
        self._own = short_hash(os.fsencode(f"{platform.node()} {cache}"), 16)
        self.seen: dict[str, bytes] = {}

    def announce_write(self) -> None:
        with suppress(OSError):
            make_dirs(self._folder)
            # Written in place: truncating a file makes some file systems flush it.
            mark = os.open(self._folder / self._own, os.O_WRONLY | os.O_CREAT, 0o600)
            with open(mark, "wb", buffering=0) as file:
                file.write(os.urandom(8).hex().encode())

    def marks(self) -> dict[str, bytes]:
        with suppress(OSError):
            others = (path for path in self._folder.iterdir() if path.name != self._own)
            return {path.name: path.read_bytes() for path in others if path.is_file()}
        return {}


def read_bytes(root: Path, path: str) -> tuple[bytes, os.stat_result]:
    """A regular file's bytes, up to just past the size limit."""
    name = os.path.join(root, path)
    status = os.lstat(name)
    if stat.S_ISLNK(status.st_mode):
        inside = Path(os.path.realpath(name)).is_relative_to(root)
        raise Unusable("is a symbolic link" if inside else "resolves outside the vault")
    if not stat.S_ISREG(status.st_mode):
        raise Unusable("unreadable: not a regular file")
    with open(name, "rb") as file:
        data = file.read(MAX_BYTES + 1) if status.st_size > MAX_BYTES else file.read()
        # Asked again, since an editor may have saved in between.
        return data, os.fstat(file.fileno())


def read_document(root: Path, path: str) -> Document | None:
    """A file's frontmatter and body, or None if it is missing or unusable."""
    with suppress(OSError, Unusable):
        return Document.parse(read_bytes(root, path)[0])
    return None


def _undo_entry(change: Change) -> dict[str, str | None]:
    before = None if change.before is None else base64.b64encode(change.before).decode()
    return {"path": change.path, "before": before, "after": digest_of(change.after)}


def _may_link(data: bytes | None, path: str) -> bool:
    """Whether a file may link to `path`. One that is gone may only have been moved."""
    name = Path(path).stem
    return data is None or any(
        name.encode(code) in data for code in ("utf-8", "utf-16-le", "utf-16-be")
    )


def digest_of(data: bytes | None) -> str | None:
    return None if data is None else short_hash(data, 64)


# Telling a vault that has gone missing from one that is new and empty


class VaultMissing(ToolError):
    """The folder is not the vault that was there before."""

    def __init__(self, cause: str) -> None:
        super().__init__(
            f"{cause} Nothing was read or saved. Connect its drive, or if it has moved, run "
            "`crystal-host config set settings.vault.path FOLDER`. To go on with this folder as "
            "it is, or to start anew, run `crystal-host vault init`."
        )


class Identity:
    """The first write puts an id in the vault, and the home remembers the id seen at that path."""

    def __init__(self, root: Path, named: Path, memory: Path) -> None:
        """`named` is the path as the settings spell it, which may be a link to `root`."""
        self._root = root
        # Ids are file names, so a cloud drive keeps both if two machines each make one.
        self._ids = root / STATE / "identity"
        self._memory = memory / short_hash(os.fsencode(named), 16)
        self._confirmed: str | None = None
        self._last_seen_record = ""

    def check(self) -> None:
        """Raise VaultMissing unless the folder is the known vault, or none was ever known here."""
        if self._confirmed and os.path.exists(self._confirmed):
            return
        self._confirmed = None
        known, present = self._known(), self._present()
        if known and present and known not in present:
            raise VaultMissing(f"Another vault than before is at {self._root}.")
        if present:
            self._remember(known or present[0], known)
        elif self._has_records():
            # A clone, a restored backup and a vault of release 0.1 have records but no id.
            self._remember("", known)
        elif known or (known == "" and {*self._folders()} <= {"lost+found"}):
            raise VaultMissing(f"The vault at {self._root} is missing.")

    def establish(self) -> None:
        """Give the vault an id if it has none. The vault's lock must be held."""
        if not self._confirmed and not self._present():
            new = uuid.uuid4().hex
            atomic_write(self._ids / new, b"This file's name identifies the vault.\n")
            self._remember(new, self._known())

    def forget(self) -> None:
        self._confirmed = None
        self._memory.unlink(missing_ok=True)

    def _known(self) -> str | None:
        """The id that was seen here: "" for a vault without one, and None if there was no vault."""
        try:
            return self._memory.read_text("ascii", "replace").strip()
        except OSError:
            return None

    def _remember(self, vault_id: str, known: str | None) -> None:
        self._confirmed = str(self._ids / vault_id) if vault_id else None
        if known != vault_id:
            with suppress(OSError):
                atomic_write(self._memory, vault_id.encode())

    def _present(self) -> list[str]:
        with suppress(OSError):
            return sorted(name for name in os.listdir(self._ids) if name.isalnum())
        return []

    def _has_records(self) -> bool:
        # This runs before every question to the index, and listing a large folder is slow.
        if os.path.lexists(self._last_seen_record):
            return True
        for folder in self._folders():
            for kind in KINDS:
                with suppress(OSError), os.scandir(self._root / folder / kind) as entries:
                    for entry in entries:
                        if entry.name.lower().endswith(".md"):
                            self._last_seen_record = entry.path
                            return True
        return False

    def _folders(self) -> list[str]:
        with suppress(OSError), os.scandir(self._root) as entries:
            return [entry.name for entry in entries if entry.is_dir() and entry.name[0] != "."]
        return []
