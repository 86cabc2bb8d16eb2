"""A record is superseded for as long as some successor of it stands."""

import random

import pytest

from crystal_records import Vault
from vault.helpers import by_hand, configure, hand, save

WITHDRAWALS = {
    "forget": (("forget_record", {}), ("restore_record", {})),
    "reject": (
        ("update_memory", {"validity": "rejected", "rejected_reason": "Wrong"}),
        ("update_memory", {"validity": "valid"}),
    ),
}


@pytest.fixture(autouse=True)
def root(box):
    return configure(box, semantic=False)


def record(box, key):
    return Vault(box.host.context("vault")).get(key)


@pytest.mark.parametrize("way", WITHDRAWALS)
def test_withdrawing_a_wrong_successor_revives_the_original_until_it_is_back(box, root, way):
    (withdraw, arguments), (reinstate, undoing) = WITHDRAWALS[way]
    old = save(box, "Use Postgres", "Because of transactions.")
    new = save(box, "Use Mongo", supersedes=[old])
    box.ok(withdraw, id=new, **arguments)
    assert "Use Postgres" in box.ok("recall", query="transactions")
    assert (root / record(box, old).path).read_text().endswith("---\nBecause of transactions.\n")
    box.ok(reinstate, id=new, **undoing)
    assert "Use Postgres" not in box.ok("recall", query="transactions")
    assert (root / record(box, old).path).read_text().count("- Superseded by [[") == 1


@pytest.mark.parametrize("taken", [False, True])
@pytest.mark.both_backends
def test_a_handoff_is_pending_again_only_if_nobody_took_its_successor(box, taken):
    first = hand(box, summary="First")
    second = hand(box, summary="Second", supersedes=[first])
    if taken:
        box.ok("read_handoff", agent="codex")
    box.ok("forget_record", id=second)
    assert record(box, first).pending != taken


@pytest.mark.both_backends
def test_a_chain_passes_over_a_forgotten_record_and_through_a_restored_one(box):
    keys = [save(box, "Step 0")]
    for number in (1, 2, 3):
        keys.append(save(box, f"Step {number}", supersedes=keys[-1:]))

    def is_joined(*numbers):
        chain = [record(box, keys[number]) for number in numbers]
        links = [f"[[{each.path.removesuffix('.md')}]]" for each in chain]
        forwards = [each.text("superseded_by") for each in chain]
        backwards = (link in chain[n + 1].items("supersedes") for n, link in enumerate(links[:-1]))
        return forwards == [*links[1:], ""] and all(backwards)

    for tool, number, chain in [
        ("forget_record", 1, (0, 2, 3)),
        ("forget_record", 2, (0, 3)),
        ("restore_record", 1, (0, 1, 3)),
        ("restore_record", 2, (0, 1, 2, 3)),
        ("forget_record", 2, (0, 1, 3)),
        ("forget_record", 1, (0, 3)),
        ("restore_record", 2, (0, 2, 3)),
    ]:
        box.ok(tool, id=keys[number])
        assert is_joined(*chain), (tool, number)
    box.command("vault", "purge", keys[1], "--yes")
    box.ok("forget_record", id=keys[2])
    box.ok("forget_record", id=keys[3])
    assert not record(box, keys[0]).superseded


def test_a_shared_record_gains_no_link_to_a_private_one(box, root):
    old = save(box, "Old")
    middle = save(box, "Middle", supersedes=[old])
    box.ok("update_memory", id=middle, visibility="private")
    save(box, "Zebra", supersedes=[middle])
    box.ok("forget_record", id=middle)
    assert record(box, old).superseded
    assert "zebra" not in (root / record(box, old).path).read_text().lower()


def test_a_successor_that_a_person_named_in_words_is_left_alone(box, root):
    by_hand(root, "old", "superseded_by: the 2027 plan\n")
    by_hand(root, "new", "supersedes: '[[old]]'\n")
    box.ok("forget_record", id="new")
    assert record(box, "old").superseded


def test_a_forgotten_file_keeps_its_bytes_mode_and_time(box, root):
    path = by_hand(root, "mine")
    path.chmod(0o640)
    before = path.read_bytes(), path.stat().st_mode, path.stat().st_mtime_ns
    box.ok("forget_record", id="mine")
    box.ok("restore_record", id="mine")
    assert (path.read_bytes(), path.stat().st_mode, path.stat().st_mtime_ns) == before


@pytest.mark.parametrize(
    "seed", [*range(6), pytest.param(6, marks=pytest.mark.postgres_only, id="postgres")]
)
def test_any_sequence_leaves_superseded_exactly_what_has_a_standing_successor(box, seed):
    chance, successors, withdrawn = random.Random(seed), {}, {}

    def is_superseded(key):
        return any(newer not in withdrawn or is_superseded(newer) for newer in successors[key])

    for step in range(45):
        key = chance.choice(list(successors)) if successors else None
        if key is None or (chance.random() < 0.4 and len(successors) < 7):
            free = [k for k in successors if k not in withdrawn and not is_superseded(k)]
            older = chance.sample(free, min(len(free), chance.randint(1, 2)))
            new = save(box, f"Step {step}", supersedes=older)
            successors[new] = []
            for old in older:
                successors[old].append(new)
        elif key in withdrawn:
            tool, arguments = WITHDRAWALS[withdrawn.pop(key)][1]
            box.ok(tool, id=key, **arguments)
        else:
            withdrawn[key] = chance.choice(list(WITHDRAWALS))
            tool, arguments = WITHDRAWALS[withdrawn[key]][0]
            box.ok(tool, id=key, **arguments)
        for key in successors:
            if withdrawn.get(key) != "forget":
                assert record(box, key).superseded == is_superseded(key), (step, key)


@pytest.mark.parametrize("mend", ["forget", "accept", "supersede"])
def test_a_successor_that_was_renamed_or_deleted_by_hand_is_no_dead_end(box, root, mend):
    old = save(box)
    new = save(box, supersedes=[old])
    path = root / record(box, new).path
    path.rename(path.with_name("renamed.md" if mend == "forget" else "deleted.bak"))
    if mend == "forget":
        box.ok("forget_record", id=new)
    elif mend == "accept":
        box.ok("update_memory", id=old, validity="valid")
    else:
        box.ok("forget_record", id=save(box, supersedes=[old]))
    assert not record(box, old).superseded
