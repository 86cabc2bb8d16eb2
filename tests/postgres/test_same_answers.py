"""The PostgreSQL index gives the answers that the folder's gives."""

import json
import random
import threading
from datetime import date
from operator import methodcaller

import pytest

from crystal_host import Deadline
from crystal_records.backend import AllOf, AnyOf, Change, Phrase
from crystal_records.model.files import VaultFile, understand
from crystal_records.model.where import Where
from crystal_records.search.terms import terms
from crystal_records.storage.folder import tables
from crystal_records.storage.folder.database import Database as Sqlite
from crystal_records.storage.folder.queries import VERSION, SqliteIndex

pytest.importorskip("psycopg_pool")

from crystal_records.storage.postgres.database import Database
from crystal_records.storage.postgres.queries import PostgresIndex
from crystal_records.storage.postgres.writing import index_changes, rebuild_index

WORDS = "cache caching retry the the 1 1 C++ c# src/app.py parseInvoice Éclair 検索語 zebra".split()  # noqa: SIM905
NAMESPACES = ["app", "App", "é\0'%s"]
KINDS = ["note", "note", "task", "handoff", "decision"]
LONG = "".join(map(chr, random.Random(0).sample(range(0x4E00, 0x9FFF), 1500)))
NAMES = ["claude", "claude-code", "Worker-1", "worker-2", "a\0b", "a\x01\x01b", LONG]
CHOICES = {
    "agent": NAMES,
    "to": [*NAMES, "any"],
    "owner": NAMES,
    "branch": ["main", "src/app.py", LONG],
    "code": ["mem-1", LONG],
    "visibility": ["private"],
    "validity": ["rejected"],
    "superseded_by": ["x"],
    "read": [True],
    "pinned": [True],
    "importance": [1, 5],
    "priority": [1, 5],
    "revision": [2, 3],
    "status": ["todo", "done", "blocked", "odd\0"],
    "memory_type": ["mistake", "task_archive", "task_archive", "Zed\0"],
    "tags": [["cache"], ["#ops", "zebra"], ["a\0b", LONG]],
    "aliases": [["Nick"], ["deep/Nick", LONG]],
    "topic": ["retry", "a\0b"],
}


class Twins:
    """The same files in both indexes."""

    def __init__(self, folder, database):
        self.database, self.clock = database, 10**18
        self.sqlite = Sqlite(folder, tables.SCHEMA, VERSION)
        self.folder = SqliteIndex(self.sqlite)

    def put(self, path, data):
        self.clock += 1000
        self.put_in_folder(path, data)
        put(self.database, path, data, self.clock)

    def put_in_folder(self, path, data):
        def in_sqlite(db):
            for (n,) in db.execute("SELECT n FROM files WHERE path = ?", [path]).fetchall():
                tables.remove(db, n, is_deleted=True)
            if data is not None:
                file = understand(path, data, self.clock) if ".md" in path else VaultFile(path)
                tables.insert(db, file, "", None)

        self.sqlite.write(in_sqlite)

    def agree(self, question, about=None):
        with self.database.connection(Deadline(), snapshot=True) as connection:
            answer = question(PostgresIndex(connection))
        assert answer == question(self.folder), about
        return answer


def put(database, path, data, modified_ns=1, seconds=None):
    with database.connection(Deadline(seconds)) as connection:
        connection.execute("DELETE FROM files WHERE path = %s", [path])
        if data is not None:
            sql = "INSERT INTO files (path, bytes, modified_ns) VALUES (%s, %s, %s)"
            connection.execute(sql, [path, data, modified_ns])
        index_changes(connection, [Change(path, None, data)])


def markdown(content, **fields):
    fields = {"id": "x", "kind": "note", "namespace": "app"} | fields
    lines = (f"{key}: {json.dumps(value)}\n" for key, value in fields.items())
    return f"---\n{''.join(lines)}---\n{content}\n".encode()


def some_text(rng, most):
    return " ".join(rng.choices(WORDS, k=rng.randint(1, most)))


def some_path(rng):
    return f"{rng.choice(['app', 'web'])}/{rng.choice(KINDS)}/n{rng.randrange(14)}.md"


def some_link(rng):
    path = some_path(rng)
    return rng.choice([path[:-3], path.split("/")[2], f"../{path[4:]}", "nick", "a.png", LONG])


