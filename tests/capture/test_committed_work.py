"""Whether work that was cut off stays in the briefing, after what a person does with git."""

import re

import pytest

from capture.agents import Claude, git, start_repository, stopped, turn_on
from crystal_host import Caller
from support import write

REQUEST = "Add retries to the uploader"
OLD = "def upload(parcel, courier, address):\n    courier.send(parcel)\n"
NEW = """    courier.log('again')
    courier.retry(parcel, address, attempts=3, pause=2, on_giving_up=tell)
"""


@pytest.fixture(autouse=True)
def repository(box):
    turn_on(box)
    start_repository(box)
    write(box.workspace / "upload.py", OLD)
    write(box.workspace / ".gitignore", "*.log")
    commit(box)


def is_briefed(box):
    return REQUEST in stopped(box.ok("agent-context", caller=Caller("codex")))


def adds_lines(claude):
    write(file := claude.folder / "upload.py", OLD + NEW)
    claude.calls("Edit", file_path=str(file), old_string=OLD, new_string=OLD + NEW).gets()


def deletes_lines(claude):
    write(file := claude.folder / "upload.py", "")
    claude.calls("Edit", file_path=str(file), old_string=OLD, new_string="").gets()


def deletes_the_file(claude):
    (claude.folder / "upload.py").unlink()
    claude.runs("rm upload.py")


def uses_sed(claude):
    write(claude.folder / "upload.py", OLD.replace("send", "post"))
    claude.runs("sed -i s/send/post/ upload.py")


def repeats_old_lines(claude):
    write(file := claude.folder / "upload.py", OLD + "    pass\n")
    claude.calls("Write", file_path=str(file), content=OLD + "    pass\n").gets()


def commits_a_part(claude):
    adds_lines(claude)
    claude.calls("Bash", command="git commit -am Retry").gets(commit(claude.box))
    claude.runs("pytest > tests.log")


def commits_quietly(claude):
    adds_lines(claude)
    commit(claude.box)
    claude.runs("git commit -qam Retry")


def writes_only_a_log(claude):
    claude.runs("pytest > tests.log")


def commit(box, *options):
    git(box, "add", ".")
    return git(box, "commit", "-m", "By hand", *options)


def amend(box):
    commit(box, "--amend")


def squash(box):
    git(box, "switch", "-c", "side")
    commit(box)
    git(box, "switch", "main")
    git(box, "merge", "--squash", "side")
    commit(box)


def reformat(box):
    write(box.workspace / "upload.py", OLD + NEW.replace("'", '"').replace(", ", ",\n        "))
    commit(box)


def rewrite(box):
    write(box.workspace / "upload.py", "The rest, by hand")
    commit(box)


def stash(box):
    git(box, "stash")


def stash_and_pull(box):
    stash(box)
    rewrite(box)


def discard(box):
    git(box, "restore", ".")


def go_back(box):
    git(box, "switch", "--detach", "HEAD^")


def commit_another_file(box):
    write(box.workspace / "other.py", "")
    commit(box)


@pytest.mark.parametrize("is_captured_first", [False, True])
@pytest.mark.parametrize(
    ("work", "then", "stays"),
    [
        (adds_lines, amend, False),
        (adds_lines, squash, False),
        (adds_lines, reformat, False),
        (adds_lines, stash_and_pull, True),
        (adds_lines, discard, True),
        (deletes_lines, commit, False),
        (deletes_lines, stash, True),
        (deletes_the_file, commit, False),
        (uses_sed, commit, False),
        (repeats_old_lines, stash, True),
        (commits_a_part, amend, True),
        (commits_a_part, go_back, True),
        (commits_a_part, rewrite, False),
        (commits_quietly, commit_another_file, True),
        (writes_only_a_log, commit_another_file, True),
    ],
)
def test_only_a_commit_of_the_work_ends_it(box, work, then, stays, is_captured_first):
    work(claude := Claude(box, 120).asked(REQUEST))
    claude.hits_quota()
    if is_captured_first:
        assert is_briefed(box)
    then(box)
    assert is_briefed(box) == stays


@pytest.mark.parametrize("work", [adds_lines, commits_quietly])
@pytest.mark.parametrize("has_more_turns", [False, True])
def test_a_commit_after_the_last_capture_ends_any_work(box, work, has_more_turns):
    work(claude := Claude(box, 120).asked(REQUEST))
    if has_more_turns:
        claude.says("Done.").asked("Go on")
    claude.hits_quota()
    assert is_briefed(box)
    rewrite(box)
    assert not is_briefed(box)


def test_a_summary_of_release_0_2_ends_without_its_transcript(box):
    adds_lines(claude := Claude(box).asked(REQUEST))
    claude.hits_quota()
    assert is_briefed(box)
    claude.path.unlink()
    [summary] = box.home.rglob("*-claude-code-*.md")
    write(
        summary, re.sub("(?m)^(last_line|last_commit|earlier_files):.*\n", "", summary.read_text())
    )
    assert is_briefed(box)
    commit(box)
    assert not is_briefed(box)
