"""No click loses a word: conflicts, Back, two tabs, double clicks, Undo and a stopped server."""

from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from dashboard.browsing import is_refused, is_told, press, records, save
from support import write

HAND_WRITTEN = """---
id: by-hand
kind: note
namespace: default
title: Staging
tags: ["slow, flaky", ops]  # mine
---
    teh indented line

Log in with password=hunter2hunter2 on teh box.

<!-- avm:related:start -->
## Related
<!-- avm:related:end -->

Written after the block.
""".replace("\n", "\r\n")


def note_file(box, name="tea"):
    return box.home / "data/tools/memory/notes" / f"{name}.md"


@pytest.mark.both_backends
@pytest.mark.parametrize("kind", ["record", "note"])
def test_going_back_to_a_form_does_not_defeat_the_conflict_check(box, page, kind):
    key = save(box, "Plan", "First.")
    box.ok("memory_write", name="tea", title="Tea", body="First.")
    page.goto(f"/record/edit?id={key}" if kind == "record" else "/note?name=tea")
    page.locator("textarea").fill("Mine.")
    page.get_by_role("link", name="Tasks").click()
    box.ok("update_memory", id=key, content="Theirs.")
    box.ok("memory_write", name="tea", title="Tea", body="Theirs.")
    page.go_back()
    expect(page.locator("textarea")).to_have_value("Mine.")
    press(page, "Save")
    page.reload()
    is_refused(page, "changed while you had it open")
    expect(page.locator("textarea")).to_have_value("Mine.")
    expect(page.locator("pre ins")).to_have_text("Theirs")
    page.locator("textarea").fill("Merged.")
    page.reload()
    assert "Theirs." in box.ok("read_record", id=key) and "Theirs" in box.ok(
        "memory_read", name="tea"
    )
    press(page, "Save mine over it")
    expect(page.locator("article")).to_have_text("Merged.")
    press(page, "Undo")
    expect(page.locator("article")).to_have_text("Theirs.")


def test_two_tabs_each_save_only_their_own_fields(box, page):
    key, other = save(box, "Plan", "First."), page.context.new_page()
    for tab in (page, other):
        tab.goto(f"/record/edit?id={key}")
    page.get_by_label("Tags").fill("mine")
    other.get_by_label("Content").fill("Second.")
    press(other, "Save")
    press(page, "Save")
    expect(page.locator("pre del")).to_have_text("First")
    press(page, "Save")
    expect(page.locator("article")).to_have_text("Second.")
    expect(page.locator("aside")).to_contain_text("#mine")
    press(other, "Undo")
    is_refused(other, "nothing was undone")
    other.goto(f"/record?id={key}")
    press(other, "Forget")
    press(page, "Pin")
    is_refused(page, "the Trash has it")


def test_a_correction_changes_only_itself_and_any_change_to_the_file_is_a_conflict(box, page):
    path = write(box.home / "data/tools/vault/records/default/note/hand.md", HAND_WRITTEN)
    box.command("vault", "reindex")
    page.goto("/record/edit?id=by-hand")
    content, tags = page.get_by_label("Content"), page.get_by_label("Tags")
    content.fill(content.input_value().replace("teh", "the"))
    tags.fill(f"{tags.input_value()}, new")
    write(path, HAND_WRITTEN.replace("# mine", "# still mine"))
    press(page, "Save")
    is_refused(page, "changed while you had it open")
    press(page, "Save")
    head, body = path.read_bytes().decode().split("---\r\n")[1:]
    assert body == HAND_WRITTEN.split("---\r\n")[2].replace("teh", "the")
    assert "# still mine" in head
    expect(page.locator("aside .tag")).to_have_text(["#slow, flaky", "#ops", "#new"])
    edited = write(path, path.read_bytes().replace(b"ops", b"ops, more")).read_bytes()
    press(page, "Undo")
    is_refused(page, "nothing was undone")
    assert path.read_bytes() == edited


def test_a_long_hand_written_note_is_corrected_and_restored_byte_for_byte(box, page):
    text = "Teh key is password=hunter2hunter2\r\n" + "word word word\r\n" * 600
    original = write(note_file(box), text.encode("utf-16")).read_bytes()
    page.goto("/note?name=tea")
    press(page, "Forget")
    assert not note_file(box).exists()
    press(page, "Undo")
    assert note_file(box).read_bytes() == original
    body = page.get_by_label("Body")
    body.fill(body.input_value().replace("Teh", "The") + "\ntoken=abcd1234efgh5678")
    press(page, "Save")
    is_told(page, "Secrets were redacted")
    kept, added = note_file(box).read_bytes().decode("utf-16").split("token=")
    assert kept == text.replace("Teh", "The") and "abcd" not in added
    box.ok("memory_write", name="tea", title="Tea", body="Theirs.")
    press(page, "Undo")
    is_refused(page, "nothing was undone")
    box.ok("memory_write", name="tea", title="Tea", body="Theirs again.")
    body.fill("Still mine.")
    press(page, "Forget")
    is_refused(page, "changed while you had it open")
    expect(body).to_have_value("Still mine.")
    assert "Theirs again." in box.ok("memory_read", name="tea")


