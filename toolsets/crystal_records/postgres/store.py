"""A vault in a database, as a process holds it open."""

from collections.abc import Iterator
from dataclasses import dataclass

from crystal_host import Context
from crystal_records.postgres.database import Database, open_database


@dataclass(frozen=True, eq=False)
class DatabaseStore:
    database: Database


def database_store(context: Context) -> Iterator[DatabaseStore]:
    yield DatabaseStore(context.use(open_database))
