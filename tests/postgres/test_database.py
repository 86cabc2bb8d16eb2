"""Transactions, the schema's versions, and a server that goes away."""

from contextlib import closing

import pytest

from crystal_host import Deadline, ToolError

pytest.importorskip("psycopg_pool", reason="needs the extra `postgres`")

from crystal_records.postgres.database import Database


@pytest.fixture
def database(database_url):
    with closing(Database(database_url)) as opened:
        yield opened


def paths(database):
    with database.connection(Deadline(20), snapshot=True) as connection:
        return [path for (path,) in connection.execute("SELECT path FROM files ORDER BY path")]


def add(connection, path):
    connection.execute("INSERT INTO files (path, bytes, modified_ns) VALUES (%s, '', 0)", [path])


def test_calls_fail_while_the_server_is_down_and_none_fails_after(database, postgres):
    with database.connection(Deadline()) as connection:
        add(connection, "kept")
    postgres.crash()
    for _ in range(2):
        with pytest.raises(ToolError, match="cannot be reached: Connection refused"):
            paths(database)
    postgres.start()
    assert paths(database) == ["kept"]
