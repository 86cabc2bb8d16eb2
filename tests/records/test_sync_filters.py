"""`vault sync` through git's clean and smudge filters."""

import os
import shutil

import pytest

from crystal_host import HostError
from support import write
from syncing import everything_in, git, posix, settle

pytestmark = posix


def scramble(side, log=os.devnull):
    git(side.vault, "config", "filter.scramble.clean", f"echo run >> '{log}'; base64")
    git(side.vault, "config", "filter.scramble.smudge", f"echo run >> '{log}'; base64 -d")


def started(side, attributes):
    side.save("aardvark")
    git(side.vault, "init", "-q", "--initial-branch=main")
    write(side.vault / ".gitattributes", attributes)
    return side


def test_a_filter_applies_both_ways_and_never_to_an_unchanged_file(box, machine, remote):
    a, b = started(machine(), "*.md filter=scramble\n"), machine()
    scramble(a, box.root / "runs")
    a.sync()
    key = b.save("buffalo")
    mine = b.files()
    with pytest.raises(HostError, match="scramble is not set up"):
        b.sync()
    assert b.files() == mine
    scramble(b)
    settle(b, a)
    a.ok("update_memory", id=key, title="Camel")
    b.ok("update_memory", id=key, content="dingo")
    assert "Conflict" not in settle(a, b)
    assert (a.records()[key].title, a.records()[key].content) == ("Camel", "dingo")
    assert b"agent-written" not in everything_in(remote)
    (box.root / "runs").unlink()
    assert "0 file(s) committed" in a.sync()
    assert not (box.root / "runs").exists()


def test_a_failing_filter_stops_the_sync_even_if_git_would_go_on(machine, remote):
    a = started(machine(), "*.md filter=scramble\n")
    git(a.vault, "config", "filter.scramble.clean", "false")
    with pytest.raises(HostError, match="scramble failed"):
        a.sync()
    assert everything_in(remote) == b""


def test_a_filter_that_is_added_later_covers_the_records_already_sent(shared, remote):
    a, b, key = shared
    for side in (a, b):
        scramble(side)
    write(a.vault / ".gitattributes", "*.md filter=scramble\n")
    b.ok("update_memory", id=key, content="aardvark")
    assert "Conflict" not in settle(a, b)
    assert a.records()[key].content == "aardvark" and b"aardvark" not in everything_in(remote)
    assert "kind" not in git(remote, "show", f"main:{a.records()[key].path}")


@pytest.mark.skipif(
    not (shutil.which("git-crypt") or os.environ.get("CI")), reason="git-crypt is not installed"
)
def test_git_crypt(box, machine, remote):
    a = started(machine(), "*.md filter=git-crypt diff=git-crypt\n")
    git(a.vault, "crypt", "init")
    git(a.vault, "crypt", "export-key", box.root / "key")
    a.sync()
    clone, joiner = machine(), machine()
    git(box.root, "clone", "-q", "-b", "main", remote, clone.vault)
    for side, word in ((clone, "buffalo"), (joiner, "camel")):
        side.save(word)
        before = side.files()
        with pytest.raises(HostError, match="git-crypt unlock"):
            side.sync()
        assert side.files() == before
        git(side.vault, "crypt", "unlock", box.root / "key")
        settle(side, a)
    assert {record.content for record in a.records().values()} == {"aardvark", "buffalo", "camel"}
    assert b"GITCRYPT" in everything_in(remote) and b"agent-written" not in everything_in(remote)
    assert git(joiner.vault, "status", "--porcelain", "-uno") == ""
