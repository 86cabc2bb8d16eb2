"""Searching and reading sessions, and making memories of them."""

import time
from datetime import UTC, datetime, timedelta

import pytest
from markupsafe import Markup
from playwright.sync_api import expect

from capture.agents import Claude, Gemini, command, git, listed, start_repository
from clients import story
from clients.conftest import clients, model_api  # noqa: F401
from crystal_dashboard.rendering import marker
from crystal_history import keeping
from crystal_history.conversation import Entry, append, entries_in
from crystal_history.history import History
from crystal_host import Deadline
from crystal_records import Vault, Where
from crystal_records.sessions.state import Offered
from dashboard.browsing import is_refused, press, save
from support import write

FLAME = "error: the pilot flame of the kiln is out"


def keep_history(box, history=True, **more):
    vault = {"semantic": False, "capture": {"enabled": True, "history": history, **more}}
    box.configure(settings={"vault": vault})


def edit_out(box, word):
    [summary] = box.home.glob("data/tools/vault/sessions/sessions-*/note/*.md")
    write(summary, summary.read_text().replace(word, "small"))


@pytest.fixture
def dashboard(box, dashboard):
    start_repository(box)
    keep_history(box)
    return dashboard


@pytest.mark.parametrize(
    ("query", "text", "shown"),
    [
        ("caching of logs", "The cached log of it", "The [cached] [log] of it"),
        ("invoice", "refreshInvoices, invoice_id", "refresh[Invoices], [invoice]_id"),
        ("file system", "a filesystem", "a [filesystem]"),
        ("chose db", "choose a database", "[choose] a [database]"),
        ("retr", "Retrying", "[Retrying]"),
        ("cafe C++", "Café in C++", "[Café] in [C++]"),
        ("東京都", "明日は東京都へ", "明日は[東京都]へ"),
        ("amp b mark", "<b>&mark", "&lt;[b]&gt;&amp;[mark]"),
        ("code href", Markup('<a href="code">code</a>'), '<a href="code">[code]</a>'),
        ("(", "<b>", "&lt;b&gt;"),
    ],
)
def test_the_words_that_a_search_would_match_are_marked(query, text, shown):
    assert str(marker(query)(text)).replace("<mark>", "[").replace("</mark>", "]") == shown


@pytest.mark.both_backends
def test_a_filter_can_ignore_letter_case(box):
    save(box, "Wanted", agent="Émile", tags=["Größe", "a[^.*]", "C++"])
    save(box, "Other", agent="Émile2", tags=["Größer", "ab"])
    vault = Vault(box.host.context("vault"))
    for wanted in ({"agent": "éMILE"}, {"tags": ["gRÖße", "#c++"]}, {"tags": ["A[^.*]"]}):
        where = Where(vault.namespace(), in_any_case=True, **wanted)
        assert [record.title for record in vault.newest(where, 5)] == ["Wanted"]


