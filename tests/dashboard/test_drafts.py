"""What every form gets from `parts.action`: its draft, one effect, and the person's place."""

from urllib.parse import urlsplit

from playwright.sync_api import expect

from dashboard.browsing import is_refused, is_told, press, records, save
from repositories import commit, git
from support import eventually


def restart(dashboard, page, errors):
    dashboard.stop()
    dashboard.start(urlsplit(dashboard.link).port)
    page.request.get(dashboard.link)
    # The browser itself reports a heartbeat that failed meanwhile.
    errors.clear()


def test_a_comment_and_a_choice_outlive_a_refusal_a_reload_and_their_task(box, page):
    key = box.ok("task-write", title="Ship it", status="pending").split()[-1]
    box.ok("task-write", title="Other", status="pending")
    page.goto("/tasks")
    card, other = (page.locator(".card", has_text=title) for title in ("Ship it", "Other"))
    card.get_by_text("Move…").click()
    expect(card.get_by_label("New status")).to_be_focused()
    card.get_by_label("New status").select_option("completed")
    card.get_by_label("Comment").fill("Done by hand")
    press(card, "Move")
    for _ in ("refused", "reloaded"):
        expect(card.get_by_label("Comment")).to_have_value("Done by hand")
        expect(card.get_by_label("New status")).to_have_value("completed")
        expect(other.get_by_label("Comment")).to_have_value("")
        is_refused(page, "in progress")
        page.reload()
    box.ok("task-write", id=key, priority=1)
    page.reload()
    expect(card).to_contain_text("changed since")
    card.get_by_label("New status").select_option("blocked")
    press(card, "Move")
    expect(card.get_by_label("Comment")).to_have_value("")

    card.get_by_text("Move…").click()
    card.get_by_label("Comment").fill("Unblocked at last")
    box.ok("forget_record", id=key)
    press(card, "Move")
    expect(page.locator(".unsent")).to_contain_text("Unblocked at last")
    page.get_by_role("button", name="Discard").press("Enter")
    page.reload()
    expect(page.locator(".unsent")).to_have_count(0)


def test_a_conflict_outlives_a_restart(box, dashboard, page, errors):
    key = save(box, "Plan", "First.")
    page.goto(f"/record/edit?id={key}")
    content = page.get_by_label("Content")
    content.fill("Mine.")
    box.ok("update_memory", id=key, title="Their plan", content="Theirs.")
    press(page, "Save")
    for typed in ("Mine.", "Mine, and more."):
        if typed != "Mine.":
            content.fill(typed)
        restart(dashboard, page, errors)
        page.reload()
        expect(content).to_have_value(typed)
        press(page, "Save")
        expect(page.locator("pre ins")).to_have_text("Theirs")
    expect(content).to_be_focused()
    expect(page.get_by_role("heading", name="As it is now")).to_be_in_viewport()
    press(page, "Save mine over it")
    expect(page.locator("article")).to_have_text("Mine, and more.")
    expect(page.locator("h1")).to_contain_text("Their plan")


def test_an_undone_edit_can_be_saved_again_and_a_cancelled_one_is_gone(box, page):
    key = save(box, "Plan", "First.")
    page.goto(f"/record/edit?id={key}")
    content = page.get_by_label("Content")
    content.fill("Second.")
    press(page, "Save")
    press(page, "Undo")
    page.go_back()
    page.go_back()
    press(page, "Save")
    is_told(page, "Saved.")
    expect(page.locator("article")).to_have_text("Second.")
    page.go_back()
    content.fill("Third.")
    press(page, "Save")
    expect(page.locator("article")).to_have_text("Third.")
    page.get_by_role("link", name="Edit").click()
    content.fill("Never mind.")
    page.get_by_role("link", name="Cancel").click()
    page.get_by_role("link", name="Edit").click()
    expect(content).to_have_value("Third.")

    content.fill("Too late.")
    box.ok("forget_record", id=key)
    press(page, "Save")
    is_refused(page, "the Trash has it")
    expect(page.locator(".unsent")).to_contain_text("Too late.")


def test_going_back_to_a_new_memory_mends_it(box, dashboard, page, errors):
    save(box, "Far away", namespace="project/blog")
    page.reload()
    page.get_by_label("Namespace").select_option("project/blog")
    expect(page.locator("#results")).to_contain_text("Far away")
    page.get_by_role("link", name="New memory").click()
    page.get_by_label("Title").fill("Teh rule")
    page.get_by_label("Content").fill("Posts go out on Monday.")
    press(page, "Save")
    press(page, "Undo")
    page.go_back()
    page.go_back()
    press(page, "Save")
    restart(dashboard, page, errors)
    page.go_back()
    page.get_by_label("Title").fill("The rule")
    press(page, "Save")
    [(path, lines)] = [item for item in records(box).items() if "far-away" not in item[0]]
    assert path.startswith("project-blog/") and b"The rule" in b"".join(lines)