def test_a_form_has_one_effect_however_often_it_is_sent(box, page):
    for summary in ("First", "Second", "Third"):
        box.ok("create_handoff", to="codex", summary=summary, context="Soon.")
    page.goto("/handoffs")
    pending = page.get_by_role("region", name="Pending").locator("li")
    sent = pending.first.locator("form").evaluate("form => Object.fromEntries(new FormData(form))")
    answers = [page.request.post("/handoffs/mark", form=sent) for _ in range(2)]
    assert answers[0].url == answers[1].url and "Acknowledged." in answers[1].text()
    page.goto(answers[0].url)
    expect(pending).to_have_count(2)

    # The second click of a double click lands on the next page, where another row has moved up.
    with page.expect_event("load"):
        pending.first.get_by_role("button").click()
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)
    page.reload()
    expect(pending).to_have_count(1)

    box.ok("read_handoff", agent="codex")
    press(page, "Acknowledge")
    is_refused(page, "Already taken")
    expect(page.get_by_role("button", name="Undo")).to_have_count(0)


@pytest.mark.both_backends
def test_undo_takes_back_what_a_change_did_to_other_records(box, page):
    task = box.ok("task-write", title="Ship it", status="pending").split()[-1]
    box.ok("task-write", id=task, status="completed", force=True)
    successor = save(box, "New way", supersedes=[save(box, "Old way")])
    before = records(box)
    for key, button in ((task, "Make private"), (successor, "Forget")):
        page.goto(f"/record?id={key}")
        press(page, button)
        assert sum(records(box).get(path) != data for path, data in before.items()) >= 2
        press(page, "Undo")
        assert records(box) == before
    assert "Revision conflict" in box.ok("update_memory", id=task, expected_revision=3, title="X")


@pytest.mark.both_backends
def test_the_trash_restores_and_purges_records_and_notes(box, page):
    kept, secret = save(box, "Keep me"), save(box, "Zeppelin", "The zeppelin plan.")
    for key in (kept, secret):
        box.ok("forget_record", id=key)
    box.ok("memory_write", name="tea", title="Tea", body="Green.")
    box.ok("memory_write", name="tea", title="Tea", body="Black.")
    page.goto("/trash")
    press(page.locator("li", has_text="Keep me"), "Restore")
    assert "Keep me" in box.ok("read_record", id=kept)
    press(page.locator("li", has_text="Green."), "Restore")
    assert "Green." in box.ok("memory_read", name="tea")
    for text in ("Zeppelin", "Black."):
        page.locator("li", has_text=text).get_by_text("Purge…").click()
        press(page.locator("li", has_text=text), "Purge for good")
    expect(page.locator("main li")).to_have_count(0)
    assert "The trash is empty" in box.command("vault", "trash")
    assert not any(b"eppelin" in data for data in box.stored().values())


def test_a_stopped_dashboard_says_so_and_the_typed_text_outlives_a_restart(
    box, dashboard, page, errors
):
    key = save(box, "Plan", "First.")
    listing, feed = page.context.new_page(), page.context.new_page()
    listing.goto("/")
    feed.goto("/activity")
    page.goto(f"/record/edit?id={key}")
    page.get_by_label("Content").fill("Mine.")
    dashboard.stop()
    listing.get_by_label("Search").fill("other")
    page.get_by_role("button", name="Save").click()
    for tab in (page, listing, feed):
        is_refused(tab, "has stopped")
    expect(listing.locator("#results li")).to_have_count(0)
    expect(feed.locator("#pulse")).to_have_text("Stopped")
    dashboard.start(urlsplit(dashboard.link).port)
    listing.goto(dashboard.link)
    box.ok("update_memory", id=key, title="Theirs")
    press(page, "Save")
    expect(page.locator("dd ins")).to_have_text("Theirs")
    press(page, "Save")
    expect(page.locator("article")).to_have_text("Mine.")
    expect(page.locator("h1")).to_contain_text("Theirs")
    # The browser itself reports each request that fails.
    errors[:] = [error for error in errors if "Failed to load resource" not in error]
