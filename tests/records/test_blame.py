"""Which commit a stale memory is blamed on."""

import pytest

from crystal_records import Vault, Where
from crystal_records.staleness.changes import UNCOMMITTED, change_under
from repositories import commit, git, repository
from support import write

FILLER = "".join(f"SHELF_{number} = {number}\n" for number in range(20))


@pytest.fixture
def kiln(box):
    def change(message, hours=9, top="", name="kiln.py"):
        write(box.workspace / name, f"# {top}\n{FILLER}MAX_HOURS = {hours}\n")
        if message:
            git(box.workspace, "add", "-A")
            git(box.workspace, "commit", "-qm", message)

    git(box.workspace, "init", "-q", "-b", "main")
    change("Begin")
    box.ok("remember", title="Firing", content="MAX_HOURS in kiln.py is 9.")
    return change


def change_of(box):
    vault = Vault(box.host.context("vault"))
    [record] = vault.checked(vault.newest(Where(vault.namespace()), 1))
    return change_under(vault.checkout, record)


def blamed(box):
    return change_of(box).cause.rpartition(": ")[2]


def test_comments_before_and_after_are_not_blamed(box, kiln):
    kiln("Comment", top="before")
    kiln("", 10, "before")
    assert blamed(box) == UNCOMMITTED
    kiln("Raise", 10)
    kiln("Comment", 10, "after")
    assert blamed(box) == "Raise"
    kiln("Revert")
    kiln("Raise again", 11)
    for number in range(12):
        kiln("Comment", 11, number)
        if number in (0, 11):
            assert blamed(box) == "Raise again"
    (box.workspace / "kiln.py").unlink()
    assert blamed(box) == UNCOMMITTED
    git(box.workspace, "commit", "-qam", "Delete")
    assert blamed(box) == "Delete"


def test_neither_a_merge_nor_a_rename_is_blamed(box, kiln):
    git(box.workspace, "switch", "-qc", "longer")
    kiln("Raise", 10)
    git(box.workspace, "switch", "-q", "main")
    kiln("Comment", top="meanwhile")
    git(box.workspace, "merge", "-q", "--no-edit", "longer")
    assert blamed(box) == "Raise"
    git(box.workspace, "mv", "kiln.py", "oven.py")
    git(box.workspace, "commit", "-qm", "Rename")
    assert blamed(box) == "Raise"


def test_a_memory_of_uncommitted_code_shows_that_code(box, kiln):
    kiln("", 10)
    box.ok("remember", title="Longer firing", content="MAX_HOURS in kiln.py is 10.")
    kiln("Ten", 10)
    kiln("Eleven", 11)
    assert blamed(box) == "Eleven"
    assert "-MAX_HOURS = 10" in change_of(box).lines


def test_a_change_in_a_submodule_names_its_own_commit(box, kiln):
    parts = repository(box.root, "acme/parts")
    git(box.workspace, "-c", "protocol.file.allow=always", "submodule", "add", parts, "parts")
    kiln("Add parts")
    box.ok("remember", title="The port", content="PORT in parts/app.py is 8000.")
    commit(box.workspace / "parts", "app.py", "PORT = 9000\n")
    assert (change_of(box).path, blamed(box)) == ("parts/app.py", "Change app.py")
