"""One database as a process holds it open, and the transactions that calls make in it."""

import re
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from weakref import WeakSet

import psycopg
from psycopg import errors
from psycopg.pq import TransactionStatus

from crystal_host import Context, Deadline, Resource, ToolError
from crystal_records.storage.postgres import schema
from crystal_records.storage.postgres.connection import Address, Connection, Pool

POOL_SIZE = 10
COMMIT_SECONDS = 10
PREPARE_AFTER_USES = 5

# These last for one transaction, so they also suit a pooler that shares sessions. The user's own
# search path follows ours, because pgvector is somewhere in it. The timeout frees the locks of a
# replica that has frozen. The planner cannot tell how few of all records hold one repo's words, so
# it would scan whole tables, compile queries and start workers for what an index finds at once.
# A commit must be on disk before a tool acknowledges it, whatever the server's default.
_SETTINGS = f"""
SELECT set_config('search_path', concat_ws(',', '{schema.NAME}',
                  nullif(current_setting('search_path'), '')), true),
       set_config('idle_in_transaction_session_timeout', '60s', true),
       set_config('synchronous_commit',
                  replace(current_setting('synchronous_commit'), 'off', 'local'), true),
       set_config('enable_seqscan', 'off', true), set_config('jit', 'off', true),
       set_config('max_parallel_workers_per_gather', '0', true)
"""
_SESSION_AND_VERSION = f"pg_backend_pid(), number FROM {schema.NAME}.version"

# A failure to connect has no SQLSTATE, so only its words tell that waiting will not mend it.
_REFUSED_LOGIN = re.compile(r"password|authentication failed|pg_hba|does not exist|not permitted")

CONFLICTS = (errors.DeadlockDetected, errors.SerializationFailure)


class DatabaseDown(ToolError):
    """The database cannot be reached."""


class Conflict(ToolError):
    """The database rolled a transaction back so that another could go on."""

    def __init__(self, follows_a_commit: bool) -> None:
        undone = "the last change was not made" if follows_a_commit else "nothing was changed"
        super().__init__(f"Another call was changing the same records, so {undone}. Try again.")
        self.can_run_again = not follows_a_commit


class Database:
    def __init__(self, address: str, size: int = POOL_SIZE) -> None:
        """Nothing is connected until the first transaction."""
        parsed = Address(address)
        self.name = parsed.name
        self._pool = Pool(parsed.conninfo, size)
        self._this_thread = threading.local()
        self._was_opened = False
        self._have_committed: WeakSet[Deadline] = WeakSet()
        """The calls that must not run again, each known by its deadline."""

    @contextmanager
    def connection(self, deadline: Deadline, snapshot: bool = False) -> Iterator[Connection]:
        """One transaction, committed if the block ends well and in time. Failures are ToolErrors.

        With `snapshot`, all of its statements see the same moment; otherwise each sees what is
        committed when it starts. A block inside another on the same thread joins that one's
        transaction, so that no call waits for a second connection while it holds one.
        """
        if enclosing := getattr(self._this_thread, "connection", None):
            # A failure ends the whole transaction, so only the outer block may turn it into a
            # ToolError, which code in between might catch.
            yield enclosing
            return
        with self._plain_errors(deadline):
            connection = self._this_thread.connection = self._begin(deadline, snapshot)
            try:
                yield connection
                if not snapshot:
                    deadline.check()
                self._commit(connection, may_have_written=not snapshot)
                if not snapshot:
                    self._have_committed.add(deadline)
            finally:
                self._this_thread.connection = None
                self._pool.release(connection)

    def close(self) -> None:
        self._pool.close()

    def _begin(self, deadline: Deadline, snapshot: bool) -> Connection:
        level = "REPEATABLE READ" if snapshot else "READ COMMITTED"
        opening = f"BEGIN ISOLATION LEVEL {level}; {_SETTINGS}, {_SESSION_AND_VERSION}"
        try:
            connection, results = self._pool.begin(opening, deadline)
        except errors.UndefinedTable:
            if self._was_opened:
                raise ToolError(
                    f"The vault's tables have gone from the database at {self.name}. Restore "
                    "them, or restart crystal-host to begin an empty vault."
                ) from None
        else:
            results.nextset()
            session, version = max((row[-2:] for row in results), default=(None, 0))
            # Prepared statements halve the cost of a save, but stay in one session, which a pooler
            # keeps changing. A pooler gives itself away by making up the session's process id.
            is_direct = session == connection.info.backend_pid
            connection.prepare_threshold = PREPARE_AFTER_USES if is_direct else None
            if version == len(schema.STEPS):
                self._was_opened = True
                return connection
            self._pool.release(connection)
            schema.check(version)
        self._upgrade(deadline)
        return self._begin(deadline, snapshot)

    def _upgrade(self, deadline: Deadline) -> None:
        connection, _ = self._pool.begin(
            f"BEGIN ISOLATION LEVEL READ COMMITTED; {_SETTINGS}", deadline
        )
        try:
            schema.upgrade(connection)
            connection.commit()
        finally:
            self._pool.release(connection)

    def _commit(self, connection: Connection, may_have_written: bool) -> None:
        if connection.info.transaction_status != TransactionStatus.INTRANS:
            # PostgreSQL would answer COMMIT by rolling back, without an error.
            raise ToolError("A database statement failed, so nothing was changed. Try again.")
        # Once COMMIT is sent, its answer is worth a wait even if the call runs out of time.
        connection.deadline = Deadline(COMMIT_SECONDS)
        try:
            connection.commit()
        except (psycopg.Error, ToolError):
            if not (connection.closed and may_have_written):
                raise
            raise DatabaseDown(
                f"The connection to the database at {self.name} broke while saving, so it is "
                "unknown whether the change was saved. Look before you repeat it."
            ) from None

    @contextmanager
    def _plain_errors(self, deadline: Deadline) -> Iterator[None]:
        try:
            yield
        except CONFLICTS:
            raise Conflict(follows_a_commit=deadline in self._have_committed) from None
        except psycopg.Error as error:
            reason = error.diag.message_primary or str(error).partition("\n")[0]
            reason = " ".join(reason.rpartition("failed: ")[2].split()).rstrip(".")
            # Classes 08 and 57 are a lost connection and a server that is stopping.
            is_lost = (error.sqlstate or "08").startswith(("08", "57P"))
            if is_lost and isinstance(error, psycopg.OperationalError):
                raise DatabaseDown(self._why_unreachable(reason)) from None
            message = f"The database at {self.name} reported an error: {reason}."
            if isinstance(error, errors.InsufficientPrivilege):
                message += f" The role must own the database, or the schema {schema.NAME} in it."
            raise ToolError(message) from None

    def _why_unreachable(self, reason: str) -> str:
        if _REFUSED_LOGIN.search(reason):
            return (
                f"The database at {self.name} refused the login: {reason}. Check the names in "
                "settings.vault.database, and the password there, in PGPASSWORD or in ~/.pgpass."
            )
        return (
            f"The database at {self.name} cannot be reached: {reason}. Try again when it is "
            "back, or check settings.vault.database."
        )


@Resource
def open_database(context: Context) -> Iterator[Database]:
    # Tokens and notes are in the database even where the vault set is off, and has no settings.
    address = str(context.host.given_settings("vault").get("database"))
    with closing(Database(address)) as database:
        yield database