def some_file(rng, path, serial):
    if rng.random() < 0.15:
        return rng.choice([None, None, b"no frontmatter [[n1]]", b"---\n: [\n---\n"])
    fields = {key: rng.choice(values) for key, values in CHOICES.items() if rng.random() < 0.3}
    rare = " ".join(f"w{rng.randrange(12)}" for _ in range(rng.randrange(4)))
    return markdown(
        f"{rng.choice(['Task ', ''])}[[{some_link(rng)}]] {some_text(rng, 12)} {rare}",
        id=f"id{rng.randrange(150)}",
        kind=path.split("/")[1],
        namespace=rng.choice(NAMESPACES),
        title=some_text(rng, 3),
        created=f"2026-01-0{rng.randint(1, 4)}T00:{serial // 60:02}:{serial % 60:02}Z",
        **fields,
    )


def some_filter(rng):
    options = {
        "kinds": [["note"], ["task", "handoff"], ["handoff"], []],
        "not_kinds": [["note"]],
        "agent": NAMES,
        "tags": [["#cache"], ["ops", "zebra"], [LONG]],
        "recipient": NAMES,
        "pending": [True, False],
        "copies_of_private": [False],
        "current": [True],
        "owner": NAMES,
        "id": [f"id{rng.randrange(150)}"],
        "code": CHOICES["code"],
        "priority": [1, 3],
        "types": [["mistake", "task"], ["zed\0"]],
        "not_types": [["note", "task"]],
        "statuses": [["todo"], ["", "odd\0"]],
        "not_statuses": [["done", ""]],
        "fields": [{"topic": "retry"}, {"status": "done", "kind": "task"}],
        "created_within": [(date(2026, 1, 2), date(2026, 1, 3))],
        "reaching": NAMES[:4],
        "pinned": [True],
        "branch": CHOICES["branch"],
        "not_agent": NAMES,
        "only": ["private", "retired"],
        "in_any_case": [True],
    }
    assert {*options, "namespace", "also_in", "private"} == set(Where.__dataclass_fields__)
    given = {key: rng.choice(options[key]) for key in rng.sample(list(options), rng.randrange(3))}
    first, *others = rng.sample(NAMESPACES, rng.randint(1, 3))
    return Where(first, also_in=others, private=rng.random() < 0.5, **given)


def some_match(rng):
    def phrase():
        text = rng.choice([some_text(rng, 2), f"w{rng.randrange(14)}"])
        return Phrase(terms(text)[:2], in_title=rng.random() < 0.15)

    def any_of():
        return AnyOf([phrase() for _ in range(rng.randint(1, 3))])

    return rng.choice([phrase(), any_of(), AllOf([any_of(), any_of()])])


@pytest.fixture
def database(database_url):
    database = Database(database_url)
    yield database
    database.close()


@pytest.fixture
def twins(tmp_path, database):
    twins = Twins(tmp_path, database)
    yield twins
    twins.sqlite.close()


def paths(found, rows):
    return [record.path for record in found.load(rows).values()]


def compare_searches(twins, rng):
    where, match, text = some_filter(rng), some_match(rng), some_text(rng, 2)
    page = rng.choice([3, 50]), rng.randrange(2)
    order = rng.choice(["newest", "important", "urgent", "changed"])
    typed = text[: len(text) - rng.randrange(3)], *page, rng.random() < 0.5
    everything = Where(NAMESPACES[0], also_in=NAMESPACES, private=True)
    questions = [
        lambda found: found.listed(where, order, *page),
        lambda found: list(found.count_by_type(where).items()),
        lambda found: found.listed(Where("app", ["handoff"], pending=where.private), order, *page),
        lambda found: found.max_excluded(where),
        lambda found: found.frequencies(where.namespaces, [match, Phrase(["zebra"])]),
        lambda found: paths(found, found.find(where, match, page[0])),
        lambda found: paths(found, found.find(where, AnyOf([match]), page[0], ranked=False)),
        lambda found: paths(found, found.among(where, found.find(everything, None, 30))),
        lambda found: found.matching(where, *typed),
    ]
    return [bool(twins.agree(question, (where, match, typed))) for question in questions]


def compare_file(twins, rng):
    path, target, key = some_path(rng), some_link(rng), f"ID{rng.randrange(150)}"
    questions = [
        lambda found: found.at(path),
        lambda found: found.copies(path),
        lambda found: found.links(path),
        lambda found: found.resolve(target, path),
        lambda found: found.may_be_private(path),
        lambda found: found.locate(key) + found.locate("Mem-1"),
    ]
    return [bool(twins.agree(question, (path, target, key))) for question in questions]


