"""Where sessions are kept, what happens to them, and how they are found again."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from capture.agents import (
    Claude,
    Gemini,
    command,
    files_holding,
    git,
    listed,
    start_repository,
    stopped,
    turn_on,
)
from crystal_capture.capturing import parts_of
from crystal_capture.doctor import checks
from crystal_capture.event_handlers import capture_workspace
from crystal_capture.thread import Failure, PlanStep, Thread, Turn
from crystal_host import Caller, Deadline, Host, HostError, Remote
from crystal_records.sessions import body
from crystal_records.sessions.state import Offered
from crystal_session.from_sessions import NO_ROOM

REQUEST = "Add retries to the zeppelin uploader"
DAY = 24 * 60


@pytest.fixture(autouse=True)
def capturing(box):
    turn_on(box)


def records(box, store="sessions"):
    return sorted((box.home / "data" / "tools" / "vault" / store).glob("sessions-*/note/*.md"))


def captured(box):
    claude = Claude(box).asked(REQUEST).edits("upload.py").says("It retries twice.")
    claude.hook("turn-end")
    return claude


def test_one_readable_record_is_updated_in_place_outside_the_vault(box):
    start_repository(box)
    gemini = Gemini(box).asked(REQUEST).edits("upload.py").says("It retries twice.")
    Offered(box.home, gemini.id).add(["some-memory"])
    gemini.hook("turn-end")
    gemini.asked("Make it thrice").hook("before-compaction")
    (file,) = records(box)
    assert file.read_text().endswith(
        f"## Request 1\n\n> {REQUEST}\n\n## Conclusion 1\n\n> It retries twice.\n\n"
        "## Request 2\n\n> Make it thrice\n\n## Changed files\n\n    upload.py\n"
    )
    (session,) = listed()
    assert (session["branch"], session["commit"]) == ("main", git(box, "rev-parse", "HEAD"))
    assert (session["offered"], session["shared"]) == (["some-memory"], False)
    assert "> Make it thrice" in command("sessions", "show", session["code"])
    with pytest.raises(HostError, match="No session is MEM-NONE"):
        command("sessions", "forget", session["code"], "MEM-NONE")
    assert file.exists()
    assert [path for path in box.stored() if not path.startswith("_projects/")] == []


def test_nothing_is_captured_while_capture_is_off(box):
    box.configure()
    captured(box).hits_quota().hook("session-start")
    assert files_holding(box, "zeppelin") == []
    assert "Capture is off" in command("sessions", "list")


def test_a_secret_or_private_text_in_a_prompt_is_in_no_file(box):
    token = "ghp_" + "a1B2c3D4e5F6" * 3
    Claude(box).asked(f"Use {token} <private>quokka</private> for the zeppelin").hook("turn-end")
    assert files_holding(box, "zeppelin")
    assert files_holding(box, token) == files_holding(box, "quokka") == []


def test_an_excluded_folder_and_those_below_it_are_skipped(box):
    start_repository(box)
    turn_on(box, exclude=["~/../workspace/Clients"])
    Claude(box, folder=box.workspace / "clients" / "acme").asked("zeppelin").says("Yes.")
    Claude(box, folder=box.workspace / "clients-sdk").asked("Kept").says("Yes.")
    assert [session["title"] for session in listed()] == ["Kept"]
    assert files_holding(box, "zeppelin") == []


def test_another_repository_below_the_workspace_keeps_its_own_sessions(box):
    (box.workspace / "other" / ".git").mkdir(parents=True)
    Claude(box, folder=box.workspace / "other").asked(REQUEST).hits_quota()
    assert listed("--all") == []


def test_what_a_deadline_cuts_off_is_captured_the_next_time(box):
    for minutes in (9, 8):
        Claude(box, minutes).asked(REQUEST).hits_quota().age_transcript()
    assert capture_workspace(box.host.context("vault"), Deadline(0)) == []
    assert len(capture_workspace(box.host.context("vault"), Deadline())) == 2
    assert capture_workspace(box.host.context("vault"), Deadline()) == []


def test_two_hosts_that_capture_at_once_make_one_record_of_each_session(box):
    for number in range(4):
        Claude(box).asked(f"Task {number}").says("Done.")

    def capture(_):
        with Host(box.home, box.workspace) as host:
            return len(capture_workspace(host.context("vault"), Deadline()))

    with ThreadPoolExecutor(2) as pool:
        assert sum(pool.map(capture, range(2))) == 4
    assert len(records(box)) == 4


@pytest.mark.parametrize("share", [False, True])
def test_a_forgotten_session_leaves_no_text_and_never_returns(box, share):
    turn_on(box, share=share)
    claude = captured(box)
    box.close()
    command("sessions", "forget", listed()[0]["code"])
    assert files_holding(box, "zeppelin") == []
    claude.asked("More zeppelins").hook("turn-end")
    shutil.rmtree(box.host.places.state / "capture")
    assert listed() == []
    assert files_holding(box, "zeppelin") == []


def test_a_record_deleted_by_hand_is_forgotten_but_a_renamed_one_is_not(box):
    claude = captured(box)
    (file,) = records(box)
    file = file.rename(file.with_name("mine.md"))
    claude.asked("Again").hook("turn-end")
    assert "> Again" in file.read_text()
    file.unlink()
    claude.asked("Once more").hook("turn-end")
    assert records(box) == []


def test_hand_edits_survive_as_the_session_goes_on(box):
    claude = captured(box)
    (file,) = records(box)
    edited = file.read_text().replace("twice", "two times") + "\n## Mine\n\nAsk Bo.\n"
    file.write_bytes(edited.replace("\n", "\r\n").encode())
    for name in ("retry.py", "docs.md"):
        claude.asked(f"Now {name}").edits(name).says("Done.").hook("turn-end")
    text = file.read_text()
    assert "twice" not in text
    for kept in ("two times", "Ask Bo.", "> Now retry.py", "    retry.py\n    docs.md"):
        assert text.count(kept) == 1


def test_a_deleted_transcript_leaves_its_session(box):
    claude = captured(box).hits_quota()
    claude.hook("turn-end")
    claude.path.unlink()
    assert REQUEST in stopped(box.ok("agent-context"))


@pytest.mark.parametrize("still_on", [True, False])
def test_an_expired_session_leaves_no_text(box, still_on):
    Claude(box, 3 * DAY).asked(REQUEST).says("Done.").age_transcript()
    Claude(box).asked("Recent").says("Done.")
    assert len(listed()) == 2
    turn_on(box, keep_days=2, enabled=still_on)
    box.ok("agent-context")
    assert files_holding(box, "zeppelin") == []
    assert [session["title"] for session in listed()] == ["Recent"]


def test_doctor_names_what_could_not_be_read(box):
    claude = captured(box).append(type="hologram", uuid="1")
    claude.hook("turn-end")
    records(box)[0].write_text("---\nid: [\n---\n")
    on, *_, unread, broken, _ = (check.message for check in checks(box.host))
    assert on.startswith("On.")
    assert str(claude.path) in unread and "an unknown record 'hologram' (1)" in unread
    assert "cannot be used" in broken


def test_a_remote_caller_sees_only_shared_sessions(box):
    start_repository(box)
    remote = Caller(remote=Remote("team", read_only=False, private=True, repo="workspace"))
    captured(box).hits_quota().hook("turn-end")
    turn_on(box, share=True)
    Claude(box).asked("Paint the shed").hits_quota().hook("turn-end")
    assert len(records(box)) == len(records(box, "records")) == 1
    briefing = box.ok("agent-context", caller=remote)
    assert "Paint the shed" in briefing and REQUEST not in briefing
    assert REQUEST not in box.ok("recall", caller=remote, query="zeppelin", all_repos=True)
    unshared = next(session for session in listed() if not session["shared"])
    assert "not found" in box.error("recall", caller=remote, id=unshared["id"])


@pytest.mark.both_backends
def test_shared_sessions_are_not_taken_for_memories(box):
    turn_on(box, share=True)
    captured(box)
    assert "Another" not in box.ok("agent-context")
    assert box.ok("recall", all_repos=True).startswith("No memories found")
    assert box.ok("recall", query="zeppelin", all_repos=True).startswith("Found 1 earlier session")
    assert "BEGIN STORED TEXT" in box.ok("recall", id=listed()[0]["id"])


def test_recall_gives_the_fix_of_the_error_asked_about_and_not_the_last(box):
    claude = Claude(box).asked(REQUEST).runs("pytest", error="KeyError: 'attempts'")
    claude.edits("config.py").runs("pytest").says("I gave it a default.")
    claude.asked("Now the docs").runs("mkdocs build", error="No such theme").runs("pytest")
    claude.says("The theme is missing.").hook("turn-end")
    found = box.ok("recall", query="how did we fix KeyError attempts")
    assert "Failed, then passed: `pytest`" in found and "Failed: `mkdocs" not in found
    assert "Said once it passed: I gave it a default." in found


def test_recall_finds_a_fix_below_what_was_saved_on_purpose(box):
    box.ok("remember", title="Attempts", content="KeyError attempts means an old config file.")
    question = "how did we fix KeyError attempts"
    before = box.ok("recall", query=question, limit=1)
    claude = Claude(box).asked(REQUEST).runs("pytest", error="KeyError: 'attempts'")
    claude.edits("config.py").runs("pytest").says("I gave it a default.").hook("turn-end")
    after = box.ok("recall", query=question, limit=1)
    assert after.startswith(f"{before}\n\n### From earlier sessions")
    assert "Failed, then passed: `pytest`" in after and "I gave it a default." in after
    assert "sessions" not in box.ok("recall", query="which colour is the shed")
    for asked in (
        "Where did we leave off?",
        "what was I working on",
        "where were we",
        "catch me up",
    ):
        assert REQUEST in box.ok("recall", query=asked), asked
    settings = json.loads((box.home / "host.json").read_text())
    box.configure(**settings, maxOutputChars=len(before) + 200)
    assert box.ok("recall", query=question, limit=1) == f"{before}\n\n{NO_ROOM}"


def test_a_long_session_is_read_whole_in_pages(box):
    claude = Claude(box)
    for number in range(8):
        claude.asked(f"Step {number}: " + "word\n" * 60)
    key, settings = listed()[0]["id"], json.loads((box.home / "host.json").read_text())
    box.configure(**settings, maxOutputChars=2000)
    pages = [box.ok("recall", id=key)]
    while offset := pages[-1].partition("and offset=")[2].rstrip("]"):
        pages.append(box.ok("recall", id=key, offset=int(offset)))
    assert len(pages) > 2 and all("END STORED TEXT" in page for page in pages)
    assert "Step 7" in "".join(pages)


WORDS = st.lists(st.sampled_from(["## Plan", "\n", "\r", "\u2028", "> ", "    ", "x"])).map("".join)


@given(WORDS, WORDS, WORDS)
def test_no_text_can_add_a_part_to_a_record(request, output, step):
    thread = Thread("codex", "1", turns=[Turn(request, output)], changed_files=[output])
    thread.failures, thread.plan = [Failure(request, output)], [PlanStep(step, "pending")]
    parts = parts_of(thread)
    assert list(body.split(body.joined(parts))) == ["", *parts]
