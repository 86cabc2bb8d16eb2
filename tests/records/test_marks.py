"""A mark is never silently missing: on any surface, and whatever state git is in."""

import json
import os
import re
import shutil
import sys
from http.cookiejar import CookieJar
from urllib.request import HTTPCookieProcessor, ProxyHandler, build_opener

import pytest

from capture.agents import Claude, stopped, turn_on
from crystal_host import Caller
from crystal_host.util import git
from crystal_records import Vault, render
from records.test_staleness import CACHE, FACT, REFRESH, Project
from support import write

REASON = "refresh_cache is no longer defined in src/cache.py"
CHANGED = "[stale: 3 is no longer in refresh_cache]"

needs_sh = pytest.mark.skipif(sys.platform == "win32", reason="wraps git in a shell script")


@pytest.fixture
def project(box):
    return Project(box)


def wrap_git(box, monkeypatch, first):
    """Put a git on the PATH that runs this line before the real one."""
    script = f'#!/bin/sh\n{first}\nexec "{shutil.which("git")}" "$@"\n'
    write(box.root / "bin/git", script).chmod(0o755)
    monkeypatch.setenv("PATH", f"{box.root / 'bin'}{os.pathsep}{os.environ['PATH']}")


def refuse(box, monkeypatch):
    wrap_git(box, monkeypatch, "export GIT_TEST_ASSUME_DIFFERENT_OWNER=1")


def tool(name, **arguments):
    def shown(box, ids):
        given = {key: ids.get(value, value) for key, value in arguments.items()}
        result = box.call(name, **given)
        return json.dumps(result.data | {"briefing": ""}) if "json" in given else result.text

    return pytest.param(shown, id=f"{name} {' '.join(map(str, arguments.values()))}")


def command(line):
    return pytest.param(lambda box, ids: box.command(*line.format(**ids).split()), id=line)


def hook(event, **given):
    def shown(box, ids):
        turn_on(box)
        sent = json.dumps({"session_id": "s", "cwd": str(box.workspace), **given})
        return box.run("hook", event, "--client=claude-code", input=sent).stdout

    return pytest.param(shown, id=event)


def page(address):
    def shown(box, ids):
        dashboard = pytest.importorskip("dashboard.browsing").Dashboard()
        try:
            browser = build_opener(ProxyHandler({}), HTTPCookieProcessor(CookieJar()))
            browser.open(dashboard.link).close()
            with browser.open(dashboard.address + address.format(**ids)) as response:
                return " ".join(re.findall(r'<span class="badge.*', response.read().decode()))
        finally:
            dashboard.stop()

    return pytest.param(shown, id=address)


@pytest.mark.parametrize(
    "shown",
    [
        tool("search_memory"),
        tool("search_memory", query="refresh_cache"),
        tool("search_memory", query="refresh_cache zebra"),
        tool("list_contexts"),
        tool("read_latest_context"),
        tool("get_project_brief"),
        tool("read_record", id="ID"),
        tool("get_links", id="ID"),
        tool("get_links", id="LINKED"),
        tool("agent-context"),
        tool("agent-context", query="refresh_cache"),
        tool("agent-context", json=True),
        *(
            tool("recall", **asked, **form)
            for asked in (
                {},
                {"id": "ID"},
                {"query": "tries"},
                {"current_file_path": "src/cache.py"},
            )
            for form in ({}, {"json": True})
        ),
        *(
            command(f"vault {words} {form}")
            for words in ("list", "search tries", "show {ID}")
            for form in ("", "--json")
        ),
        command("brief"),
        command("vault review"),
        command("vault review --json"),
        hook("session-start"),
        hook("prompt", prompt="Is a fact about `refresh_cache` known?"),
        hook("file-touch", tool_input={"file_path": "src/cache.py"}),
        *map(page, ["/", "/?q=tries", "/record?id={ID}", "/record?id={LINKED}"]),
        *map(page, ["/record/edit?id={ID}", "/record/new?supersedes={ID}"]),
    ],
)
@needs_sh
def test_every_surface_says_stale_or_unchecked(project, box, monkeypatch, shown):
    box.configure(settings={"vault": {"semantic": False}})
    linked = project.save("Plain words, of no code.")
    id = project.save(f"{FACT} See [[{project.file(linked).stem}]].", type="mistake")
    ids = {"ID": id, "LINKED": linked}
    sound = shown(box, ids)
    assert REASON not in sound and "unchecked" not in sound
    project.write("src/cache.py", CACHE.replace(REFRESH, ""))
    shutil.rmtree(box.host.places.state / "capture", ignore_errors=True)
    assert REASON in shown(box, ids)
    project.commit()
    shutil.rmtree(box.host.places.state / "capture", ignore_errors=True)
    refuse(box, monkeypatch)
    assert "unchecked" in shown(box, ids)


