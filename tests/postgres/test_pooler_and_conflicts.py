"""A vault behind PgBouncer, and transactions that the database rolls back."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from crystal_host import Deadline
from crystal_records.storage import team_of
from vault.helpers import configure, save

pytestmark = pytest.mark.postgres_only

# A sequence counts the tries, because no rollback undoes it.
REFUSE = """
CREATE SEQUENCE crystal_host.tries;
CREATE FUNCTION crystal_host.refuse() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE try bigint := nextval('crystal_host.tries');
BEGIN
    IF try BETWEEN {first} AND {last} THEN RAISE {error}; END IF;
    RETURN NEW;
END $$;
CREATE CONSTRAINT TRIGGER refuse AFTER INSERT ON crystal_host.{table} INITIALLY {when}
FOR EACH ROW EXECUTE FUNCTION crystal_host.refuse()
"""
TOOLS = '''
import threading

from crystal_host import Context
from crystal_records import Settings, Vault, open_store

__all__ = ["Settings", "open_store", "retitle", "two_risks"]
both_hold_one, started = threading.Barrier(2), set()


def retitle(call: Context, first: str, second: str) -> str:
    """Change two records, while another call changes them in the other order."""
    with Vault(call).writing() as writer:
        writer.update(writer.load(first), {"title": first})
        if first not in started:
            started.add(first)
            both_hold_one.wait(20)
        writer.update(writer.load(second), {"title": first})
    return "Done"


def two_risks(call: Context, nested: bool) -> str:
    """Save twice."""
    vault = Vault(call)
    if nested:
        call.call("remember", {"title": "First", "content": "Saved by another tool"})
    for title in ["Second"] if nested else ["First", "Second"]:
        with vault.writing() as writer:
            writer.create(vault.namespace(), "risk", {"title": title, "agent": "me"}, title)
    return "Done"
'''


@pytest.fixture(autouse=True)
def tools(box):
    configure(box, semantic=False)
    box.add_set("pairs", TOOLS, dataOf="vault", approval="always")


@pytest.fixture
def refuse(box, postgres):
    """Have the database roll back these inserts, at once or at their commit."""

    def install(first, last, when, error="deadlock_detected", table="files"):
        assert box.stored() == {}
        postgres.sql(REFUSE.format(first=first, last=last, when=when, error=error, table=table))

    return install


def test_nothing_fails_behind_pgbouncer_in_transaction_mode(box, postgres):
    def work(number):
        box.ok("update_memory", id=save(box), title=f"Kiln {number}")
        box.ok("memory_write", name=f"note-{number}", title="Kiln", body="Hot", scope="global")
        assert "Kiln" in box.ok("recall", query=f"Kiln {number}")

    with postgres.pooled() as box.database, ThreadPoolExecutor(8) as threads:
        configure(box, semantic=False)
        assert box.stored() == {}
        list(threads.map(work, range(40)))
        box.command("token", "new", "ana")
        box.command("vault", "reindex")
        assert len(box.stored()) == 40
        box.close()


def test_a_direct_connection_still_prepares_its_statements(box):
    for _ in range(10):
        save(box)
    with team_of(box.host).database.connection(Deadline()) as connection:
        assert connection.execute("SELECT FROM pg_prepared_statements").rowcount


def test_both_sides_of_a_deadlock_succeed(box):
    keys = [save(box), save(box)]

    def retitle(order):
        return box.ok("retitle", first=order[0], second=order[1])

    with ThreadPoolExecutor(2) as threads:
        assert list(threads.map(retitle, [keys, keys[::-1]])) == ["Done", "Done"]


@pytest.mark.parametrize("when", ["IMMEDIATE", "DEFERRED"])
@pytest.mark.parametrize("error", ["deadlock_detected", "serialization_failure"])
def test_a_save_that_is_rolled_back_is_made_once(box, refuse, when, error):
    refuse(1, 3, when, error)
    box.ok("remember", title="Kiln", content="Fires at cone six")
    assert len(box.stored()) == 1


def test_a_write_outside_a_tool_is_retried_too(box, refuse):
    refuse(1, 2, "IMMEDIATE", table="index_files")
    box.plant({"a.md": "Now"})
    assert box.stored() == {"a.md": b"Now"}


@pytest.mark.parametrize("nested", [False, True])
def test_a_committed_write_is_never_repeated(box, refuse, nested):
    refuse(2, 2, "DEFERRED")
    assert "Try again" in box.error("two_risks", nested=nested)
    assert len(box.stored()) == 1


def test_a_conflict_that_lasts_is_reported(box, refuse):
    refuse(1, 1000, "IMMEDIATE")
    assert "nothing was changed" in box.error("remember", title="Kiln", content="Fires at cone six")
    assert box.stored() == {}
