"""What `vault sync` sends, and what it asks about first."""

import os
import shutil

import pytest

from crystal_host import HostError
from support import write
from syncing import everything_in, git, posix, settle


def test_only_the_chosen_namespaces_are_sent_until_the_choice_is_widened(machine, remote):
    a, b = machine(), machine()
    sent = a.save(namespace="kiln")
    # This namespace shares the other's folder.
    a.save("aardvark", namespace="kiln!")
    a.save("aardvark", namespace="diary")
    failed = a.run("vault", "sync", "--remote", "missing.git", check=False)
    assert "Sending these namespaces: diary, kiln, kiln!." in failed.stdout
    done = a.run("vault", "sync", "--remote", remote, "--only", "kiln", "--only", "typo")
    assert "namespaces: kiln." in done.stdout and "typo has no records" in done.stdout
    theirs = b.save(namespace="diary")
    b.sync()
    a.save("aardvark", namespace="diary")
    assert "Sending" not in a.sync()
    assert b"aardvark" not in everything_in(remote)
    assert b.records().keys() == {sent, theirs} and len(a.records()) == 5
    a.run("vault", "sync", "--all-namespaces")
    b.sync()
    assert a.files() == b.files()


def test_narrowing_removes_nothing_and_keeps_local_edits_back(shared, remote):
    a, b, key = shared
    a.ok("update_memory", id=key, content="aardvark")
    b.ok("update_memory", id=key, title="New")
    b.sync()
    a.sync(only=["kiln"])
    b.sync()
    assert b"aardvark" not in everything_in(remote) and key in b.records()
    assert (a.records()[key].title, a.records()[key].content) == ("New", "aardvark")


def test_a_larger_repositorys_commits_are_never_rewritten(machine, remote):
    a = machine("project/memory")
    a.save(namespace="diary")
    git(a.vault.parent, "init", "-q")
    git(a.vault.parent, "add", ".")
    git(a.vault.parent, "commit", "-qm", "By hand")
    with pytest.raises(HostError, match=r"Unpushed commits.*diary"):
        a.sync(only=["kiln"])
    assert everything_in(remote) == b""


@pytest.mark.parametrize("by_hand", [False, True])
def test_removing_most_records_needs_confirming_on_each_side(shared, by_hand):
    a, b, _ = shared
    a.save(), a.save()
    settle(a, b)
    shutil.rmtree(a.vault / "default")
    if by_hand:
        git(a.vault, "commit", "-qam", "By hand")
    a.save()
    done = a.run("vault", "sync", check=False)
    assert "3 of 3 records from the other machines" in done.stderr
    assert "--allow-removals" in done.stderr
    a.run("vault", "sync", "--allow-removals")
    with pytest.raises(HostError, match="3 of 3 records from this machine"):
        b.sync()
    assert len(b.records()) == 3
    b.sync(confirm=lambda warning: True)
    assert a.files() == b.files() and len(list(b.vault.glob(".trash/*/*/*.md"))) == 3


def test_renames_are_no_removals_and_the_advised_command_brings_records_back(shared):
    a, b, _ = shared
    a.save(), a.save()
    settle(a, b)
    (a.vault / "default").rename(a.vault / "renamed")
    settle(a, b)
    assert not list(b.vault.glob(".trash/*/*/*.md"))
    shutil.rmtree(a.vault / "renamed")
    with pytest.raises(HostError, match="`git checkout-index -aq`"):
        a.sync()
    git(a.vault, "checkout-index", "-aq")
    settle(a, b)
    assert len(a.records()) == 3


def notes_of(side, pattern="*.md"):
    folder = side.host.places.data_dir("memory") / "notes"
    return {file.name: file.read_text() for file in folder.glob(pattern)}


def note(side, body, name="style"):
    side.ok("memory_write", name=name, title="Style", body=body, scope="global")


def test_notes_are_synced_on_request_and_lose_no_text(machine, remote):
    a, b = machine(), machine()
    note(a, "aardvark")
    a.sync()
    assert b"aardvark" not in everything_in(remote)
    a.sync(notes=True)
    b.sync()
    assert notes_of(b) == {}
    b.sync(notes=True)
    assert "aardvark" in b.ok("memory_read", name="style")
    note(a, "buffalo")
    note(b, "camel")
    assert "Conflict" in settle(a, b)
    assert notes_of(a) == notes_of(b) and len(notes_of(a)) == 2
    read = "".join(a.ok("memory_read", name=name[:-3]) for name in notes_of(a))
    assert "buffalo" in read and "camel" in read
    last = notes_of(b)["style.md"]
    a.ok("memory_forget", name="style")
    settle(a, b)
    assert "style.md" not in notes_of(b) and last in notes_of(b, ".trash/**/*.md").values()
    b.run("vault", "restore", "global/style")
    settle(b, a)
    assert notes_of(a)["style.md"] == last


def test_a_note_written_before_opting_in_meets_the_one_that_was_mirrored(machine):
    a, b = machine(), machine()
    for side, word in ((a, "aardvark"), (b, "buffalo")):
        note(side, word)
    a.sync(notes=True)
    b.sync()
    assert "Conflict" in b.sync(notes=True)
    a.sync()
    assert notes_of(a) == notes_of(b)
    assert sorted(text.split()[-1] for text in notes_of(a).values()) == ["aardvark", "buffalo"]


@posix
def test_an_old_git_is_named(box, machine):
    wrapper = write(box.root / "bin/git", "#!/bin/sh\necho git version 2.20.1\n")
    wrapper.chmod(0o755)
    path = {"PATH": f"{wrapper.parent}{os.pathsep}{os.environ['PATH']}"}
    done = machine().run("vault", "sync", "--remote", "x", env=path, check=False)
    assert "needs git 2.29 or newer, and this is 2.20" in done.stderr
