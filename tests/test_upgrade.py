"""A home, vault and workspace that each release wrote still open whole.

fixtures/write_release.py made them. If a test here fails, mend the code, never the fixture.
"""

import hashlib
import json
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path

import pytest

from capture.agents import start_repository
from crystal_host import recent_calls
from crystal_host.home.tokens import Tokens
from crystal_records import Vault
from crystal_records.sessions.store import Sessions
from mcp_runner.adding import listed
from repositories import call_in, repository
from support import REPOSITORY, write

FIXTURES = REPOSITORY / "tests" / "fixtures"

since_0_2 = pytest.mark.parametrize("release", ["0.2", "0.2-fa47eaa", "0.3"], indirect=True)
since_0_3 = pytest.mark.parametrize("release", ["0.3"], indirect=True)


@pytest.fixture(autouse=True, params=["0.1", "0.2", "0.2-fa47eaa", "0.3"])
def release(box, request):
    """The release's folder, whose files are now in the sandbox."""
    folder = FIXTURES / f"release-{request.param}"
    places = {
        "@WORKSPACE@": box.workspace,
        "@ROOT@": box.root,
        "@PROGRAMS@": Path(sys.executable).parent,
    }
    for path in files_of(folder):
        data = path.read_bytes()
        for mark, place in places.items():
            data = data.replace(mark.encode(), json.dumps(str(place))[1:-1].encode())
        write(box.root / str(path.relative_to(folder)).replace("dot-gitignore", ".gitignore"), data)
    return folder


@pytest.fixture
def ids(release):
    return json.loads((release / "ids.json").read_text("utf-8"))


