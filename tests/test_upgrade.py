"""A home, vault and workspace that release 0.1 wrote still open whole.

fixtures/write_release.py made them. If a test here fails, mend the code, never the fixture.
"""

import json
import subprocess

import pytest

from crystal_host import recent_calls
from crystal_host.home.tokens import Tokens
from support import REPOSITORY, write

RELEASE = REPOSITORY / "tests" / "fixtures" / "release-0.1"
FILES = [path for path in RELEASE.rglob("*") if path.is_file()]
IDS = json.loads((RELEASE / "ids.json").read_text("utf-8"))


@pytest.fixture(autouse=True)
def restored(box):
    workspace = json.dumps(str(box.workspace))[1:-1].encode()
    for path in FILES:
        name = str(path.relative_to(RELEASE)).replace("dot-gitignore", ".gitignore")
        write(box.root / name, path.read_bytes().replace(b"@WORKSPACE@", workspace))


def test_the_settings_hold_and_nothing_is_skipped(box):
    assert box.host.problems() == []
    config = box.host.catalog().config
    assert config.max_output_chars == 16000
    assert list(config.enabled_attachments) == ["crystal-vault"]
    assert ".md" not in box.ok("list_issues")


def test_notes_of_both_scopes_open(box):
    assert box.ok("memory_read", name="units") == "# Units\n\nWeigh in grams."
    assert box.ok("memory_read", name="sieve", scope="project") == "# Sieve\n\nUse the fine one."


RECORDS = {
    "old": ["Grind once", "One pass is quick."],
    "decision": ["Grind twice", "Finer flour."],
    "note": ["Café 石臼", "Crème brûlée needs 小麦粉.", "flour"],
    "assumption": ["Steady river", "The wheel turns all year.", "It froze."],
    "risk": ["Thin margins", "The bakery pays late.", "private"],
    "snapshot": ["Spring", "All running."],
    "receipt": ["Oiled", "Gears oiled.", "gears.py"],
    "handoff": ["Bag it", "Ten sacks."],
    "task": ["Dress the stones", "Both are dull."],
    "memory": ["Damp grain", "It clogs the eye.", "mistake"],
}


@pytest.mark.parametrize("name", RECORDS)
def test_a_record_opens_whole(box, name):
    shown = box.ok("read_record", id=IDS[name])
    assert [text for text in RECORDS[name] if text not in shown] == []


def test_search_finds_current_records_and_hides_retired_ones(box):
    assert IDS["note"] in box.ok("search_memory", query="小麦")
    found = box.ok("recall", query="grind river bakery windmill")
    assert [name for name in [*RECORDS, "trashed"] if IDS[name] in found] == ["decision"]
    assert IDS["old"][:8] in box.ok("get_links", id=IDS["decision"])


def test_the_briefing_has_every_section(box):
    briefing = box.ok("agent-context", agent="gemini")
    for text in ("Bag it", "A water mill.", "Damp grain", "Dress the stones", "Units", "Sieve"):
        assert text in briefing


def test_the_cards_open(box):
    cards = "## Last session\nMilled the rye.\n\n## Threads\nMend the sluice."
    assert box.ok("get_companion") == cards


def test_a_task_carries_on_with_its_history(box):
    box.ok("task-write", id=IDS["task"], status="completed", comment="Both are sharp.")
    task = box.ok("task-read", id=IDS["task"])
    assert task.index("Upper stone lifted.") < task.index("Both are sharp.")


def test_the_handoff_is_claimed_once(box):
    assert "Ten sacks." in box.ok("read_handoff", agent="gemini")
    assert "Ten sacks." not in box.ok("read_handoff", agent="gemini")


def test_the_trash_restores(box):
    box.ok("restore_record", id=IDS["trashed"])
    assert "The windmill is gone." in box.ok("read_record", id=IDS["trashed"])


def test_the_project_set_is_still_trusted_and_runs_on_its_grant(box):
    assert box.ok("greet", name="baker") == "Hello, baker."
    box.run("grant", "greet", "--revoke")
    assert "grant" in box.error("greet", name="baker")


def test_the_token_keeps_its_rights(box):
    token = Tokens(box.host.places).find(IDS["token"])
    assert (token.name, token.read_only, token.private) == ("laptop", True, False)


def test_every_line_of_the_activity_log_is_read(box):
    lines = (RELEASE / "home" / "host" / "activity.jsonl").read_bytes().splitlines()
    calls = recent_calls(box.host.places, 1000)
    assert [call.tool for call in calls] == [json.loads(line)["tool"] for line in lines]
    assert (calls[-1].tool, calls[-1].workspace) == ("greet", str(box.workspace))


def test_reading_rewrites_no_file_of_the_vault(box):
    def contents():
        return {path: path.read_bytes() for path in (box.root / "vault").rglob("*.md")}

    before = contents()
    assert "All running." in box.ok("get_project_brief")
    box.close()
    assert contents() == before


@pytest.mark.skipif(not (REPOSITORY / ".git").exists(), reason="not a git checkout")
def test_git_neither_ignores_nor_converts_the_fixture():
    def git(*arguments):
        command = ["git", "-c", "safe.directory=*", *arguments, "--", *FILES]
        done = subprocess.run(command, cwd=REPOSITORY, capture_output=True, encoding="utf-8")
        assert done.returncode in (0, 1), done.stderr
        return done.stdout

    assert git("check-ignore", "--no-index") == ""
    assert git("check-attr", "text").count(": text: unset") == len(FILES)
