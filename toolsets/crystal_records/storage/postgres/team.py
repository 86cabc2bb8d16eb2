"""The tokens, the global notes, the activity log and the health check of a team's servers."""

import json
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from dataclasses import asdict, fields, replace

from psycopg.rows import class_row

from crystal_host import CallRecord, Context, Deadline, Host, HostError, Resource, Token
from crystal_records.notes import Check, Note, Notes, file_for, in_trash, name_of
from crystal_records.storage.postgres.connection import Connection
from crystal_records.storage.postgres.database import Database, open_database

PATIENCE_SECONDS = 10
# Shorter than the HTTP gate's own wait for the health check.
HEALTH_SECONDS = 1.8

KEPT_CALLS = 100_000
MAX_WAITING = 10_000
"""While the database is down, this many calls wait in memory. Older ones are dropped."""

WRITE_EVERY_SECONDS = 0.5
CLOSING_SECONDS = 1

_ADD_CALLS = "INSERT INTO activity (call) SELECT unnest(%s::text[])::json"
_TRIM_CALLS = "DELETE FROM activity WHERE number <= (SELECT max(number) FROM activity) - %s"
_LAST_CALLS = """
SELECT call FROM (SELECT * FROM activity ORDER BY number DESC LIMIT %s) AS latest ORDER BY number
"""

_ALL_TOKENS = """
SELECT name, sha256, created, read_only, private, repos, expires FROM tokens ORDER BY number
"""
_ADD_TOKEN = """
INSERT INTO tokens (name, sha256, created, read_only, private, repos, expires)
VALUES (%(name)s, %(sha256)s, %(created)s, %(read_only)s, %(private)s, %(repos)s, %(expires)s)
ON CONFLICT (name) DO NOTHING
"""

_LIVE = "file NOT LIKE '.%'"


class Team:
    """The shared state, on the connections that the vault uses."""

    def __init__(self, host: Host) -> None:
        self._context = host.context("vault")

    @property
    def database(self) -> Database:
        return self._context.use(open_database)

    def tokens(self) -> "DatabaseTokens":
        return DatabaseTokens(self.database)

    def notes(self, deadline: Deadline) -> "DatabaseNotes":
        return DatabaseNotes(self.database, deadline)

    def activity(self) -> "ActivityLog":
        # What is opened first is closed last, and the log needs the database to its end.
        self._context.use(open_database)
        return self._context.use(_open_activity)

    def health_problem(self) -> str | None:
        """Anyone may read this, so it names neither the database nor the cause."""
        try:
            with self.database.connection(Deadline(HEALTH_SECONDS), snapshot=True):
                return None
        except HostError:
            return "The server cannot use its database. `crystal-host doctor` there says why."


class ActivityLog:
    """The calls of all replicas. A thread writes them, so no call waits or fails for it."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._waiting: deque[CallRecord] = deque(maxlen=MAX_WAITING)
        self._unwritten: list[CallRecord] = []
        self._writing = threading.Lock()
        self._closing = threading.Event()
        self._writer = threading.Thread(target=self._keep_writing, daemon=True)
        self._writer.start()

    def add(self, record: CallRecord) -> None:
        self._waiting.append(record)

    def recent(self, limit: int) -> list[CallRecord]:
        """The last `limit` calls, oldest first."""
        self._write()
        with self._database.connection(Deadline(PATIENCE_SECONDS), snapshot=True) as connection:
            rows = connection.execute(_LAST_CALLS, [min(limit, KEPT_CALLS)]).fetchall()
        # A replica of a later release may log more about a call.
        known = {field.name for field in fields(CallRecord)}
        calls = [CallRecord(**{key: call[key] for key in known & call.keys()}) for (call,) in rows]
        # Replicas write in batches, so the table's order is only roughly that of the calls.
        return sorted(calls, key=lambda call: call.time)

    def close(self) -> None:
        self._closing.set()
        self._writer.join(CLOSING_SECONDS)

    def _keep_writing(self) -> None:
        is_closing = False
        while not is_closing:
            is_closing = self._closing.wait(WRITE_EVERY_SECONDS)
            with suppress(HostError):
                self._write()

    def _write(self) -> None:
        with self._writing:
            arrived = [self._waiting.popleft() for _ in range(len(self._waiting))]
            self._unwritten = [*self._unwritten, *arrived][-MAX_WAITING:]
            if not self._unwritten:
                return
            with self._database.connection(Deadline(PATIENCE_SECONDS)) as connection:
                connection.execute(
                    _ADD_CALLS, [[json.dumps(vars(call)) for call in self._unwritten]]
                )
                connection.execute(_TRIM_CALLS, [KEPT_CALLS])
            self._unwritten = []


class DatabaseTokens:
    """The tokens' hashes. The host's `TokenStore` says what the methods mean."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def all(self) -> list[Token]:
        with self._database.connection(Deadline(PATIENCE_SECONDS), snapshot=True) as connection:
            tokens = connection.cursor(row_factory=class_row(Token)).execute(_ALL_TOKENS)
            return [replace(token, repos=tuple(token.repos)) for token in tokens]

    def add(self, token: Token) -> bool:
        columns = {**asdict(token), "repos": list(token.repos)}
        with self._database.connection(Deadline(PATIENCE_SECONDS)) as connection:
            return bool(connection.execute(_ADD_TOKEN, columns).rowcount)

    def remove(self, name: str) -> bool:
        if not name.isascii():
            return False
        with self._database.connection(Deadline(PATIENCE_SECONDS)) as connection:
            return bool(connection.execute("DELETE FROM tokens WHERE name = %s", [name]).rowcount)


