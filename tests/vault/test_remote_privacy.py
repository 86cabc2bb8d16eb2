"""Without `--private`, a token learns nothing of a private record through any shipped tool."""

import re

import pytest

from crystal_host import Caller, Remote
from crystal_records.model.names import short_code
from support import eventually
from vault.helpers import ALL_FEATURES, ID, by_hand, configure, hand, save

pytestmark = pytest.mark.both_backends

PLAIN = Caller(remote=Remote("plain", read_only=False, private=False))
TRUSTED = Caller(remote=Remote("trusted", read_only=False, private=True))

LISTINGS = [
    ("list_contexts", {"include_private": True}),
    ("search_memory", {"query": "plans", "include_private": True}),
    ("search_memory", {"query": "plans unheard", "include_private": True}),
    ("read_latest_context", {"include_private": True}),
    ("get_project_brief", {}),
    ("list_issues", {}),
    ("list_handoffs", {}),
    ("peek_handoff", {"agent": "codex"}),
    ("read_handoff", {"agent": "codex"}),
    ("recall", {"json": True}),
    ("recall", {"query": "plans", "json": True}),
    ("task-read", {"status": "all", "json": True}),
    ("task-read", {"query": "plans", "json": True}),
    ("agent-context", {}),
]


@pytest.fixture(params=[True, False], ids=["visibility", "no-visibility"], autouse=True)
def root(box, request):
    return configure(box, features={**ALL_FEATURES, "visibility": request.param})


def hide(box, key):
    box.ok("update_memory", id=key, visibility="private")
    return key


def seen(box, tool, caller=PLAIN, **arguments):
    result = box.call(tool, caller, **arguments)
    return f"{result.text} {result.data}".lower()


def assert_nothing_shows(box, *keys):
    for tool, arguments in LISTINGS:
        assert not box.call(tool, PLAIN, **arguments).is_error, tool
        assert "zebra" not in seen(box, tool, **arguments), tool
    for key in keys:
        for tool in ("read_record", "get_links", "recall", "task-read"):
            assert "zebra" not in seen(box, tool, id=key), tool


def completed_task(box):
    key = ID.search(box.ok("task-write", title="Zebra plans", description="zebra plans"))[0]
    box.ok("task-write", id=key, status="completed", force=True)
    return key, ID.search(box.ok("list_contexts", kind="note"))[0]


def test_no_listing_or_briefing_shows_a_private_record(box):
    kinds = ("note", "decision", "task", "risk", "snapshot")
    keys = [hide(box, save(box, "Zebra plans", "zebra plans", kind)) for kind in kinds]
    keys.append(hide(box, hand(box, summary="Zebra plans")))
    assert_nothing_shows(box, *keys)
    similar = seen(box, "remember", title="Zebra plans", content="zebra plans")
    assert "stored" in similar
    assert "similar" not in similar
    assert "zebra" in seen(box, "read_record", TRUSTED, id=keys[0])
    assert "zebra" in seen(box, "read_handoff", TRUSTED, agent="codex")


@pytest.mark.parametrize("kind", ["note", "task", "handoff"])
def test_neither_id_nor_code_reaches_a_private_record(box, kind):
    key = hand(box, summary="Zebra") if kind == "handoff" else save(box, "Zebra", kind=kind)
    hide(box, key)
    before, new = box.stored(), {"title": "Other", "content": "Other content"}
    for name in (key, short_code(key, kind)):
        for tool, arguments in [
            *((one, {"id": name}) for one in ("read_record", "get_links", "recall", "task-read")),
            *((one, {"id": name}) for one in ("forget_record", "restore_record")),
            *((one, {"id": name}) for one in ("ack_handoff", "reopen_handoff")),
            ("update_memory", {"id": name, "visibility": "public"}),
            ("remember", {"id": name, **new}),
            ("remember", {"supersedes": name, **new}),
            ("task-write", {"id": name, "title": "Other"}),
            ("task-write", {"parent_id": name, "title": "Other"}),
            ("save_memory", {"agent": "a", "kind": "note", "supersedes": [name], **new}),
            ("create_handoff", {"to": "a", "summary": "b", "context": "c", "supersedes": [name]}),
        ]:
            assert "not found" in seen(box, tool, **arguments), tool
    assert box.stored() == before
    box.ok("forget_record", id=key)
    assert "not found" in seen(box, "restore_record", id=key)
    assert "restored" in seen(box, "restore_record", TRUSTED, id=key)


