"""A page says what its tool or command says. These need no browser."""

import json
import re
import sys
from html import unescape

import httpx2
import pytest

from dashboard.browsing import save
from mcp_runner.adding import Listing, tool
from repositories import commit, git
from support import write


class Reader:
    """Fetches pages and presses their buttons."""

    def __init__(self, client):
        self._client = client

    def html(self, path, **query):
        response = self._client.get(path, params=query)
        assert response.status_code == 200, response.text
        return response.text

    def text(self, path, **query):
        return text_of(self.html(path, **query))

    def press(self, html, label, **fields):
        """The first button with that label. Returns the text of the page that follows."""
        button = rf"<button([^>]*)>{label}</button>"
        form = next(f for f in re.findall(r"(?s)<form.*?</form>", html) if re.search(button, f))
        tags = [*re.findall(r'<input type="hidden"[^>]*>', form), re.search(button, form)[1]]
        named = re.findall(r'name="(\w+)" value="([^"]*)"', " ".join(tags))
        data = {name: unescape(value) for name, value in named} | fields
        address = re.search(r'action="([^"]*)"', form)[1]
        headers = {"sec-fetch-mode": "navigate"}
        return text_of(self._client.post(address, data=data, headers=headers).text)


def text_of(html):
    body = html.partition("</header>")[2].replace("</li>", " ")
    return " ".join(unescape(re.sub(r"<[^>]*>", "", body)).split())


@pytest.fixture
def reader(box, dashboard):
    with httpx2.Client(
        base_url=dashboard.address, follow_redirects=True, trust_env=False, timeout=60
    ) as client:
        client.get(dashboard.link)
        yield Reader(client)


def test_the_briefing_is_that_of_the_command(box, reader):
    for number in range(40):
        save(box, f"窯の決まり {number}", f"{number}番の窯は九時間かけて冷やします。" * 12)
    for settings in ({}, {"briefing": {"max_chars": 3000}}):
        box.configure(settings={"vault": {"semantic": False, **settings}})
        for client, profile in (("codex", "full"), ("claude-code", "core"), ("other", "full")):
            html = reader.html("/briefing", agent=client, profile=profile)
            shown = unescape(re.search(r"(?s)<pre>(.*)</pre>", html)[1])
            told = box.command("brief", "--client", client, "--profile", profile)
            assert shown == told.rstrip("\n")


def test_a_card_is_settled_only_as_its_code_was_shown(box, reader):
    git(box.workspace, "init", "-q", "-b", "main")
    commit(box.workspace, "kiln.py", "MAX_HOURS = 9\n")
    key = save(box, "Firing", "MAX_HOURS in kiln.py is 9.")
    commit(box.workspace, "kiln.py", "MAX_HOURS = 10\n")
    card, own = reader.html("/review"), reader.html("/record", id=key)
    assert 'href="/file?path=kiln.py&amp;namespace=default"' in own
    commit(box.workspace, "kiln.py", "MAX_HOURS = 11\n")
    for html in (card, own):
        answer = reader.press(html, "Confirm")
        assert "changed again" in answer and "+MAX_HOURS = 11" in answer

    card = reader.html("/review")
    ticked = re.findall(r'name="item" value="([^"]*)"', card)
    assert "needs its new text" in reader.press(card, "Confirm", do="supersede", item=ticked)
    commit(box.workspace, "other.py", "SHELVES = 2\n")
    assert "Confirmed 1." in reader.press(card, "Confirm")
    commit(box.workspace, "kiln.py", "MAX_HOURS = 12\n")
    card = reader.html("/review")
    git(box.workspace, "rm", "-q", "kiln.py")
    git(box.workspace, "commit", "-qm", "Sell the kiln")
    answer = reader.press(card, "Confirm")
    assert "changed again" in answer and "kiln.py was deleted" in answer
    assert "can no longer be checked" in reader.press(reader.html("/review"), "Confirm")