def test_the_dashboard_reviews_a_private_memory_and_the_command_does_not(project, box):
    box.ok("update_memory", id=project.save(), visibility="private")
    project.write("src/cache.py", CACHE.replace(REFRESH, ""))
    [shown] = page("/?state=stale").values
    assert REASON in shown(box, {})
    assert REASON not in box.command("vault", "review")


def test_a_memory_that_nobody_checked_or_had_time_for_is_unchecked(project, box):
    vault = Vault(box.host.context("vault"))
    record = vault.get(project.save())
    assert render.marks(record) == " [unchecked]"
    assert render.marks(*vault.checked([record])) == ""
    vault.checkout.until = 0
    assert render.marks(*vault.checked([record])) == " [unchecked]"


def test_a_memory_of_an_unmerged_branch_can_be_unchecked_too(project):
    project.git("switch", "-qc", "side")
    project.write("side.py", "def drain_queue():\n    return 7\n")
    project.commit()
    id = project.save()
    project.git("switch", "-q", "main")
    assert project.marks(id) == "[from unmerged branch side]"
    project.write("src/cache.py", b"\xff\x00\xfe")
    assert project.marks(id) == "[from unmerged branch side] [unchecked]"


@pytest.mark.parametrize("now", [b"\xff\x00\xfe", "# Padding\n" * 200_000])
def test_a_file_that_cannot_be_read_is_unchecked(project, now):
    id = project.save()
    project.write("src/cache.py", now)
    assert project.marks(id) == project.marks(project.save()) == "[unchecked]"
    assert project.marks(project.save("Keep src/cache.py as it is")) == ""


@needs_sh
def test_a_save_says_when_it_lacks_evidence(project, box, monkeypatch):
    assert "never be marked" in box.ok("remember", title="Typo", content="Ten letters", files=["x"])
    project.write("new.py", "")
    project.commit()
    with monkeypatch.context() as patch:
        refuse(box, patch)
        cited = project.save()
        reply = box.ok("remember", title="Uncited", content="refresh_cache tries 3 times")
    assert "[unchecked]" in reply
    uncited = reply.split("ID: ")[1].split()[0]
    assert (project.marks(cited), project.marks(uncited)) == ("", "[unchecked]")
    box.ok("remember", id=uncited, confirm=True)
    project.write("src/cache.py", CACHE.replace("=3", "=5"))
    assert project.marks(cited) == project.marks(uncited) == CHANGED


def test_an_update_away_from_the_checkout_keeps_the_evidence_that_still_applies(project, box):
    reworded, corrected = project.save(), project.save()
    away = ("--workspace", box.user)
    box.command("call", "update_memory", f"id={reworded}", f"content=Note: {FACT}", *away)
    box.command(
        "call", "update_memory", f"id={corrected}", f"content={FACT.replace('3', '5')}", *away
    )
    project.write("src/cache.py", CACHE.replace("=3", "=5"))
    assert (project.marks(reworded), project.marks(corrected)) == (CHANGED, "[unchecked]")


def test_a_large_checkout_is_never_searched_whole(project, monkeypatch):
    monkeypatch.setattr("crystal_records.staleness.checkout.LARGE_INDEX_BYTES", 0)
    asked, run = [], git.run
    monkeypatch.setattr(git, "run", lambda *words: asked.append(words[2:]) or run(*words))
    id = project.save(f"{FACT} Unlike in PostgreSQL.")
    assert project.marks(id) == ""
    project.write("src/cache.py", CACHE.replace(REFRESH, ""))
    assert "no longer defined" in project.marks(id)
    project.write("far/away.py", REFRESH)
    project.commit()
    assert project.marks(id) == ""
    project.git("revert", "--no-edit", "HEAD")
    (project.root / "src/cache.py").rename(project.root / "src/store.py")
    assert project.marks(id) == ""
    project.git("add", "-A")
    project.git("rm", "-qf", "src/store.py")
    assert project.marks(id) == "[stale: src/cache.py was deleted]"
    searches = [words for words in asked if {"grep", "status", "ls-files"} & {*words}]
    assert searches and all("--" in words[:-1] for words in searches)


