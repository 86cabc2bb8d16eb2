"""What the forms do with unusual records and selections. These need no browser."""

import pytest
from starlette.requests import Request

from crystal_dashboard.pages import changes, review
from crystal_dashboard.visit import State, Visit
from crystal_host import HostError
from crystal_records import Vault
from dashboard.browsing import save
from repositories import call_in, repository

MANY_TAGS = ", ".join(f"t{number}" for number in range(25))
HAND_WRITTEN = """---
id: hand
kind: note
namespace: default
title: {title}
tags: [{tags}]
---
{content}
"""


def visit_with(box, *fields):
    scope = {"type": "http", "path": "/", "query_string": b"", "headers": []}
    return Visit(box.host, State(), None, Request(scope | {"state": {"form": list(fields)}}))


def send(box, handler, *fields):
    """The notice that the form leads to."""
    handler(visit := visit_with(box, *fields))
    [answer] = visit.state.notices.values()
    return answer


def edit(box, key, **typed):
    version = visit_with(box).shown(key).version
    return send(box, changes.save, ("id", key), ("version", version), *typed.items())


@pytest.mark.parametrize(
    "field, text",
    [
        ("title", "teh " + "w" * 300),
        ("tags", f"teh, {MANY_TAGS}"),
        ("tags", "teh, " + "w" * 80),
        ("content", "teh\n" + "word word\n" * 20_000 + "end"),
        ("content", "teh \x1b[31mred\x0c page"),
    ],
    ids=["long title", "many tags", "long tag", "long text", "control characters"],
)
def test_a_hand_written_field_past_the_tools_limits_can_be_corrected(box, field, text):
    fields = {"title": "Plan", "tags": "ops", "content": "Text.", field: text}
    box.plant({"default/note/hand.md": HAND_WRITTEN.format(**fields)})
    fields[field] = text.replace("teh", "the")
    assert edit(box, "hand", **fields).text == "Saved."
    record = visit_with(box).shown("hand").record
    assert [record.title, ", ".join(record.tags), record.content] == list(fields.values())


def test_the_typed_text_comes_back_after_a_refusal_and_after_any_failure(box, monkeypatch):
    key = save(box, "Plan")
    refusal = edit(box, key, tags=MANY_TAGS)
    assert "exceeds 20" in refusal.text and refusal.form["tags"] == MANY_TAGS
    monkeypatch.setattr(Visit, "call", lambda *_, **__: 1 / 0)
    assert edit(box, key, content="Mine.").form["content"] == "Mine."


@pytest.mark.both_backends
@pytest.mark.parametrize(
    "action, told, standing",
    [
        ("confirm", "Confirmed 3.", 3),
        ("supersede", "Superseded 2.", 1),
        ("forget", "Moved 2 to the trash.", 1),
    ],
)
def test_selected_pairs_may_share_memories(box, action, told, standing):
    keys = [save(box, "Timeout", f"The timeout is {seconds} seconds.") for seconds in (10, 20, 30)]
    old, middle, new = (f"{key}@{visit_with(box).shown(key).version}" for key in keys)
    pairs = [(middle, new), (old, middle), (old, new)]
    items = [("item", "\t".join(pair)) for pair in pairs]
    assert send(box, review.settle, ("do", action), *items).text == told
    records = map(Vault(box.host.context("vault")).get, keys)
    assert [r.id for r in records if r and not r.superseded] == keys[-standing:]
    assert "Nothing to review" in box.command("vault", "review")


@pytest.mark.parametrize(
    "typed, told",
    [
        ({"title": "Other", "content": ""}, "The content cannot be empty"),
        ({"title": " ", "content": "Other."}, "The title cannot be empty"),
        ({"title": "\x01", "content": "Other."}, "The title is required"),
        ({"tags": MANY_TAGS}, "The list of tags exceeds 20 items."),
        ({"tags": "ops, " + "w" * 80}, "Tag 2 exceeds 64 characters"),
    ],
)
def test_an_edit_is_saved_whole_or_refused_in_the_forms_words(box, typed, told):
    key = save(box, "Plan")
    before = box.stored()
    assert told in edit(box, key, **typed).text
    assert box.stored() == before


def test_a_blank_reason_is_refused_in_the_forms_words(box):
    fields = ("id", save(box, "Plan")), ("mark", "reject"), ("reason", " ")
    with pytest.raises(HostError, match=r"^The reason cannot be empty"):
        send(box, changes.mark, *fields)


@pytest.mark.parametrize(
    "typed, told",
    [
        ("blog", "Moved to project/blog."),
        ("Project/Blog/", "Moved to project/blog."),
        ("team/blog", "Moved to team/blog."),
        ("namespace:blog", "Moved to blog."),
        ("User", "Moved to user."),
        ("shop", "Moved to shop. No repository has that namespace"),
    ],
)
def test_a_move_finds_the_namespace_that_was_meant(box, typed, told):
    save(box, "Far away", namespace="project/blog")
    assert send(box, changes.move, ("id", save(box, "Plan")), ("to", typed)).text.startswith(told)
    target = told.split()[2].rstrip(".")
    assert f"to {target}." in box.command("vault", "move", save(box, "Too"), "--to", typed)


def test_a_namespace_can_be_renamed_to_one_that_looks_like_it(box):
    save(box, "Plan", namespace="project/Kiln")
    for source, target in [("project/Kiln", "project/kiln"), ("project/kiln", "kiln")]:
        assert f"to {target}." in box.command("vault", "move", "--from", source, "--to", target)


def test_a_move_finds_a_repository_that_has_no_records_left(box):
    blog = repository(box.root, "acme/blog")
    key = call_in(box, blog, "save_memory", agent="a", kind="note", title="T", content="C")
    for typed in ("blog", "acme/blog"):
        box.command("vault", "move", key.split()[-1], "--to", "elsewhere")
        assert "to project/blog." in box.command("vault", "move", key.split()[-1], "--to", typed)


def test_an_archive_is_not_said_to_be_shared_without_its_task(box):
    key = box.ok("task-write", title="Layoffs").split()[-1]
    box.ok("task-write", id=key, status="completed", comment="Done", force=True)
    box.ok("update_memory", id=key, visibility="private")
    vault = Vault(box.host.context("vault"))
    [archive] = vault.access.archives(vault.get(key))
    assert "stays hidden" in send(box, changes.mark, ("id", archive.id), ("mark", "shared")).text


def test_a_task_takes_those_tied_to_it_along(box):
    parent = box.ok("task-write", title="Parent").split()[-1]
    box.ok("task-write", title="Child", parent_id=parent)
    told = send(box, changes.move, ("id", parent), ("to", "project/blog")).text
    assert told.startswith("Moved to project/blog. The tasks tied to it went along: Child.")


@pytest.mark.parametrize(
    "state, told",
    [
        ({"tags": ["ops"]}, "Pinned. Every briefing in "),
        ({"visibility": "private"}, "Pinned, but no briefing shows it while it is private."),
        ({"status": "archived"}, "Pinned, but no briefing shows it while it is archived."),
    ],
)
def test_pinning_says_whether_it_is_briefed(box, state, told):
    box.ok("update_memory", id=(key := save(box, "Plan")), **state)
    assert send(box, changes.mark, ("id", key), ("mark", "pin")).text.startswith(told)
    assert ("Plan" in box.ok("agent-context")) == ("Every" in told)
