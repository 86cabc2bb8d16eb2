"""The dashboard in a real headless Chromium. Any console error fails a test."""

import json
import os
import shutil
import subprocess
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright

from support import COMMAND, write

PAGES = ("/", "/notes", "/handoffs", "/tasks", "/briefing", "/activity", "/sets")

expect.set_options(timeout=20_000)


@pytest.fixture
def link(box):
    box.configure(settings={"vault": {"semantic": False}})
    command = [*COMMAND, "dashboard", "--port", "0", "--no-open"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        yield server.stdout.readline().strip()
        server.terminate()


@pytest.fixture
def page(link):
    program = next(filter(None, map(shutil.which, ("chromium", "google-chrome"))), None)
    if program is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not on the PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program)
        page = browser.new_page(base_url=link.partition("/?")[0])
        errors = []
        page.on("console", lambda said: said.type == "error" and errors.append(said.text))
        page.on("pageerror", lambda error: errors.append(error.message))
        page.on("dialog", lambda dialog: errors.append("a script ran") or dialog.dismiss())
        page.goto(link)
        yield page
        browser.close()
    assert errors == []


def save(box, title, content="Text.", kind="note", agent="codex", **more):
    reply = box.ok("save_memory", agent=agent, kind=kind, title=title, content=content, **more)
    return reply.split()[-1]


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def test_search_as_you_type_filters_and_paging(box, page):
    for number in range(30):
        save(box, f"Filler {number}")
    save(box, "Cache policy", "Responses are cached.", "decision", "gemini", tags=["http"])
    save(box, "Far away", namespace="project/other")
    page.reload()
    rows = page.locator("#results li")
    expect(rows).to_have_count(25)
    page.get_by_role("link", name="Next").click()
    expect(rows).to_have_count(6)
    page.goto("/")
    page.keyboard.press("/")
    for typed in ("cac", "hin"):
        page.keyboard.type(typed)
        expect(page).to_have_url(
            f"/?q={page.get_by_label('Search').input_value()}&namespace=default"
        )
        expect(rows).to_contain_text(["Cache policy"])
        expect(rows).to_have_count(1)
    for query in ("kind=decision", "tag=http", "agent=gemini", "q=cachin"):
        page.goto(f"/?{query}")
        expect(rows).to_have_count(1)
    page.goto("/")
    page.get_by_label("Namespace").select_option("project/other")
    expect(rows).to_contain_text(["Far away"])


def test_edit_reject_hide_and_forget_each_have_undo(box, page):
    key = save(box, "Timeout", "30 seconds.")
    page.goto(f"/record?id={key}")
    page.get_by_role("link", name="Edit").click()
    page.get_by_label("Content").fill("60 seconds.\nŁódź ☕")
    press(page, "Save")
    expect(page.locator("article")).to_contain_text("60 seconds.")
    assert box.ok("read_record", id=key).endswith("60 seconds.\nŁódź ☕")
    press(page, "Undo")
    expect(page.locator("article")).to_have_text("30 seconds.")

    page.get_by_text("Reject…").click()
    page.get_by_label("Reason").fill("Never true")
    for button, badge in (("Reject", "rejected"), ("Make private", "private")):
        press(page, button)
        expect(page.locator("h1")).to_contain_text(badge)
        press(page, "Undo")
        expect(page.locator("h1")).not_to_contain_text(badge)

    press(page, "Forget")
    expect(page.get_by_role("status")).to_contain_text("Forgot")
    assert box.ok("read_record", id=key) == "Memory not found."
    press(page, "Undo")
    expect(page.locator("article")).to_have_text("30 seconds.")
    logged = json.loads(box.run("log", "--json").stdout)
    by_hand = {call["tool"] for call in logged if call["client"] == "dashboard"}
    assert by_hand == {"update_memory", "forget_record", "restore_record"}


@pytest.mark.parametrize("rival", ["agent", "editor"])
def test_a_conflict_keeps_the_persons_text(box, page, rival):
    key = save(box, "Plan", "First.")
    page.goto(f"/record/edit?id={key}")
    page.get_by_label("Content").fill("Mine.")
    if rival == "agent":
        box.ok("update_memory", id=key, content="Theirs.")
    else:
        (path,) = box.home.rglob("*-plan-*.md")
        path.write_text(path.read_text().replace("First.", "Theirs."))
    press(page, "Save")
    expect(page.get_by_role("alert")).to_contain_text("changed while you had it open")
    expect(page.get_by_label("Content")).to_have_value("Mine.")
    expect(page.locator("pre")).to_contain_text("Theirs.")
    assert box.ok("read_record", id=key).endswith("Theirs.")
    press(page, "Save mine over it")
    expect(page.locator("article")).to_have_text("Mine.")


def test_links_backlinks_and_the_chain_lead_to_records(box, page):
    old = save(box, "Old way")
    save(box, "New way", supersedes=[old])
    (path,) = box.home.rglob("*-old-way-*.md")
    page.goto(f"/record?id={save(box, 'Pointer', f'See [[{path.stem}|this]] and [[Nowhere]].')}")
    page.locator("article").get_by_role("link", name="this").click()
    expect(page.locator(".chain li")).to_have_text(["New way", "Old way"])
    expect(page.locator("aside .plain").last).to_contain_text("Pointer")
    expect(page.locator(".graph a")).to_have_count(2)