@pytest.mark.parametrize("named", ["lib/src/cache.py", "cache.py", "the library"])
def test_a_file_in_a_submodule(project, box, named):
    project.git("clone", "-q", ".", str(box.root / "library"))
    project.git("rm", "-q", "src/cache.py")
    project.git("-c", "protocol.file.allow=always", "submodule", "add", "../library", "lib")
    project.commit()
    id = project.save(f"refresh_cache in {named} tries 3 times")
    project.write("lib/src/cache.py", CACHE.replace("=3", "=5"))
    assert project.marks(id) == CHANGED
    project.write("lib/src/cache.py", CACHE)
    project.git("-C", "lib", "mv", "src/cache.py", "store.py")
    assert project.marks(id) == ""
    project.git("-C", "lib", "rm", "-qf", "store.py")
    assert project.marks(id) == "[stale: lib/src/cache.py was deleted]"
    project.git("submodule", "deinit", "-f", "lib")
    assert project.marks(id) == "[unchecked]"


@pytest.mark.parametrize("branches", ["--single-branch", "--no-single-branch"])
@pytest.mark.parametrize("how", ["--no-ff", "--squash", "unmerged"])
def test_a_shallow_clone(project, box, how, branches):
    project.git("switch", "-qc", "queue")
    project.write("src/queue.py", "def drain_queue():\n    return 7\n")
    project.commit()
    id = project.save("drain_queue gives 7")
    project.git("switch", "-q", "main")
    if how != "unmerged":
        project.git("merge", how, "--no-commit", "queue")
        project.commit()
    project.write("later.py", "")
    project.commit()
    origin = box.root / "far/workspace"
    origin.parent.mkdir()
    project.git("clone", "-q", "--bare", ".", str(origin))
    project.root = box.root / "shallow"
    project.root.mkdir()
    project.git("clone", "-q", "--depth=1", branches, origin.as_uri(), ".")

    def heading():
        return box.run("call", "read_record", f"id={id}", cwd=project.root).stdout.split("\n")[0]

    if how == "unmerged":
        assert heading().endswith("[from unmerged branch queue]")
        return
    assert "[" not in heading()
    project.write("src/queue.py", "def drain_queue():\n    return 8\n")
    assert heading().endswith("[stale: 7 is no longer in drain_queue]")


@needs_sh
@pytest.mark.parametrize(
    ("first", "cause", "fix"),
    [
        ("export GIT_TEST_ASSUME_DIFFERENT_OWNER=1", "dubious ownership", "add safe.directory"),
        ('case "$*" in *" status "*) exec sleep 30;; esac', "took too long", "untrackedCache"),
        (None, "not on the PATH", "Install git"),
    ],
)
def test_unfinished_work_is_briefed_when_git_gives_no_answer(
    project, box, monkeypatch, first, cause, fix
):
    turn_on(box)
    Claude(box).asked("Add retries").edits("upload.py").says("Done.")
    if first:
        wrap_git(box, monkeypatch, first)
    else:
        monkeypatch.setenv("PATH", "")
    told = stopped(box.ok("agent-context", caller=Caller("codex")))
    assert "Add retries" in told and "Uncommitted now: unknown" in told
    report = " ".join(box.run("doctor", check=False).stdout.split())
    assert cause in report and fix in report


def test_remember_marks_the_memory_that_it_names(project, box):
    project.save()
    project.write("src/cache.py", CACHE.replace("=3", "=5"))
    assert CHANGED in box.ok("remember", title="A fact", content=FACT)


def test_an_update_that_only_adds_leaves_the_stale_mark(project, box):
    key = project.save()
    project.write("src/cache.py", CACHE.replace("=3", "=5"))
    for change in ({"content": f"{FACT} So it is."}, {"files": ["src/cache.py"]}):
        box.ok("remember", id=key, **change)
        assert project.marks(key) == CHANGED
    box.ok("remember", id=key, content=FACT, confirm=True)
    assert project.marks(key) == ""


def test_a_cited_file_may_have_a_line_number(project, box):
    box.ok("remember", title="Eviction", content="It is lazy.", files=["src/cache.py:4-9"])
    (box.workspace / "src/cache.py").unlink()
    assert "[stale: src/cache.py was deleted]" in box.ok("recall", query="eviction")
