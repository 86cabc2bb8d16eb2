"""What a person takes out of a session is gone, and neither age nor a clock takes the rest."""

import json
import re
import time
from types import SimpleNamespace

import pytest

from capture.agents import Claude, command, files_holding, listed, turn_on
from crystal_capture import forgetting
from crystal_records.sessions.state import State
from support import write

SECRET = "zq7xv9kw"
DAY = 24 * 60 * 60


@pytest.fixture(autouse=True)
def capturing(box):
    turn_on(box)


def records(box):
    return sorted(box.home.glob("data/tools/vault/*/sessions-*/note/*.md"))


def edit(box, old, new):
    [file] = records(box)
    file.write_text(file.read_text().replace(old, new))
    return file


def fails(claude, line):
    return claude.calls("Bash", command=line).gets(f"Exit code 1\nno: {line}", failed=True)


def with_secret(box):
    claude = fails(Claude(box).asked(f"Use {SECRET} to log in"), "make")
    fails(claude, f"login {SECRET}").edits(f"{SECRET}.txt").says(f"I tried {SECRET}.\nIt failed.")
    claude.calls("TodoWrite", todos=[{"content": f"Renew {SECRET}", "status": "in_progress"}])
    claude.gets().calls("Bash", command=f"renew {SECRET}").hook("turn-end")
    assert files_holding(box, SECRET)
    return claude


@pytest.mark.parametrize("share", [False, True])
def test_text_edited_out_is_gone_and_stays_out(box, share):
    turn_on(box, share=share)
    claude = with_secret(box)
    file = edit(box, SECRET, "xxx")
    box.ok("recall", query="log in")
    assert files_holding(box, SECRET) == []
    claude.gets("Exit code 1", failed=True)
    fails(fails(claude.asked("Try again"), "make"), f"login {SECRET}").says("No.").hook("turn-end")
    assert files_holding(box, SECRET) == []
    for kept in ("> Use xxx to log in", "> I tried xxx.\n> It failed.", "Renew xxx", "> Try again"):
        assert file.read_text().count(kept) == 1
    assert "\0" not in file.read_text() and not re.search("> [0-9a-f]{12}", file.read_text())


def test_it_stays_out_when_the_bookmark_is_lost(box):
    claude = with_secret(box)
    file = edit(box, SECRET, "xxx")
    box.delete("host/capture")
    claude.asked("Try again").says("No.").hook("turn-end")
    assert files_holding(box, SECRET) == []
    assert "> Try again" in file.read_text()


def test_a_session_deleted_by_hand_is_gone_after_the_next_run(box):
    with_secret(box)
    records(box)[0].unlink()
    box.ok("agent-context")
    assert files_holding(box, SECRET) == []


def test_purging_traces_clears_a_bookmark_of_release_0_2(box):
    with_secret(box)
    state = State(box.home)
    [bookmark] = state.bookmarks(with_progress=True)
    bookmark.progress["thread"]["turns"][0]["request"] = f"Use {SECRET} to log in"
    state.file.unlink()
    write(state.folder / "bookmarks/old.json", json.dumps(bookmark._asdict()))
    edit(box, SECRET, "xxx")
    box.close()  # Windows cannot delete an index that a server has open.
    box.command("vault", "purge", "--traces")
    assert files_holding(box, SECRET) == []
    assert [kept.record_id for kept in state.bookmarks()] == [bookmark.record_id]
    assert not (state.folder / "bookmarks").exists()


def test_forgetting_keeps_the_index(box):
    with_secret(box)
    indexes = sorted(box.home.rglob("*.db"))
    command("sessions", "forget", listed()[0]["code"])
    assert files_holding(box, SECRET) == []
    assert set(indexes) <= set(box.home.rglob("*.db"))


@pytest.mark.parametrize("share", [False, True])
@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("> Done.", "> Done. Ask Bo."),
        ("title: Paint it", "title: The shed"),
        ("ending:", "note: keep\nending:"),
    ],
)
def test_an_edited_session_never_expires(box, share, old, new):
    turn_on(box, share=share)
    claude = Claude(box, 3 * 24 * 60).asked("Paint it").says("Done.")
    claude.hook("turn-end")
    file = edit(box, old, new)
    claude.asked("Again").says("Fine.").age_transcript()
    Claude(box, 3 * 24 * 60).asked("Untouched").says("Done.").age_transcript()
    assert len(listed()) == 2
    turn_on(box, share=share, keep_days=2)
    assert len(listed()) == 1
    assert records(box) == [file]


@pytest.mark.parametrize(
    ("days", "is_kept"),
    [
        ([365], True),
        ([365, 365.01, 365.02, 0], True),
        ([365, 0, 365, 1, 366], True),
        ([-365, 0, 1], True),
        ([120], True),
        ([400, 401.1, 403, 0], True),
        ([120, 121.1], True),
        ([120, 132.1], False),
        (range(1, 92), False),
        (range(1, 90), True),
        (range(7, 106, 7), False),
    ],
)
def test_only_a_time_that_has_lasted_expires_sessions(box, monkeypatch, days, is_kept):
    Claude(box).asked("Paint it").says("Done.").hook("turn-end")
    for day in days:
        clock = SimpleNamespace(time=lambda day=day: time.time() + day * DAY)
        monkeypatch.setattr(forgetting, "time", clock)
        listed()
    assert bool(records(box)) == is_kept


def test_a_clock_that_is_behind_does_not_age_a_new_session(box, monkeypatch):
    Claude(box).asked("Paint it").says("Done.").hook("turn-end")
    Claude(box).asked("Sand it").says("Done.")
    with monkeypatch.context() as patched:
        patched.setattr(forgetting, "time", SimpleNamespace(time=lambda: time.time() - 3000 * DAY))
        forgetting.tidy(box.host.context("vault"))
        listed()
    assert len(listed()) == 2
