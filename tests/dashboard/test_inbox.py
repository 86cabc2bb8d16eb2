"""The Lessons page: settling proposals, and the plot of repeated failures."""

import json
from datetime import timedelta

import pytest
from playwright.sync_api import expect

from capture.agents import Claude, command, git, start_repository, turn_on
from crystal_history import keeping
from crystal_records import Vault
from crystal_records.sessions.store import Sessions
from dashboard.browsing import is_refused, is_told, press
from support import write

GLAZE = "Never glaze a pot before its first firing."
DOOR = 'Always latch the door <img src="/none" onerror="alert(1)"> while the kiln is cooling down.'
SHELF = "Never stack wet bowls on the top shelf."
FLAME = "error: the pilot flame of the kiln is out"
WEEK = 7 * 24 * 60


@pytest.fixture(autouse=True)
def history_on(box, dashboard, monkeypatch):
    turn_on(box, history=True)
    start_repository(box)
    monkeypatch.setattr(keeping, "start_indexer", lambda context: None)


def said(box, *messages, minutes_ago=60):
    """Each in a session of its own, the first last."""
    for number, words in enumerate(messages):
        claude = Claude(box, minutes_ago=minutes_ago + number).asked("Go").says("Done.")
        claude.asked(words).says("Yes.").hook("turn-end")
    command("sessions", "index")


def proposed():
    return {one["text"]: one for one in json.loads(command("lessons", "list", "--json"))}


def card(page, text):
    return page.locator("[data-item]").filter(has_text=text)


def key(page, name):
    with page.expect_event("load"):
        page.keyboard.press(name)


def test_proposals_are_settled_by_keyboard_and_each_step_can_be_undone(box, page):
    said(box, GLAZE, DOOR, SHELF)
    before = proposed()
    page.goto("/lessons")
    [code] = before[DOOR]["sessions"]
    link = card(page, DOOR).get_by_role("link")
    expect(link).to_have_attribute("href", f"/session?id={code}&at=3#at")
    expect(page.locator("main img")).to_have_count(0)

    card(page, GLAZE).focus()
    key(page, "a")
    assert GLAZE in box.ok("agent-context") and GLAZE not in proposed()
    expect(page.locator("[data-item]:focus")).to_have_count(1)
    key(page, "u")
    assert proposed() == before and GLAZE not in box.ok("agent-context")

    card(page, DOOR).focus()
    key(page, "d")
    assert DOOR not in proposed()
    key(page, "u")
    assert proposed() == before
    key(page, "u")
    page.get_by_role("link", name="Dismissed 1").click()
    page.wait_for_load_state()
    page.keyboard.press("j")
    key(page, "b")
    assert proposed() == before

    page.goto("/lessons")
    card(page, SHELF).focus()
    page.keyboard.press("r")
    page.keyboard.press("Control+a")
    page.keyboard.type("Dry bowls first")
    key(page, "Control+Enter")
    assert "Dry bowls first" in box.ok("agent-context")

    # A session that arrives meanwhile does not move the list under the keys.
    said(box, "Always sieve the slip twice.", minutes_ago=5)
    press(card(page, GLAZE), "Dismiss")
    expect(card(page, "sieve")).to_have_count(0)
    page.get_by_role("link", name="Bring the list up to date").click()
    expect(card(page, "sieve")).to_have_count(1)


def test_a_quote_is_dated_by_when_it_was_said_and_goes_with_its_session(box, page):
    claude = Claude(box, minutes_ago=WEEK).asked("Go").says("Done.").asked(GLAZE)
    said_at = claude.now
    claude.now += timedelta(days=3)
    claude.says("Yes.")
    page.goto("/lessons")
    expect(card(page, GLAZE).get_by_role("link")).to_contain_text(f"{said_at.day} {said_at:%b}")
    [code] = proposed()[GLAZE]["sessions"]
    press(card(page, GLAZE), "Dismiss")
    command("sessions", "forget", code)
    page.reload()
    assert "first firing" not in page.content()