def test_a_refusal_ends_with_the_next_try(box, page):
    page.goto("/record/new")
    page.get_by_label("Title").fill("The rule")
    page.get_by_label("Content").fill("Posts go out on Monday.")
    page.get_by_label("Tags").fill("w" * 80)
    press(page, "Save")
    page.get_by_label("Tags").fill("")
    page.reload()
    press(page, "Save")
    is_told(page, "Saved.")
    for _ in ("the second try", "the first"):
        page.go_back()
        expect(page.locator("main")).to_contain_text("saving again corrects it")

    page.get_by_label("Content").fill("Posts go out on Friday.")
    [file] = box.home.rglob("*-the-rule-*.md")
    sound = file.read_bytes()
    file.write_bytes(sound.replace(b"title:", b"title: [oops"))
    press(page, "Save")
    expect(page.locator("main")).to_contain_text(f"{file.name} cannot be read")
    file.write_bytes(sound)
    # The dashboard hears of the change a moment later.
    eventually(lambda: page.reload() and page.get_by_label("Content").count())
    press(page, "Save")
    expect(page.locator("article")).to_have_text("Posts go out on Friday.")
    page.go_back()
    expect(page.get_by_role("alert")).to_have_count(0)


def test_a_successor_that_comes_too_late_keeps_its_text(box, page, errors):
    key = save(box, "Plan")
    page.goto(f"/record/new?supersedes={key}")
    page.get_by_label("Content").fill("A better plan.")
    save(box, "Their plan", supersedes=[key])
    press(page, "Save")
    is_refused(page, "Another memory has already taken its place")
    expect(page.get_by_label("Content")).to_have_value("A better plan.")
    box.ok("forget_record", id=key)
    page.goto(f"/record/new?supersedes={key}")
    expect(page.locator(".unsent")).to_contain_text("A better plan.")
    # The browser reports the page's status.
    errors.clear()


def test_the_stale_mark_follows_its_tick_box_and_keys_follow_the_selection(box, page):
    git(box.workspace, "init", "-q", "-b", "main")
    commit(box.workspace, "kiln.py", "MAX_HOURS = 9\n")
    key = save(box, "Firing", "MAX_HOURS in kiln.py limits a firing.")
    commit(box.workspace, "kiln.py", "MAX_HOURS = 7\n")
    for seconds in (30, 60):
        save(box, "Upload timeout", f"The upload timeout is {seconds} seconds.")
    page.goto("/review")
    page.keyboard.type("jxjs")
    page.reload()
    expect(page.locator("[data-item]")).to_have_count(2)
    expect(page.locator("[name=item]:checked")).to_have_count(1)
    other = save(box, "Porter", "The night porter reads MAX_HOURS in kiln.py.")
    commit(box.workspace, "kiln.py", "MAX_HOURS = 6\n")
    page.reload()
    page.get_by_label("Select Firing").check()
    press(page.locator("[data-item]", has=page.locator(f"[href*='{other}']")), "Confirm")
    expect(page.get_by_label("Select Firing")).to_be_checked()

    page.goto(f"/record/edit?id={key}&back=/review")
    tick = page.get_by_label("remove the stale mark")
    tick.uncheck()
    page.reload()
    expect(tick).not_to_be_checked()
    tick.check()
    commit(box.workspace, "kiln.py", "MAX_HOURS = 5\n")
    press(page, "Save")
    is_refused(page, "has changed again")
    press(page, "Save")
    is_told(page, "Confirmed.")
    assert "[stale" not in box.ok("read_record", id=key)


def test_a_second_click_confirms_nothing(box, page):
    box.ok("forget_record", id=save(box, "Zeppelin"))
    for width in (1280, 375):
        page.set_viewport_size({"width": width, "height": 700})
        page.goto("/trash")
        place = page.get_by_text("Purge…").bounding_box()
        page.get_by_text("Purge…").click()
        assert page.get_by_text("Purge…").bounding_box() == place
        page.mouse.click(place["x"] + place["width"] / 2, place["y"] + place["height"] / 2)
        expect(page.get_by_role("button", name="Purge for good")).to_be_hidden()
    expect(page.locator("main li")).to_contain_text("Forgotten 20")


def test_an_action_keeps_the_scroll_place_and_the_focus_and_shows_its_undo(box, page):
    for number in range(12):
        box.ok("create_handoff", to="codex", summary=f"Step {number}", context="Soon.")
    page.set_viewport_size({"width": 1000, "height": 400})
    page.goto("/handoffs")
    rows = page.get_by_role("region", name="Pending").locator("li")
    rows.nth(7).get_by_role("button").focus()
    scrolled = page.evaluate("scrollY")
    press(rows.nth(7), "Acknowledge")
    assert page.evaluate("scrollY") == scrolled > 0
    expect(rows.nth(7).get_by_role("button")).to_be_focused()
    expect(page.get_by_role("button", name="Undo")).to_be_in_viewport()
    page.keyboard.press("u")
    expect(rows).to_have_count(12)
    assert page.evaluate("scrollY") == scrolled