def test_one_search_finds_memories_and_passages_and_opens_the_place(box, page):
    save(box, "Glazes", "A stale glaze cracks.", agent="Gemini", tags=["Pottery"])
    claude = Claude(box)
    claude.branch = "glazing"
    for number in range(30):
        claude.asked(f"Sweep shelf {number}").says("Swept.")
    claude.runs("make dry").runs("make cone", "crackedGlazes: 3 pots").asked("Thanks")
    claude.calls("ExitPlanMode", plan="A step.\n\n" * 200 + "Wedge the clay.").gets()
    Gemini(box, minutes_ago=3 * 24 * 60).asked("Why do glazes crack?").says("They cool too fast.")
    yesterday = (datetime.now(UTC) - timedelta(days=1)).date()

    for filters, memories, agents in [
        ("", 1, ["claude-code", "gemini"]),
        ("&agent=GEMINI", 1, ["gemini"]),
        ("&branch=glazing", 0, ["claude-code"]),
        (f"&since={yesterday}", 1, ["claude-code"]),
        (f"&until={yesterday - timedelta(days=1)}", 0, ["gemini"]),
        ("&tag=POTTERY", 1, []),
    ]:
        page.goto(f"/?q=glaze+cracks{filters}")
        assert page.locator("#results h2").count() == memories, filters
        about = page.locator(".hits .meta").all_inner_texts()
        assert sorted(line.split(" · ")[1] for line in about) == agents, filters
    page.goto("/?q=stale")
    expect(page.locator("#results mark")).to_have_text(["stale"])
    page.get_by_label("Search").fill("shelf of zeppelins in Antarctica")
    expect(page.locator("#sessions")).to_contain_text("No close match")
    page.get_by_label("Search").fill(f"{listed()[0]['code']}#3")
    expect(page.locator(".passage")).to_contain_text(["Sweep shelf 1"])
    assert "such as 2027-03-02" in page.request.get("/?since=soon").text()

    page.get_by_label("Search").fill("cracked glaze")
    page.get_by_role("link", name="make cone").click()
    expect(page.locator("#at pre mark")).to_have_text(["crackedGlazes"])
    expect(page.locator("#at pre")).to_be_in_viewport()
    expect(page.locator("h1")).not_to_be_in_viewport()
    page.get_by_text("A step.").first.click()
    expect(page.locator(".document .prose p")).to_have_count(201)
    page.goto("/?q=wedging")
    page.get_by_role("link", name="Wedge the clay").first.click()
    expect(page.locator("#at mark")).to_be_in_viewport()


def test_without_history_summaries_are_searched_and_read(box, page):
    keep_history(box, history=False)
    Claude(box).asked("Mend the kiln").edits("kiln.py").says("The damper was stuck.")
    page.goto("/?q=damper")
    expect(page.locator("#sessions")).to_contain_text("History is off")
    page.get_by_role("link", name="Summary").click()
    expect(page.locator("article mark")).to_have_text("damper")
    page.get_by_role("link", name="kiln.py").click()
    expect(page.locator(".hits")).to_contain_text("Mend the kiln")


def test_a_conversation_folds_its_steps_and_shows_its_hints_in_place(box, page):
    earlier = Claude(box, minutes_ago=60).asked("Fire it").runs("make fire", FLAME)
    earlier.says("The pilot was off.").edits("kiln.cfg").runs("make fire").says("It burns.")
    command("sessions", "index")
    claude = Claude(box).asked("Fire it again").runs("make clean").runs("make fire", FLAME)
    claude.edits("kiln.cfg").runs("make fire").says("It **burns** again.")
    with History(box.host.context("vault")).fixes() as fixes:
        assert fixes.tell(FLAME, Offered(box.home, claude.id))
    claude.asked("Now glaze")
    Offered(box.home, claude.id).add([save(box, "Glaze thinly")])
    claude.now += timedelta(minutes=6)
    claude.says("Glazed.")
    command("sessions", "index")
    file = History(box.host.context("vault")).file_of(listed()[0]["id"])
    append(file, [Entry(len(entries_in(file)) + 1, "", "rewind", "", "1")])

    page.goto("/sessions")
    page.get_by_role("link", name="Fire it again").click()
    expect(page.locator(".talk > div")).to_contain_text(
        [
            "Fire it again",
            "Ran 2 commands 1 failed",
            "The pilot was off.",
            "Ran 1 command, edited kiln.cfg",
            "It burns again.",
            "Now glaze",
            "Offered from memory Glaze thinly",
            "Glazed.",
        ]
    )
    expect(page.locator(".rewound")).to_contain_text(["taken back", "Glazed."])
    expect(page.locator(".failure pre")).to_be_hidden()
    page.locator(".run > summary").last.click()
    page.locator(".edit > summary").click()
    box.ok("remember", title="The pilot", content="It is set here.", files=["kiln.cfg"])
    page.locator(".edit a[href^='/file']").click()
    expect(page.locator(".hits .by-user")).to_contain_text(["Fire it again", "Fire it"])
    expect(page.locator("aside li")).to_have_text(["The pilot"])