def test_random_records_and_questions_get_the_same_answers(twins):
    rng = random.Random(17)
    twins.put("app/a.png", b"\x89PNG")
    answered = []
    for serial in range(200):
        path = some_path(rng)
        twins.put(path, some_file(rng, path, serial))
        if serial >= 100:
            answered.append(compare_searches(twins, rng) + compare_file(twins, rng))
    assert twins.agree(lambda found: found.issues())
    assert twins.agree(lambda found: found.namespaces())
    assert all(sum(answers) >= 5 for answers in zip(*answered, strict=True))


def test_ties_are_ordered_alike_whichever_file_was_indexed_first(twins):
    """As after `vault migrate` or `vault reindex`, with records that were imported together."""
    kinds, alike = ["task", "note", "decision"], {"created": "2026-01-01", "code": "mem-1"}
    files = {
        f"app/{kinds[n % 3]}/n{n}.md": markdown(
            "zebra", id=f"id{n * 5 % 12}", kind=kinds[n % 3], namespace=NAMESPACES[n % 2], **alike
        )
        for n in range(12)
    }
    for path in random.Random(1).sample(list(files), len(files)):
        twins.put_in_folder(path, files[path])
    for path, data in files.items():
        put(twins.database, path, data, twins.clock)

    def compare(where, limit, offset):
        for order in ("newest", "important", "urgent", "changed"):
            assert twins.agree(methodcaller("listed", where, order, limit, offset), order)
        assert twins.agree(lambda found: found.matching(where, "zebra", limit, offset, False))
        assert twins.agree(lambda found: paths(found, found.find(where, None, limit)))
        assert twins.agree(lambda found: paths(found, found.find(where, Phrase(["zebra"]), limit)))
        assert twins.agree(lambda found: list(found.count_by_type(where).items()))

    for where in (Where("app"), Where("app", also_in=["App"])):
        compare(where, 1, 0)
        compare(where, 50, 2)
    assert len(twins.agree(lambda found: found.locate("mem-1"))) == 12


def test_a_list_can_span_more_namespaces_than_one_statement_has_room_for(twins):
    twins.put("app/note/a.md", markdown("zebra"))
    where = Where("app", also_in=[f"other-{n}" for n in range(1200)])
    assert twins.agree(lambda found: found.listed(where, "newest", -1, 0))


def test_a_phrase_is_found_at_the_end_of_a_record_too_long_for_a_tsvector(twins):
    rng = random.Random(1)
    unspaced = "".join(chr(rng.randrange(0x4E00, 0x9FFF)) for _ in range(110_000))
    twins.put("app/note/long.md", markdown(f"{'go on ' * 15_000}{unspaced} go home"))
    phrases = [Phrase(["go", "home"]), Phrase(["on", "home"])]
    assert twins.agree(lambda found: found.frequencies(["app"], phrases)) == [1, 0]


def test_a_rebuild_mends_the_index_and_drops_what_has_no_file(twins, database):
    for name in "abc":
        twins.put(f"app/note/{name}.md", markdown("zebra [[a]]", id=name))
    put(database, "app/note/gone.md", markdown("zebra", id="gone"))
    with database.connection(Deadline()) as connection:
        connection.execute("DELETE FROM files WHERE path LIKE '%gone.md'; DELETE FROM index_texts")
    rebuild_index(lambda: database.connection(Deadline()))
    assert len(twins.agree(lambda found: found.matching(Where("app"), "zebra", 9, 0, False))) == 3
    assert twins.agree(lambda found: found.count_by_type(Where("app"))) == {"note": 3}


def test_writers_of_different_records_do_not_wait_but_copies_take_turns(database):
    def start(name, record_id):
        file = f"app/note/{name}.md", markdown("zebra", id=record_id), 1, 20
        thread = threading.Thread(target=put, args=(database, *file))
        thread.start()
        return thread

    put(database, "app/note/first.md", markdown("zebra", id="first"))
    with database.connection(Deadline()) as connection:
        put(database, "app/note/held.md", markdown("zebra", id="held"))
        start("other", "other").join()
        assert connection.execute("SELECT FROM files WHERE path LIKE '%other.md'").rowcount
        copier = start("held-copy", "held")
        while (
            copier.is_alive()
            and not connection.execute("SELECT FROM pg_locks WHERE NOT granted").rowcount
        ):
            copier.join(0.01)
    copier.join()
    with database.connection(Deadline()) as connection:
        found = PostgresIndex(connection)
        assert found.count_by_type(Where("app")) == {"note": 3}
        assert [issue.path for issue in found.issues()] == ["app/note/held-copy.md"]
