"""The weekly round: reviewing memories against a real checkout, and reading sessions."""

import pytest
from playwright.sync_api import expect

from capture.agents import Claude, files_holding, git, listed, start_repository
from crystal_records.sessions.state import Offered
from dashboard.browsing import is_refused, is_told, press, save
from support import write

NAMES = ("MAX_RETRIES", "MAX_AGE", "MAX_SIZE", "MAX_DEPTH", "MAX_USERS")


@pytest.fixture(autouse=True)
def repository(box):
    start_repository(box)


def commit(box, value, message):
    write(box.workspace / "limits.py", "".join(f"{name} = {value}\n" for name in NAMES))
    git(box, "add", "-A")
    git(box, "commit", "-qm", message)


def type_key(page, key):
    with page.expect_event("load"):
        page.keyboard.press(key)


@pytest.mark.both_backends
def test_stale_memories_stand_beside_their_change_and_are_cleared_by_keyboard(box, page):
    commit(box, 3, "Set limits")
    keys = [save(box, f"About {name}", f"{name} in limits.py is 3.") for name in NAMES]
    commit(box, 5, "Raise every limit")
    page.goto("/?state=stale&q=MAX_AGE")
    expect(page.locator("#results h2")).to_have_text(["About MAX_AGE note stale"])
    page.goto("/review")
    items = page.get_by_role("region", name="Stale").locator("li")
    expect(items).to_have_count(5)
    for text in ("-MAX_USERS = 3", "+MAX_USERS = 5", "Raise every limit"):
        expect(items.first).to_contain_text(text)

    page.keyboard.type("jxjx")
    items.first.get_by_role("checkbox").press("Enter")
    box.ok("update_memory", id=keys[3], tags=["meanwhile"])
    type_key(page, "f")
    is_told(page, "Moved 1 to the trash. Left 1 as they were: “About MAX_DEPTH” changed")
    page.keyboard.press("a")
    type_key(page, "c")
    is_told(page, "Confirmed 4.")
    expect(page.locator("main")).to_contain_text("Nothing is stale")
    type_key(page, "u")
    expect(items).to_have_count(4)

    for key, content in (("e", "MAX_DEPTH in limits.py is 5."), ("s", "MAX_SIZE is now 5.")):
        items.first.focus()
        type_key(page, key)
        page.get_by_label("Content").fill(content)
        press(page, "Save")
    expect(items).to_contain_text(["MAX_AGE", "MAX_RETRIES"])
    expect(items).to_have_count(2)
    assert "superseded" in box.ok("read_record", id=keys[2])


def test_pairs_stand_side_by_side_until_they_are_settled(box, page):
    old = save(box, "Upload timeout", "The upload timeout is 30 seconds.")
    new = save(box, "Upload timeout", "The upload timeout is 60 seconds.")
    for agent in ("codex", "gemini"):
        save(box, "Release notes", "Release notes are written before tagging.", agent=agent)
    page.goto("/review")
    pairs = page.get_by_role("region", name="Contradictions").locator("li")
    expect(pairs).to_contain_text(["likely contradiction", "likely duplicate"])
    expect(pairs.first.locator("mark")).to_have_text(["30", "60"])
    press(pairs.last, "Keep both")
    press(pairs.first.get_by_role("group", name="Newer"), "Keep this one")
    expect(pairs).to_have_count(0)
    assert "Nothing to review" in box.command("vault", "review")
    assert "superseded" in box.ok("read_record", id=old).partition("\n")[0]
    box.ok("forget_record", id=new)
    assert "superseded" not in box.ok("read_record", id=old).partition("\n")[0]


def test_a_session_is_shown_mined_and_forgotten(box, page):
    memory = save(box, "Uploads are flaky")
    claude = Claude(box).asked("Add retries to the zeppelin uploader").edits("upload.py")
    claude.runs("pytest", error="gave up").says("The timeout is too short.")
    Offered(box.home, claude.id).add([memory])
    claude.plans(Document="pending").hook("turn-end")
    page.goto("/sessions?branch=main")
    for text in ("claude-code", "Add retries", "upload.py", "Document", "pytest", "are flaky"):
        expect(page.locator(".timeline")).to_contain_text(text)
    page.get_by_role("link", name="Add retries").click()
    page.get_by_role("link", name="The timeout is too short").click()
    press(page, "Save")
    expect(page.locator("article")).to_have_text("The timeout is too short.")

    page.goto(f"/session?id={listed()[0]['id']}")
    assert "not available" in box.error("forget-session", id=listed()[0]["id"])
    claude.says("One more thing.").hook("turn-end")
    for is_told_so, text in ((is_refused, "went on"), (is_told, "Forgot the session")):
        page.get_by_text("Forget…").click()
        press(page, "Forget for good")
        is_told_so(page, text)
    assert listed() == [] and files_holding(box, "zeppelin") == []
