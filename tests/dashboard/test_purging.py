"""The dashboard purges as `vault purge` does."""

import re

from dashboard.browsing import press


def test_a_purged_task_takes_its_live_archive_along(box, page):
    code = re.match(r"Created \[(.+?)\]", box.ok("task-write", title="Zeppelin"))[1]
    box.ok("task-write", code=code, status="completed", comment="Done", force=True)
    other = page.context.new_page()
    other.goto(f"/record?id={code}")
    other.get_by_role("link", name="Edit").click()
    other.get_by_label("Content").fill("The zeppelin is secret.")
    box.ok("forget_record", id=code)
    page.goto("/trash")
    page.get_by_text("Purge…").click()
    press(page.locator("li", has_text="Zeppelin"), "Purge for good")
    page.get_by_text("Purged, with its copies").wait_for()
    other.get_by_role("heading", name="Memories").wait_for()
    assert "zeppelin" not in other.evaluate("JSON.stringify(sessionStorage)")
    files = (path for path in box.home.rglob("*") if path.is_file())
    assert [path for path in files if b"zeppelin" in path.read_bytes().lower()] == []