@Resource
def _open_activity(context: Context) -> Iterator[ActivityLog]:
    with closing(ActivityLog(context.use(open_database))) as log:
        yield log


class DatabaseNotes(Notes):
    """The global notes for one call, whose `deadline` ends its reads. `Notes` has the rules."""

    def __init__(self, database: Database, deadline: Deadline) -> None:
        self._database, self._deadline = database, deadline
        self._listed: dict[str, tuple[bytes, int]] = {}

    def names(self) -> list[str]:
        # Whoever lists the notes goes on to read them all, so one query fetches them.
        with self._reading() as connection:
            rows = connection.execute(f"SELECT file, bytes, modified_ns FROM notes WHERE {_LIVE}")
            self._listed = {name_of(file): (data, modified_ns) for file, data, modified_ns in rows}
        return sorted(self._listed)

    def read(self, name: str) -> Note | None:
        stored = self._listed.get(name) or self.read_file(file_for(name))
        return Note.of_file(name, stored[0], stored[1] / 1e9) if stored else None

    def files(self) -> list[str]:
        with self._reading() as connection:
            return [file for (file,) in connection.execute("SELECT file FROM notes ORDER BY file")]

    def place_of(self, file: str) -> str:
        return f"{self._database.name}/notes/{_key(file)}"

    def read_file(self, file: str) -> tuple[bytes, int] | None:
        with self._reading() as connection:
            query = "SELECT bytes, modified_ns FROM notes WHERE file = %s"
            return connection.execute(query, [_key(file)]).fetchone()

    @contextmanager
    def held(self, deadline: Deadline) -> Iterator[Connection]:
        self._listed = {}
        with self._database.connection(deadline) as connection:
            # Writers take turns, so that the limit holds. Readers do not wait for this lock.
            connection.execute("LOCK TABLE notes IN SHARE ROW EXCLUSIVE MODE")
            yield connection

    def _save(
        self, file: str, data: bytes, modified_ns: int | None = None, before_commit: Check = None
    ) -> None:
        if before_commit:
            before_commit()
        self._remove(file)
        modified_ns = time.time_ns() if modified_ns is None else modified_ns
        self._change("INSERT INTO notes VALUES (%s, %s, %s)", _key(file), data, modified_ns)

    def _move_to_trash(self, file: str, place: str) -> None:
        self._change("UPDATE notes SET file = %s WHERE file = %s", _key(place), _key(file))

    def _remove(self, file: str) -> None:
        self._change("DELETE FROM notes WHERE file = %s", _key(file))

    def _change(self, sql: str, *values: object) -> None:
        self._listed = {}
        with self._database.connection(self._deadline) as connection:
            connection.execute(sql, values)

    def _reading(self) -> AbstractContextManager[Connection]:
        return self._database.connection(self._deadline, snapshot=True)


def _key(file: str) -> str:
    return file if in_trash(file) else file_for(name_of(file))
