"""What the dashboard's tests share."""

import subprocess

from playwright.sync_api import expect

from support import COMMAND

PAGES = ("/", "/review", "/sessions", "/notes", "/handoffs", "/tasks", "/trash", "/briefing")
PAGES += ("/lessons", "/activity", "/sets", "/record/new")


class Dashboard:
    def __init__(self):
        self.start(port=0)

    def start(self, port):
        command = [*COMMAND, "dashboard", "--port", str(port), "--no-open"]
        self._process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        self.link = self._process.stdout.readline().strip()
        self.address = self.link.partition("/?")[0]

    def stop(self):
        with self._process:
            self._process.terminate()
            try:
                self._process.wait(30)
            finally:
                self._process.kill()


def save(box, title, content="Text.", kind="note", agent="codex", **more):
    reply = box.ok("save_memory", agent=agent, kind=kind, title=title, content=content, **more)
    return reply.split()[-1]


def press(place, name):
    """With the keyboard, since two quick clicks in one place count as a double click."""
    page = getattr(place, "page", place)
    # Sending a form also changes its own page's address, which would pass for the navigation.
    with page.expect_event("load"):
        place.get_by_role("button", name=name, exact=True).press("Enter")


def is_told(page, text):
    expect(page.get_by_role("status")).to_contain_text(text)


def is_refused(page, text):
    expect(page.get_by_role("alert")).to_contain_text(text)


def records(box):
    """The lines of each record's file, but for its revision, which even Undo raises."""
    return {
        path: [line for line in data.splitlines() if not line.startswith(b"revision:")]
        for path, data in box.stored().items()
        if not path.startswith((".trash/", "_dashboards/"))
    }