@pytest.mark.parametrize("forgotten", [False, True])
def test_neighbours_do_not_name_a_private_record(box, forgotten):
    old = save(box, "Old plans")
    middle = save(box, "Zebra plans", supersedes=[old])
    new = save(box, "New plans", supersedes=[middle])
    assert "zebra" in seen(box, "read_record", id=old)
    hide(box, middle)
    if forgotten:
        box.ok("forget_record", id=middle)
    assert_nothing_shows(box, old, new)
    # The chain passes over a forgotten record.
    successor = "new-plans" if forgotten else "superseded_by: (not shown)"
    assert successor in seen(box, "read_record", id=old)
    assert "zebra" in seen(box, "read_record", TRUSTED, id=new)


@pytest.mark.folder_only
def test_issues_do_not_name_private_files(box, root):
    by_hand(root, "zebra-broken", "visibility: private\ntags: [unclosed\n")
    by_hand(root, "plain-broken", "tags: [unclosed\n")
    first = by_hand(root, "zebra", "visibility: private\ncreated: 2020-01-01\n")
    first.with_name("zebra 1.md").write_bytes(first.read_bytes())
    first.with_name("zz.md").write_bytes(first.read_bytes().replace(b"private", b"public"))
    assert "4 issues" in seen(box, "list_issues", TRUSTED)
    assert "plain-broken" in seen(box, "list_issues")
    assert_nothing_shows(box)


def test_an_archive_turns_private_with_its_task(box):
    task, archive = completed_task(box)
    assert "zebra" in seen(box, "read_record", id=archive)
    hide(box, task)
    box.ok("forget_record", id=task)
    assert_nothing_shows(box, task, archive)


@pytest.mark.folder_only
def test_an_archive_is_hidden_when_an_editor_makes_its_task_private(box, root):
    task, archive = completed_task(box)
    [file] = root.glob("*/task/*.md")
    file.write_bytes(re.sub(rb"visibility: \S+", b"visibility: private", file.read_bytes()))
    eventually(lambda: "zebra" not in seen(box, "task-read", status="all"))
    assert_nothing_shows(box, task, archive)
    assert "zebra" in seen(box, "read_record", TRUSTED, id=archive)


@pytest.mark.folder_only
def test_a_remote_callers_counts_leave_the_index_as_it_is(box):
    box.ok("remember", title="Shared fact", content="Everyone may read this.")
    before = set(box.home.glob("cache/**/*.db"))
    remote = Caller(remote=Remote("ci", read_only=True, private=False))
    assert "1 total" in box.call("recall", caller=remote).text
    assert set(box.home.glob("cache/**/*.db")) == before


def test_a_task_does_not_give_away_a_private_parent_or_dependency(box):
    secret, known = (box.call("task-write", title=n * 9, json=True).data["id"] for n in "AB")
    links = [{"parent_id": secret, "depends_on": known}, {"depends_on": secret, "parent_id": known}]
    tasks = [box.call("task-write", title="Child", json=True, **to).data["id"] for to in links]
    hide(box, secret)
    for task in tasks:
        assert secret not in seen(box, "task-write", id=task, priority=1, json=True)
        for tool in ("task-read", "read_record"):
            assert secret not in seen(box, tool, id=task) and known in seen(box, tool, id=task)
            assert secret in seen(box, tool, TRUSTED, id=task)
