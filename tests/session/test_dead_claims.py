"""Agents are told which claims in instruction files and project notes are dead."""

import json

import pytest

from capture.agents import turn_on
from crystal_host import Caller
from crystal_records.staleness import dead_references
from repositories import commit, git
from support import eventually, write

HEADING, NOT_CHECKED = "Out of date in your instruction files", "Not fully checked"
RULES = "# Kiln\n\n## Firing\n\nThe firing schedule is in `src/firing.py`.\n\n## Glaze\nStir.\n"
DEAD = "src/firing.py no longer exists"


@pytest.fixture(autouse=True)
def kiln(box):
    git(box.workspace, "init", "-q", "-b", "main")
    commit(box.workspace, "src/firing.py", "FIRING_HOURS = 9\n")
    commit(box.workspace, "CLAUDE.md", RULES)
    box.command("trust")


def briefing(box, client="claude-code"):
    return box.ok("agent-context", caller=Caller(client=client))


def delete(box):
    (box.workspace / "src/firing.py").unlink()


def test_a_client_is_told_of_its_own_file_only(box):
    assert HEADING not in briefing(box)
    delete(box)
    assert f"- CLAUDE.md:5: {DEAD}" in briefing(box)
    assert HEADING not in briefing(box, "codex")
    git(box.workspace, "checkout", "src")
    assert HEADING not in briefing(box)
    git(box.workspace, "mv", "src/firing.py", "src/burning.py")
    git(box.workspace, "commit", "-qm", "Rename")
    assert "Did you mean src/burning.py?" in briefing(box)
    write(box.workspace / "CLAUDE.md", RULES.replace("firing.py", "burning.py"))
    assert HEADING not in briefing(box)


@pytest.mark.parametrize("form", ["import", "link", "ignored", "rule"])
def test_every_file_that_the_client_loads_counts(box, form):
    (box.workspace / "CLAUDE.md").unlink()
    name = {"ignored": "CLAUDE.local.md", "rule": ".claude/rules/kiln.md"}.get(form, "AGENTS.md")
    write(box.workspace / ".gitignore", "*.local.md\n")
    write(box.workspace / name, RULES)
    if form == "link":
        (box.workspace / "CLAUDE.md").symlink_to(name)
    elif form == "import":
        write(box.workspace / "CLAUDE.md", "@AGENTS.md\n")
    delete(box)
    assert briefing(box).count(f"{name}:5: {DEAD}") == 1


def test_a_review_tells_of_claims_that_are_in_no_memory(box):
    assert "dead claim" not in box.command("vault", "review")
    delete(box)
    assert "1 dead claim(s)" in box.command("vault", "review")


def test_many_claims_take_one_line(box):
    commit(box.workspace, "CLAUDE.md", "".join(f"- Read `src/pot{n}.py`.\n" for n in range(30)))
    # Where git is slow to start, the check is finished in the background.
    [line] = eventually(lambda: [row for row in briefing(box).splitlines() if "src/pot" in row])
    assert line.endswith("`crystal-host check` lists 27 more.")


def test_only_the_adopted_section_that_makes_the_claim_is_stale(box):
    box.command("adopt")
    assert "[stale" not in briefing(box, "codex")
    delete(box)
    for reply in (
        briefing(box, "codex"),
        box.ok("recall", query="firing schedule glaze"),
        box.command("vault", "list"),
        box.command("vault", "review"),
    ):
        assert f"[stale: {DEAD}" in reply
        assert reply.count("[stale") == 1 and "[unchecked]" not in reply
    [stale] = json.loads(box.command("vault", "review", "--json"))["stale"]
    box.ok("remember", code=stale["code"], confirm=True)
    assert "[stale" not in briefing(box, "codex")


def test_the_prompt_hook_marks_it_too(box):
    turn_on(box)
    box.command("adopt")
    delete(box)
    box.command("vault", "review")
    for session in ("by the host", "by the quick hook"):
        given = {"session_id": session, "cwd": str(box.workspace)}
        given["prompt"] = "Where is the firing schedule in src/firing.py?"
        told = box.run("hook", "prompt", "--client", "codex", input=json.dumps(given)).stdout
        assert f"[stale: {DEAD}" in told


def test_a_project_note_goes_stale_and_a_global_one_does_not(box):
    box.command("memory", "enable")
    for scope in ("global", "project"):
        box.ok("memory_write", name="a", title="Pots", body="Read `src/firing.py`.", scope=scope)
    assert "[stale" not in briefing(box, "codex")
    delete(box)
    assert f"- a (project): Pots [stale: {DEAD}" in briefing(box, "codex")
    found = box.ok("recall", query="pots")
    assert found.count("[stale") == 1 and "correct its file" in found
    assert "[stale" in box.ok("memory_read", name="a", scope="project")
    box.ok("memory_write", name="a", title="Pots", body="Ask Ada.", scope="project")
    assert "[stale" not in briefing(box, "codex")


def test_nothing_is_checked_twice_and_a_damaged_cache_is_made_again(box, monkeypatch):
    delete(box)
    briefing(box)
    [cache] = box.home.glob("cache/dead-claims/*.json")
    cache.write_text("[1")
    assert DEAD in briefing(box)
    monkeypatch.delattr(dead_references, "check")
    assert DEAD in briefing(box)


def test_a_slow_check_is_said_to_be_unfinished_and_ends_in_the_background(box, monkeypatch):
    box.command("adopt")
    delete(box)
    check = dead_references.check
    monkeypatch.setattr(dead_references, "check", lambda *given: check(*given[:2], 0))
    assert NOT_CHECKED in briefing(box)
    eventually(lambda: DEAD in briefing(box))
    assert NOT_CHECKED not in briefing(box)


def test_what_cannot_be_read_or_asked_is_not_called_fine(box, monkeypatch):
    box.command("adopt")
    (box.workspace / "CLAUDE.md").write_bytes(b"\0\xff")
    assert NOT_CHECKED in briefing(box)
    git(box.workspace, "checkout", "CLAUDE.md")
    assert NOT_CHECKED not in briefing(box)
    monkeypatch.setenv("PATH", "")
    assert NOT_CHECKED in briefing(box)
    assert "(CLAUDE.md) [unchecked]" in briefing(box, "codex")