def test_a_finding_of_a_private_session_is_private(box, page):
    Claude(box).asked("Who leaves?").says("The list starts with the glazer.").hook("turn-end")
    [session] = listed()
    summary = next(box.home.glob("data/tools/vault/sessions/*/note/*.md"))
    summary.write_text(summary.read_text().replace("visibility: internal", "visibility: private"))
    page.goto(f"/session?id={session['code']}")
    page.locator("a[href$='finding=conclusion-1']").click()
    press(page, "Save")
    key = page.url.partition("id=")[2].partition("&")[0]
    assert Vault(box.host.context("vault")).get(key).private


def test_a_passage_of_another_branch_keeps_that_branch_and_its_evidence(box, page):
    git(box, "checkout", "-q", "-b", "hotter")
    write(box.workspace / "kiln.py", "PEAK_HEAT = 1300\n")
    git(box, "add", ".")
    git(box, "commit", "-qm", "Raise the heat")
    claude = Claude(box)
    claude.branch = "hotter"
    claude.asked("How hot?").says("`PEAK_HEAT` is 1300 for porcelain.").hook("turn-end")
    [session] = listed()
    git(box, "checkout", "-q", "main")

    for finding in ("2", "conclusion-1"):
        page.goto(f"/session?id={session['code']}&at=2")
        page.locator(f"a[href$='finding={finding}']").click()
        press(page, "Save")
        key = page.url.partition("id=")[2].partition("&")[0]
        record = Vault(box.host.context("vault")).get(key)
        assert record.text("git_branch") == "hotter" and record.files == ["kiln.py"]
        assert git(box, "rev-parse", "hotter")[:12] == record.text("git_commit")
        assert record.items("refs") == [session["code"] + ("#2" if finding == "2" else "")]
    page.get_by_role("link", name=f"session {session['code']}").click()
    expect(page.locator("h1")).to_have_text("How hot?")
    assert "from unmerged branch hotter" in box.ok("recall", id=key)
    box.ok("remember", id=key, confirm=True)
    box.ok("remember", id=key, content="For porcelain, `PEAK_HEAT` is 1300.")
    box.ok("update_memory", id=key, content="`PEAK_HEAT` is 1300, for porcelain only.")
    text = {"title": "The heat", "content": "Porcelain needs a `PEAK_HEAT` of 1300."}
    key = box.call("remember", **text, supersedes=key, json=True).data["id"]
    renewed = Vault(box.host.context("vault")).get(key)
    for name in ("git_branch", "git_commit", "evidence"):
        assert renewed.fields[name] == record.fields[name]
    git(box, "merge", "-q", "hotter")
    assert "[stale" not in box.ok("recall", id=key)
    write(box.workspace / "kiln.py", "PEAK_HEAT = 900\n")
    assert "[stale" in box.ok("recall", id=key)


@pytest.mark.parametrize("is_common", [True, False])
def test_confirming_against_this_code_keeps_only_what_is_a_branchs_own(box, is_common):
    def commit(name, text):
        write(box.workspace / name, text)
        git(box, "add", ".")
        git(box, "commit", "-qm", name)

    start_repository(box)
    commit("door.py", "DOOR_GAP = 2\n")
    git(box, "checkout", "-q", "-b", "hotter")
    commit("kiln.py", "PEAK_HEAT = 1300\n")
    text = "`DOOR_GAP` is 2." if is_common else "`DOOR_GAP` is 2, as `PEAK_HEAT` is 1300."
    key = box.call("remember", title="The gap", content=text, json=True).data["id"]
    git(box, "checkout", "-q", "main")
    commit("door.py", "DOOR_GAP = 1 + 1\n")
    assert "[stale" in box.ok("recall", id=key)
    box.ok("remember", id=key, confirm=True)
    shown = box.ok("recall", id=key)
    assert "[stale" not in shown and ("unmerged branch hotter" in shown) != is_common
    box.ok("remember", id=key, content="`DOOR_GAP` is a sum.")
    assert "unmerged" not in box.ok("recall", id=key)