def test_handoffs_tasks_notes_and_the_briefing(box, page):
    box.ok("create_handoff", to="codex", summary="Finish it", context="Soon.")
    box.ok("task-write", title="Ship it", status="pending")
    box.ok("memory_write", name="tea", title="Tea", body="Green.")
    page.goto("/briefing?agent=codex")
    assert page.locator("pre").text_content() == box.ok("agent-context", agent="codex")
    page.goto("/handoffs")
    press(page, "Acknowledge")
    expect(page.get_by_role("region", name="Read")).to_contain_text("Finish it")
    assert box.ok("peek_handoff", agent="codex") == "No pending handoff."
    press(page, "Reopen")
    expect(page.get_by_role("region", name="Pending")).to_contain_text("Finish it")
    page.goto("/tasks")
    expect(page.get_by_role("region", name="Pending")).to_contain_text("Ship it")
    page.goto("/notes")
    page.get_by_role("link", name="tea").click()
    page.get_by_label("Body").fill("Black.")
    press(page, "Save")
    expect(page.locator("article")).to_have_text("Black.")
    press(page, "Forget")
    press(page, "Undo")
    expect(page.locator("article")).to_have_text("Black.")


def test_a_task_is_moved_and_moved_back_with_its_history(box, page):
    parent = box.ok("task-write", title="Parent", description="Plan").split()[-1]
    child = box.ok("task-write", title="Child", parent_id=parent).split()[-1]
    page.goto(f"/record/edit?id={parent}")
    page.get_by_label("Content").fill("New plan")
    page.get_by_label("Status").fill("done")
    press(page, "Save")
    expect(page.get_by_role("alert")).to_contain_text("before its children")
    box.ok("update_memory", id=child, status="canceled")
    press(page, "Save")
    expect(page.locator("article")).to_contain_text("backlog → completed")
    press(page, "Undo")
    expect(page.locator("article li")).to_contain_text(["→ completed", "→ backlog"])
    assert box.call("task-read", id=parent, json=True).data["description"] == "Plan"


def test_marks_are_shown_and_a_note_that_undo_cannot_restore_is_kept(box, page):
    save(box, "Old news", status="archived")
    page.reload()
    expect(page.locator("#results .badge")).to_have_text(["note", "archived"])
    box.ok("memory_write", name="long", title="Long", body="Short.")
    (path,) = box.home.rglob("long.md")
    write(path, "# Long\n\n" + "word " * 2000)
    page.goto("/notes")
    expect(page.locator("main")).to_contain_text("crystal-host memory enable")
    page.get_by_role("link", name="long").click()
    press(page, "Save")
    expect(page.get_by_role("alert")).to_contain_text("too long for Undo")


def test_the_feed_is_live(box, page):
    page.goto("/activity")
    expect(page.locator("#feed")).to_contain_text("No calls yet")
    save(box, "One")
    expect(page.locator("tbody tr")).to_contain_text(["clisave_memory"])
    expect(page.locator(".plot g")).to_have_count(1)


def test_stored_text_is_inert_and_every_page_fits_a_phone(box, page):
    html = "<img src=x onerror=alert(1)><script>alert(1)</script>\"'"
    links = "[a](javascript:alert(1)) [b](data:text/html,x) ![c](http://127.0.0.1:9/c.png)"
    key = save(
        box, html, f"{html}\n\n{links} [[{html}]]\n\n|a|\n|-:|\n|b|", "task", html, tags=[html]
    )
    box.ok("create_handoff", to=html, summary=html, context=html)
    box.ok("memory_write", name="x", title=html, body=f"{html} {links}")
    write(box.home / "data/tools/vault/records/default/note/bad.md", "no frontmatter")
    requested = []
    page.on("request", lambda request: requested.append(urlsplit(request.url).netloc))
    page.set_viewport_size({"width": 360, "height": 700})
    for path in (*PAGES, "/note?name=x", f"/record/edit?id={key}", f"/record?id={key}"):
        assert page.goto(path).status == 200
        expect(
            page.locator("main img, main script, main [href^=java], [href^=data]")
        ).to_have_count(0)
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, path
    expect(page.locator("article")).to_contain_text("<script>alert(1)</script>")
    assert len(set(requested)) == 1
    page.goto("/sets")
    expect(page.locator("main")).to_contain_text("missing frontmatter")


def test_requests_need_the_token_the_right_host_and_origin_and_csrf(box, link):
    key, address = save(box, "Keep me"), urlsplit(link)

    def send(path, method="GET", body=None, **headers):
        connection = HTTPConnection(address.netloc)
        connection.request(method, path, body, headers)
        response = connection.getresponse()
        response.read()
        connection.close()
        return response

    assert {send(path).status for path in (*PAGES, "/static/style.css", "/?token=%C3%A9")} == {401}
    cookie = send(f"/?{address.query}").getheader("set-cookie")
    assert "HttpOnly" in cookie and "SameSite=strict" in cookie
    cookie = cookie.partition(";")[0]
    assert "default-src 'none'" in send("/", Cookie=cookie).getheader("content-security-policy")
    assert send("/", Cookie=cookie, Host="elsewhere.example").status == 421
    assert send("/", Cookie=cookie, Origin="http://127.0.0.1:1").status == 403
    assert send("/record/forget", "POST", f"id={key}&csrf=guess", Cookie=cookie).status == 403
    assert send("/record?id=unknown", Cookie=cookie).status == 404
    assert "Keep me" in box.ok("read_record", id=key)