def test_undoing_a_publish_takes_the_file_back_unless_it_was_edited(box, page):
    said(box, GLAZE)
    clean = git(box, "status", "--porcelain", "-uall")
    page.goto("/lessons")
    page.keyboard.press("j")
    page.keyboard.press("p")
    page.locator("textarea:focus").fill("Fire once, then glaze.")
    key(page, "Control+Enter")
    is_told(page, "Published as")
    [note] = box.workspace.glob(".crystal/data/tools/memory/notes/*.md")
    assert "Fire once" in note.read_text() and "MEM-" not in note.read_text()
    key(page, "u")
    assert git(box, "status", "--porcelain", "-uall") == clean and GLAZE in proposed()

    key(page, "u")
    write(note, note.read_text() + "Except raku.\n")
    key(page, "u")
    is_refused(page, "was edited since, and is kept")
    assert "raku" in note.read_text() and GLAZE in proposed()

    command("memory", "disable")
    page.goto("/lessons")
    page.keyboard.press("j")
    page.keyboard.press("p")
    key(page, "Control+Enter")
    is_told(page, "Accepted, but nothing was written to the repository. Project notes are off")


def test_what_changed_meanwhile_is_not_settled_again(box, page):
    said(box, GLAZE, DOOR, SHELF)
    lessons = proposed()
    page.goto("/lessons")
    command("lessons", "accept", lessons[GLAZE]["id"], "--text", "Bisque first.")
    press(card(page, GLAZE), "Dismiss")
    is_refused(page, "accepted meanwhile")
    command("lessons", "dismiss", lessons[DOOR]["id"])
    press(card(page, DOOR), "Accept")
    is_refused(page, "dismissed meanwhile")
    for rule in (SHELF, GLAZE):
        command("sessions", "forget", *lessons[rule]["sessions"])
    press(card(page, SHELF), "Accept")
    is_refused(page, "no longer proposed")
    assert SHELF not in page.content() and "(1 memories" in box.ok("agent-context")

    # An accepted rule outlasts its sessions.
    page.goto("/lessons?show=accepted")
    press(card(page, "Bisque first."), "Publish")
    expect(card(page, "Bisque first.")).to_contain_text("published")
    press(card(page, "Bisque first."), "Publish")
    is_told(page, "Already published")


def test_another_project_is_settled_in_its_own_namespace_and_not_published_here(box, page):
    said(box, GLAZE)
    vault = Vault(box.host.context("vault"))
    Sessions(vault).move(vault.namespace(), "project/other")
    said(box, SHELF)
    page.goto("/lessons?namespace=*")
    expect(card(page, SHELF).get_by_text("Publish", exact=True)).to_be_visible()
    expect(card(page, GLAZE).get_by_text("Publish", exact=True)).to_have_count(0)
    press(card(page, GLAZE), "Accept")
    assert GLAZE not in box.ok("agent-context")
    assert GLAZE in box.ok("agent-context", repo="namespace:project/other")


def test_the_plot_counts_only_hints_that_were_given(box, page):
    def fails(minutes_ago):
        return Claude(box, minutes_ago).asked("Fire it").runs("fire now", FLAME)

    turn_on(box)
    page.goto("/lessons")
    expect(page.locator(".empty")).to_contain_text("crystal-host setup")
    turn_on(box, history=True)
    first = fails(3 * WEEK).says("It was unlit.").runs("light --pilot").runs("fire now")
    first.says("Done.").hook("turn-end")
    # A fix was known, but no hook gave it. The second try is no second repeat.
    fails(2 * WEEK).runs("fire now", FLAME).says("I give up.").hook("turn-end")
    command("sessions", "index")
    hinted = fails(WEEK)
    assert "light --pilot" in hinted.hook("command-done", failure=FLAME, subagent="helper")
    hinted.says("I give up.").hook("turn-end")
    command("sessions", "fix", FLAME)

    page.goto("/lessons?show=fix")
    expect(page.get_by_role("img", name="2 in the last 12 weeks, of which 1 got")).to_be_visible()
    rows = [row.locator("td").all_text_contents()[1:] for row in page.locator("tbody tr").all()]
    assert [row for row in rows if row != ["0", "0"]] == [["1", "0"], ["1", "1"]]
    press(card(page, FLAME), "Dismiss")
    assert "No fix is known" in command("sessions", "fix", FLAME)