def test_a_search_leads_to_more_hits_and_dates_each_by_its_passage(box, page):
    for number in range(20):
        claude = Claude(box, minutes_ago=3 * 24 * 60).asked("Go")
        claude.says(f"The saggar s{number} t{number} u{number} cracked.")
        said_on, claude.now = claude.now.date(), datetime.now(UTC)
        claude.asked("Thanks")
    command("sessions", "index")
    page.goto("/?q=saggar")
    expect(page.locator(".hits > li")).to_have_count(15)
    expect(page.locator(".hits .meta").first).to_contain_text(str(said_on))
    page.get_by_role("link", name="More from past sessions").click()
    expect(page.locator(".hits > li")).to_have_count(20)
    expect(page.get_by_role("link", name="More from past sessions")).to_have_count(0)


@pytest.mark.parametrize("fate", ["excluded", "expired", "edited"])
def test_no_page_shows_what_is_excluded_expired_or_edited_out(box, page, fate):
    folder = box.workspace / "annex"
    folder.mkdir()
    claude = Claude(box, 3 * 24 * 60, folder).asked("Never glaze zeppelin77 pots before firing.")
    claude.runs("make fire", FLAME).edits("kiln.cfg").runs("make fire").says("It is zeppelin77.")
    [session] = listed()
    code = session["code"]
    addresses = ["/sessions", "/?q=glaze", f"/?q={code}", "/file?path=annex/kiln.cfg"]
    addresses += [f"/session?id={code}", f"/session/passage?id={code}&at=1", "/lessons?done=1"]
    addresses += [f"/record/new?session={code}&finding=1", "/briefing"]

    def showing():
        return [one for one in addresses if "zeppelin77" in page.request.get(one).text()]

    command("sessions", "index")
    assert showing() == addresses
    if fate == "edited":
        edit_out(box, "zeppelin77")
    elif fate == "expired":
        keep_history(box, keep_days=1)
    else:
        keep_history(box, exclude=[str(folder)])
    assert showing() == [] and "zeppelin77" not in box.ok("recall", query="glaze pots")
    # What is still kept can still be found, to be forgotten.
    assert bool(listed()) == (fate != "expired")


def test_an_edit_is_followed_while_other_sessions_wait_to_be_read(box, monkeypatch):
    keep_history(box)
    monkeypatch.setattr(keeping, "start_indexer", lambda context: None)
    Claude(box).asked("Glaze the zeppelin77 pots").says("Done.")
    command("sessions", "index")
    edit_out(box, "zeppelin77")
    Claude(box).asked("Sweep").says("Swept.")
    listed()
    history = History(box.host.context("vault"))
    monkeypatch.setattr(keeping.Indexer, "_read_on", lambda *_: False)
    assert keeping.catch_up(history, Deadline(0))
    assert not any("zeppelin77" in file.read_text() for file in history.folder.iterdir())


def test_a_history_file_that_was_edited_by_hand_costs_only_its_own_lines(box, page):
    Claude(box).asked("Light the pilot").runs("make fire").says("The pilot burns.")
    command("sessions", "index")
    [session] = listed()
    file = History(box.host.context("vault")).file_of(session["id"])
    odd = '[4, "", "rewind", "", "x", false]\n[5, "", "edit", "pilot", "a\\ud800", false]\n'
    write(file, file.read_text().replace("[2,", "2,") + odd)
    page.goto("/?q=pilot+burns")
    page.get_by_role("link", name="The pilot burns.").click()
    expect(page.locator("main .problem")).to_contain_text("1 passage of this conversation cannot")


