import pytest

from syncing import Machine, git


@pytest.fixture
def remote(box):
    git(box.root, "init", "-q", "--bare", "--initial-branch=trunk", "remote.git")
    return box.root / "remote.git"


@pytest.fixture
def machine(box, remote):
    made = []

    def make(vault="vault"):
        made.append(Machine(box.root / f"machine{len(made)}", remote, vault))
        return made[-1]

    yield make
    for one in made:
        one.close()


@pytest.fixture
def shared(machine):
    a, b = machine(), machine()
    key = a.save(tags=["old", "stays"])
    a.sync()
    b.sync()
    return a, b, key
