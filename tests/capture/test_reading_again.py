"""Transcripts that are read a second time: nothing is lost, and nothing comes twice."""

import os
import shutil
from datetime import timedelta

import pytest

from capture.agents import Claude, files_holding, listed, turn_on
from capture.test_deleting import edit, records
from capture.test_readers import Lines
from crystal_agents.transcripts import transcript_at
from crystal_capture import summarising
from crystal_capture.capturing import Capture
from crystal_capture.doctor import checks
from crystal_records.sessions.state import State


@pytest.fixture(autouse=True)
def capturing(box):
    turn_on(box)


def as_release_0_2(box):
    state = State(box.home)
    state.write("DELETE FROM sweeps")
    for bookmark in state.bookmarks(with_progress=True):
        del bookmark.progress["is_whole"]
        state.keep(bookmark._replace(modified=os.stat(bookmark.transcript).st_mtime))


def requests(box):
    listed()
    [file] = records(box)
    lines = file.read_text().splitlines()
    return [lines[place + 2][2:] for place, line in enumerate(lines) if "## Request" in line]


@pytest.mark.parametrize("kept", [slice(0), slice(2), slice(2, None)])
@pytest.mark.parametrize("hours", [0, -2])
def test_a_transcript_that_is_cut_short_and_goes_on(box, kept, hours):
    claude = Claude(box).asked("One").says("1").asked("Two").says("2")
    claude.hook("turn-end")
    claude.path.write_text("".join(claude.path.read_text().splitlines(keepends=True)[kept]))
    claude.now += timedelta(hours=hours)
    claude.asked("Three").says("3")
    assert requests(box) == ["One", "Two", "Three"]


@pytest.mark.parametrize("is_copy", [False, True])
@pytest.mark.parametrize("is_captured", [False, True])
def test_a_second_file_of_one_session(box, is_copy, is_captured):
    first = Claude(box, 60).asked("One").says("1")
    first.age_transcript()
    if is_captured:
        listed()
    second = Claude(box, folder=box.workspace)
    second.id = first.id
    other = first.path.parent.with_name(first.path.parent.name + "-moved") / first.path.name
    other.parent.mkdir()
    shutil.copy2(first.path, other)
    if not is_copy:
        first.path.unlink()
    second.asked("Two").says("2")
    assert requests(box) == ["One", "Two"]
    second.asked("Three").says("3")
    assert requests(box) == ["One", "Two", "Three"]
    as_release_0_2(box)
    assert requests(box) == ["One", "Two", "Three"]


def test_the_middle_of_a_long_transcript_is_read_later(box, monkeypatch):
    for name, size in {"LONGEST_BACKLOG": 900, "LATEST_BYTES": 900, "_BYTES_PER_SECOND": 0}.items():
        monkeypatch.setattr(summarising, name, size)
    claude, asked = Claude(box), [f"Step {number}" for number in range(9)]
    for request in asked:
        claude.asked(request).says("Done.")
    capture, transcript = (
        Capture(box.host.context("vault")),
        transcript_at("claude-code", claude.path),
    )
    capture.thread_of(transcript, Lines(99))
    capture.read_again(transcript, Lines(10))
    text = records(box)[0].read_text()
    assert "Step 8" in text and "Step 4" not in text
    assert "the middle" in str(list(checks(box.host)))
    assert requests(box) == asked
    assert "the middle" not in str(list(checks(box.host)))


@pytest.mark.parametrize("is_edited", [False, True])
def test_what_release_0_2_read_is_read_again_unless_it_was_edited(box, is_edited):
    claude = Claude(box).asked("Onf").says("Done.")
    claude.hook("turn-end")
    claude.path.write_text(claude.path.read_text().replace("Onf", "One"))
    as_release_0_2(box)
    if is_edited:
        edit(box, "Done.", "Done, says Bo.")
    assert requests(box) == ["Onf" if is_edited else "One"]


def test_a_secret_that_was_edited_out_stays_out_of_new_lines(box):
    claude = Claude(box).asked("Log in with zq7xv9kw").says("Done.")
    claude.hook("turn-end")
    file = edit(box, "zq7xv9kw", "xxx")
    for number in range(2):
        claude.asked(f"Again {number}").runs("login zq7xv9kw").says(f"I used zq7xv9kw {number}.")
        claude.hook("turn-end")
    assert files_holding(box, "zq7xv9kw") == []
    assert "I used [removed] 1." in file.read_text()