def test_a_conversation_and_its_fix_are_marked_when_the_code_changes(box, page):
    claude = Claude(box).asked("Fire it").runs("make fire", FLAME)
    claude.edits("kiln.cfg").runs("make fire").says("The pilot is set in kiln.cfg.")
    command("sessions", "index")
    write(box.workspace / "kiln.cfg", "pilot = off")
    mark = "stale: kiln.cfg has changed since"
    page.goto(f"/session?id={listed()[0]['id']}")
    for place in (".run > summary", ".edit > summary", ".reply"):
        expect(page.locator(place)).to_contain_text(mark)
    page.goto("/lessons")
    expect(page.locator(".lesson")).to_contain_text(mark)


def test_hints_are_kept_as_long_as_their_session(box, monkeypatch):
    keep_history(box, keep_days=365)
    offered, now = Offered(box.home, "one"), time.time()
    for days, key in ((400, "expired"), (200, "kept")):
        with monkeypatch.context() as patch:
            patch.setattr(time, "time", lambda days=days: now - days * 86_400)
            offered.add([key])
            offered.add_briefed([f"briefed {key}"])
    offered.add(["new"])
    command("sessions", "index")
    assert offered.in_context() == {"kept", "new"}


def test_a_session_shows_its_running_command_and_is_not_forgotten_if_it_went_on(box, page):
    claude = Claude(box).asked("Dry the pots").calls("Bash", command="make dry")
    page.goto(f"/session?id={listed()[0]['id']}")
    expect(page.locator(".unfinished")).to_contain_text("make dry")
    claude.gets("fine").says("They are dry.")
    page.get_by_text("Forget…").click()
    press(page, "Forget for good")
    is_refused(page, "went on while you had it open")
    expect(page.locator(".talk")).to_contain_text("They are dry.")
    expect(page.locator(".unfinished")).to_have_count(0)


def test_a_transcript_stays_text_and_loads_nothing(box, page, dashboard):
    probe = f"{dashboard.address}/probe"
    markup = (
        f'kiln "><img src={probe} onerror=alert(1)><script>alert(1)</script></pre></details>'
        f"\n\n# kiln ![kiln]({probe}) [kiln](javascript:alert(1)) <iframe src={probe}>"
    )
    claude = Claude(box)
    claude.branch = '"><script>alert(1)</script>'
    claude.asked(markup).says(markup).runs(markup, markup).runs(markup)
    claude.calls("ExitPlanMode", plan=markup).gets()
    name = '"><img src=x onerror=alert(1)>.py'
    claude.calls("Write", file_path=str(box.workspace / name), content=markup).gets()
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    own = f"/session?id={listed()[0]['id']}&q=kiln+img+script"
    for address in ("/sessions", "/?q=kiln+img", own, f"{own}&view=summary", f"/file?path={name}"):
        page.goto(address)
        assert "<script>alert(1)</script>" in page.locator("main").text_content()
        active = "img, script, iframe, [onerror], [href^=javascript]"
        assert page.locator("main").locator(active).count() == 0
    page.goto(own)
    page.locator(".document > summary").click()
    expect(page.locator(".document h1")).to_be_visible()
    assert page.locator("main").locator(active).count() == 0
    assert all(url.startswith(dashboard.address) and "probe" not in url for url in asked)


def test_a_session_that_a_real_client_left_cut_off_is_shown_whole(box, page, clients):  # noqa: F811
    clients.setup("claude-code")
    work = story.work(box.workspace, "upload")
    clients.claude(story.request("upload"), *work, story.ENDINGS["kill"])
    page.goto("/sessions")
    for text in ("in the middle of a turn", "upload.py", story.failing_command("upload")):
        expect(page.locator(".timeline")).to_contain_text(text)
    page.get_by_role("link", name=story.request("upload")).click()
    for text in (story.plan("upload"), "MAX_RETRIES = 3", "gave up after 1 try", "of a turn"):
        expect(page.locator(".talk")).to_contain_text(text)
    assert [session["ending"] for session in listed()] == ["mid-turn"]
