"""Text that leaves a memory leaves every file of the home, and no index is rebuilt for that."""

import random
import re
import sqlite3
import sys
from contextlib import closing

import pytest

from crystal_records import Vault
from crystal_records.model.where import current
from support import eventually, write
from vault.helpers import save

SECRET = "Zyzzyvas"
STEM = b"zyzzyva"


@pytest.fixture
def root(box):
    box.configure(settings={"vault": {"semantic": False}})
    return box.home / "data/tools/vault/records"


def holding(box, needle=STEM):
    files = (path for path in box.home.rglob("*") if path.is_file())
    return [path for path in files if needle in path.read_bytes().lower()]


def indexes(box):
    return sorted(box.home.glob("cache/vault/*/text/*/*.db"))


def plant(root, name, title="Plain", content="Plain", tag="plain"):
    fields = f"id: {name}\nkind: note\nnamespace: default\ntitle: {title}\ntags: [{tag}]"
    return write(root / "default/note" / f"{name}.md", f"---\n{fields}\n---\n{content}\n")


def with_secret(box, root):
    file = plant(root, "secret", f"Key {SECRET}", f"{SECRET} {SECRET} [[{SECRET}]]", SECRET)
    save(box, "Another", namespace="default")
    box.close()
    assert root / "default/default.md" in holding(box)
    return file


def edit_out(file):
    file.write_text(file.read_text().replace(SECRET, "gone"))


@pytest.mark.parametrize("remove", [edit_out, lambda file: file.unlink()])
def test_a_change_by_hand_is_erased_by_the_next_command(box, root, remove):
    file = with_secret(box, root)
    before = indexes(box)
    remove(file)
    box.run("vault", "list")
    assert holding(box) == []
    assert indexes(box) == before


@pytest.mark.anyio
async def test_edits_and_purges_are_erased_while_a_server_has_the_index_open(box, root):
    file = with_secret(box, root)
    async with box.connect("--profile", "full") as client:
        await client.call_tool("search_memory", {"query": SECRET})
        before = indexes(box)
        edit_out(file)
        eventually(lambda: not holding(box))
        for content in (SECRET, "Nothing"):
            await client.call_tool("update_memory", {"id": "secret", "content": content})
            eventually(lambda content=content: bool(holding(box)) == (content == SECRET))
        await client.call_tool("update_memory", {"id": "secret", "content": SECRET})
        box.run("vault", "purge", "secret", "--yes")
        assert holding(box) == []
        assert indexes(box) == before


def test_a_stuck_reader_delays_erasing_but_cannot_stop_a_purge(box, root):
    save(box, "First")
    with closing(sqlite3.connect(indexes(box)[0])) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM files").fetchall()
        key = save(box, "Plain")
        box.ok("update_memory", id=key, content=SECRET)
        box.ok("update_memory", id=key, content="Nothing")
        box.close()
        assert holding(box)
        if sys.platform == "win32":
            # There, a file that is open cannot be deleted.
            assert "traces remain" in box.run("vault", "purge", key, "--yes", check=False).stderr
            reader.close()
            box.run("vault", "purge", "--traces")
        else:
            box.run("vault", "purge", key, "--yes")
        assert holding(box) == []


def test_many_edits_leave_no_old_text_in_pages_that_sqlite_has_rearranged(box, root):
    chance, versions = random.Random(0), {}
    for step in range(12):
        for name in chance.sample(range(600), 300):
            versions[name] = f"text{step:02}x{name:03}"
            plant(root, f"n{name}", content=f"{versions[name]} " * chance.randint(1, 40))
        box.ok("list_issues")
    stored = b"".join(path.read_bytes() for path in holding(box, b"text"))
    assert set(re.findall(r"text\d\dx\d{3}", stored.decode("latin-1"))) == set(versions.values())


def test_the_index_of_an_earlier_release_is_removed(box, root):
    save(box, "First")
    box.close()
    [index] = indexes(box)
    index.unlink()
    for store in (index.parents[2], box.home / "cache/vault/another"):
        write(store / "text/v6/1.db-wal", SECRET)
    box.run("vault", "list")
    assert holding(box) == []


def test_a_copy_kept_by_an_undo_goes_when_its_text_is_edited_out(box, root):
    text = plant(root, "secret", content=SECRET).read_text()
    copy = write(root / ".agent-mem-vault/undone/1/default/note/secret.md", text)
    file = plant(root, "secret", content=SECRET)
    box.ok("list_issues")
    assert copy.exists()
    edit_out(file)
    box.ok("list_issues")
    assert holding(box) == []


@pytest.mark.parametrize(
    ("typed", "titles"),
    [("cac", ["Cache", "Cactus"]), ("cach", ["Cache"]), ("cachin", ["Cache"]), ("cacao", [])],
)
def test_a_half_typed_word_finds_only_what_it_begins(box, root, typed, titles):
    for title in ("Cache", "Cactus"):
        plant(root, title.lower(), title)
    vault = Vault(box.host.context("vault"))
    found = vault.matching(current("default"), typed, 10, still_typing=True)
    assert sorted(record.title for record in found) == titles