def test_pairs_show_their_difference_and_come_back_when_one_changes(box, reader):
    shared = "".join(f"Step {number} of the firing is in the log. " for number in range(400))
    save(box, "Firing", f"{shared}Then open the **door**. {shared}Use `tongs`.")
    save(box, "Firing", f"{shared}Then open the **vent**. {shared}Use `gloves`.")
    html = reader.html("/review")
    assert re.findall(r"<mark>(.*?)</mark>", html) == ["door", "tongs", "vent", "gloves"]
    assert len(text_of(html)) < 3000 and "**" not in html
    reader.press(html, "Keep both")

    keys = [save(box, "Tabs", "Always indent with tabs.", namespace="user") for _ in range(3)]
    assert "Likely duplicates (3)" in box.command("vault", "review")
    html = reader.html("/review")
    items = list(map(unescape, re.findall(r'name="item" value="([^"]*)"', html)))
    assert "Confirmed 3." in reader.press(html, "Keep both of each", item=items)
    box.ok("update_memory", id=keys[0], tags=["style"])
    assert "None found" in reader.text("/review")
    for key in (keys[0], keys[2]):
        box.ok("update_memory", id=key, content="Never indent with tabs.")
        assert reader.text("/review").count("likely contradiction") == 2
        assert "Likely contradictions (2)" in box.command("vault", "review")


def test_work_says_whose_it_is_and_what_really_waits(box, reader):
    def hand_over(summary, **more):
        return box.ok("create_handoff", to="codex", summary=summary, context="Soon.", **more)

    key = hand_over("Glaze the **jugs**", namespace="project/kiln").split()[-1]
    rejected = hand_over("Wrong").split()[-1]
    box.ok("update_memory", id=rejected, validity="rejected", rejected_reason="No.")
    box.ok("update_memory", id=hand_over("Old").split()[-1], status="archived")
    task = box.ok("task-write", title="Grind", repo="mill").split()[-1]
    assert "It has no text." in reader.text("/record", id=task)
    assert "to blocked" in reader.press(reader.html("/record", id=task), "Move", status="blocked")
    text = reader.text("/handoffs", namespace="*")
    assert re.search("Pending 1 .*Glaze the jugs project/kiln.*Withdrawn 2", text)
    assert "project/mill" in reader.text("/tasks", namespace="*")
    assert "Wrong" not in reader.text("/", state="pending")
    assert "pending" not in reader.text("/record", id=rejected)

    assert "Acknowledged." in reader.press(reader.html("/record", id=key), "Acknowledge")
    assert "Reopened." in reader.press(reader.html("/record", id=key), "Reopen")
    assert "Glaze" in box.ok("peek_handoff", agent="codex", namespace="project/kiln")
    reader.press(reader.html("/record", id=rejected), "Acknowledge")
    assert "no agent will" in reader.press(reader.html("/record", id=rejected), "Reopen")


def test_a_chain_goes_on_past_a_forgotten_record_and_links_follow_titles(box, reader):
    first = save(box, "First")
    second = save(box, "Second", supersedes=[first])
    third = save(box, "Third", "See [[C# style]] and [[First]].", supersedes=[second])
    style = save(box, "C# style")
    box.ok("forget_record", id=second)
    for key in (first, third):
        assert "Supersede chain Third Second forgotten First" in reader.text("/record", id=key)
    body = re.search(r"(?s)<article.*</article>", reader.html("/record", id=third))[0]
    assert re.findall(r"id=([\w-]+)", body) == [style, first]


def test_a_tool_that_cannot_run_is_named(box, reader):
    server = Listing(box, tool("turns", "Adds."))
    server.add()
    server.offer(tool("turns", "Subtracts."))
    box.error("turns")
    box.error("turns")
    assert "(unknown)" not in reader.text("/activity")
    last = json.loads(box.command("log", "--json"))[-1]
    assert (last["tool"], last["outcome"]) == ("turns", "refused")
    box.configure(disabledTools=["get_links"])
    box.error("get_links")
    assert "get_links" in reader.text("/activity")

    folder = box.home / "tools/clock"
    manifest = {"runner": "exec", "description": "Ticks.", "schema": {"type": "object"}}
    write(folder / "plain.sh", "#!/bin/sh\n")
    write(folder / "orphan.sh", "#!/usr/bin/env no_such_shell\n")
    (folder / "orphan.sh").chmod(0o755)
    scripts = [(["plain.sh"], "is not executable"), (["orphan.sh"], "'no_such_shell', which runs")]
    for command, reason in [
        *(scripts if sys.platform != "win32" else []),
        (["no-such-clock"], "the program 'no-such-clock' was not found"),
        (["bin/clock"], "was not found"),
        ([sys.executable, str(folder / "clock.py")], "clock.py' was not found"),
        (["git", "--version"], ""),
    ]:
        write(folder / "tools.json", json.dumps(manifest | {"command": command}))
        text = reader.text("/sets")
        assert reason in text
        assert (f"correct the command in {folder / 'tools.json'}" in text) == bool(reason)