def files_of(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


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
def test_a_record_opens_whole(box, ids, name):
    shown = box.ok("read_record", id=ids[name])
    assert [text for text in RECORDS[name] if text not in shown] == []


def test_search_finds_current_records_and_hides_retired_ones(box, ids):
    assert ids["note"] in box.ok("search_memory", query="小麦")
    found = box.ok("recall", query="grind river bakery windmill")
    assert [name for name in [*RECORDS, "trashed"] if ids[name] in found] == ["decision"]
    assert ids["old"][:8] in box.ok("get_links", id=ids["decision"])


def test_the_briefing_has_every_section(box):
    briefing = box.ok("agent-context", agent="gemini")
    for text in ("Bag it", "A water mill.", "Damp grain", "Dress the stones", "Units", "Sieve"):
        assert text in briefing


def test_the_cards_open(box):
    cards = "## Last session\nMilled the rye.\n\n## Threads\nMend the sluice."
    assert box.ok("get_companion") == cards


def test_a_task_carries_on_with_its_history(box, ids):
    box.ok("task-write", id=ids["task"], status="completed", comment="Both are sharp.")
    task = box.ok("task-read", id=ids["task"])
    assert task.index("Upper stone lifted.") < task.index("Both are sharp.")


def test_the_handoff_is_claimed_once(box):
    assert "Ten sacks." in box.ok("read_handoff", agent="gemini")
    assert "Ten sacks." not in box.ok("read_handoff", agent="gemini")


def test_the_trash_restores(box, ids):
    box.ok("restore_record", id=ids["trashed"])
    assert "The windmill is gone." in box.ok("read_record", id=ids["trashed"])


def test_the_project_set_is_still_trusted_and_runs_on_its_grant(box):
    assert box.ok("greet", name="baker") == "Hello, baker."
    box.run("grant", "greet", "--revoke")
    assert "grant" in box.error("greet", name="baker")


def test_the_token_keeps_its_rights(box, ids):
    token = Tokens(box.host.places).find(ids["token"])
    assert (token.name, token.read_only, token.private) == ("laptop", True, False)


def test_every_line_of_the_activity_log_is_read(box, release):
    lines = (release / "home" / "host" / "activity.jsonl").read_bytes().splitlines()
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


@since_0_2
def test_evidence_still_tells_a_true_memory_from_a_stale_one(box, ids):
    start_repository(box)
    assert "stale" not in box.ok("read_record", id=ids["grounded"])
    write(box.workspace / "gears.py", "TEETH = 120\n")
    assert "Gear size [stale: 48 is no longer in TEETH]" in box.ok("agent-context")


@since_0_2
def test_sessions_adopted_knowledge_and_user_wide_memories_open(box, ids):
    sessions = json.loads(box.command("sessions", "list", "--json"))
    [session] = [session for session in sessions if "hopper" in json.dumps(session)]
    assert "Felt helps." in box.command("sessions", "show", session["id"])
    assert ids["user-wide"] in box.ok("recall", query="British")
    before = box.stored()
    box.command("adopt")
    assert box.stored() == before and "long hair" in box.ok("search_memory", query="shaft")


# Later summaries carry a digest of their fields, which the sandbox's own paths would change.
@pytest.mark.parametrize("release", ["0.2", "0.2-fa47eaa"], indirect=True)
@pytest.mark.parametrize("edit", ["", "title: Keep this", "importance: 5"])
def test_only_an_unedited_session_can_expire(box, edit):
    [file] = box.home.glob("data/tools/vault/sessions/*/note/*.md")
    write(file, file.read_text("utf-8").replace("\nagent-written", f"\n{edit}\nagent-written"))
    [session] = Sessions(Vault(box.host.context("vault"))).latest("project/mill")
    assert session.has_expired(datetime.max.replace(tzinfo=UTC)) == (not edit)


@since_0_2
def test_a_scoped_token_a_hosted_server_and_a_trashed_note_are_kept(box, ids):
    [scoped] = [
        token for token in json.loads(box.command("token", "list", "--json")) if token["repos"]
    ]
    assert scoped["repos"] == ["mill"] and scoped["expires"].startswith("2036")
    assert list(listed(box, "scales")) == ["weigh"]
    box.command("vault", "restore", "global/hours")
    assert "Open at dawn." in box.ok("memory_read", name="hours")


@since_0_2
def test_what_install_wrote_is_taken_out_again(box):
    def mentions():
        return [path for path in files_of(box.user) if b"crystal" in path.read_bytes()]

    # A receipt is named after the client's folder, which the sandbox has moved.
    [receipt] = (box.home / "host" / "installs").iterdir()
    digest = hashlib.sha256(bytes(box.user / ".claude")).hexdigest()
    receipt.rename(receipt.with_name(f"claude-code-{digest[:12]}.json"))
    assert mentions()
    box.command("uninstall", "claude-code")
    assert mentions() == []


@since_0_2
def test_the_archive_restores(box, ids):
    box.configure(settings={"vault": {"semantic": False, "features": {"receipts": True}}})
    box.command("vault", "import", box.root / "export.zip")
    for name, texts in RECORDS.items():
        assert texts[1] in box.ok("read_record", id=ids[name])


@since_0_2
def test_the_database_opens_and_takes_new_records(box, ids, release, postgres, database_url):
    postgres.sql((release / "database.sql").read_text("utf-8"))
    box.command("config", "set", "settings.vault.database", database_url)
    for name, texts in RECORDS.items():
        assert texts[1] in box.ok("read_record", id=ids[name])
    assert box.host.tokens().find(ids["database token"]).name == "replica"
    assert "Weigh in grams." in box.ok("memory_read", name="units")
    box.ok("remember", title="Grind thrice", content="Finest flour.", supersedes=ids["decision"])
    assert "Grind thrice" in box.ok("recall", query="grind")


@pytest.mark.parametrize("release", ["0.2-fa47eaa"], indirect=True)
@pytest.mark.parametrize("first, second", [("acme", "globex"), ("globex", "acme")])
def test_two_repositories_that_mixed_their_records_are_separated(box, first, second):
    folders = {owner: repository(box.root, f"{owner}/api") for owner in (first, second)}
    for owner, folder in folders.items():
        briefing = call_in(box, folder, "agent-context")
        assert f"Port of {owner}" in briefing and f"Ship {owner}" in briefing
        assert "vault separate" in box.run("doctor", cwd=folder, check=False).stdout
    assert "Moved 2 record(s)" in box.command("vault", "separate", "--workspace", folders[first])
    for owner, other in ((first, second), (second, first)):
        briefing = call_in(box, folders[owner], "agent-context")
        assert f"Port of {owner}" in briefing and f"Ship {owner}" in briefing
        assert f"of {other}" not in briefing and f"Ship {other}" not in briefing
        again = box.command("vault", "separate", "--workspace", folders[owner])
        assert again == "There is nothing to separate.\n"


@pytest.mark.parametrize("release", ["0.2-fa47eaa"], indirect=True)
def test_what_was_saved_outside_git_is_still_seen_there(box):
    (box.root / "letters").mkdir()
    assert "Buy second class." in call_in(box, box.root / "letters", "agent-context")


@since_0_3
def test_history_answers_without_its_transcripts_or_its_index(box, ids):
    start_repository(box)
    box.command("sessions", "index")
    assert "so I oiled it" in box.ok("recall", query="Why was the pawl stuck?")
    assert "oilcan pawl" in box.command("sessions", "fix", "error: the sluice gate is jammed")
    sessions = json.loads(box.command("sessions", "list", "--json"))
    assert len(sessions) == 4 and ids["forgotten session"] not in json.dumps(sessions)
    whole = [box.command("sessions", "show", one["id"], "--full") for one in sessions]
    assert sum("agent ran `pytest`" in conversation for conversation in whole) == 3


@since_0_3
def test_what_was_decided_about_lessons_holds(box):
    start_repository(box)
    box.command("sessions", "index")
    proposed = box.command("lessons", "list")
    assert "pytest" in proposed and "whistle" not in proposed and "stones" not in proposed
    briefing = box.ok("agent-context")
    assert "Keep grain between the stones." in briefing and "- test: `pytest`" in briefing
    [note] = box.workspace.rglob("sack-weight-*.md")
    assert "25 kg" in box.ok("memory_read", name=note.stem, scope="project")


@since_0_3
def test_two_repositories_of_one_name_keep_their_namespaces(box):
    for owner, other in (("globex", "acme"), ("acme", "globex")):
        briefing = call_in(box, repository(box.root, f"{owner}/api"), "agent-context")
        assert f"Port of {owner}" in briefing and f"Port of {other}" not in briefing


@pytest.mark.skipif(not (REPOSITORY / ".git").exists(), reason="not a git checkout")
def test_git_neither_ignores_nor_converts_the_fixture(release):
    def git(*arguments):
        command = ["git", "-c", "safe.directory=*", *arguments, "--", *files_of(release)]
        done = subprocess.run(command, cwd=REPOSITORY, capture_output=True, encoding="utf-8")
        assert done.returncode in (0, 1), done.stderr
        return done.stdout

    assert git("check-ignore", "--no-index") == ""
    assert git("check-attr", "text").count(": text: unset") == len(files_of(release))
