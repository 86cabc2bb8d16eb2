"""The briefing gives what is still open, and leaves out what is finished."""

import pytest

from capture.agents import Claude, git, listed, start_repository, stopped, turn_on
from crystal_host import Caller

REQUEST = "Add retries to the uploader"
REFUSED = "The user doesn't want to proceed with this tool use."
PLAN = "# Plan: Retry uploads\n\n" + "\n\n".join(
    f"## Step {number}\n\n{'Grind the rye. ' * 40}\n```\ncode {number}\n```" for number in range(9)
)


@pytest.fixture(autouse=True)
def capturing(box):
    turn_on(box)
    start_repository(box)


def briefed(box):
    return stopped(box.ok("agent-context", caller=Caller("codex")))


def whole(box):
    return box.ok("recall", code=listed()[0]["code"])


def refuses(claude, words=""):
    return claude.gets(REFUSED + (f" The user said:\n{words}" if words else ""), failed=True)


@pytest.mark.parametrize(
    ("failing", "error", "passing", "has_passed"),
    [
        ("make test", "No", "make fmt && make test", True),
        ("make test", "No", "make test 2>&1 | tail", True),
        ("make test", "No", "make test | head -1", False),
        ("make test", "No", "make fmt", False),
        ("pytest a.py", "No", "python3 -m pytest a.py -q 2>&1", True),
        ("pytest a.py", "No", "make test", True),
        ("pytest a.py", "No", "pytest b.py", False),
        ("uv run python -m pytest -x a.py", "No", "pytest a.py", True),
        ("pytest a.py", "No", "pip install pytest && pytest --version", False),
        ("pytest a.py", "No", "pytest -m slow", False),
        ("pytest a.py", "No", "which pytest", False),
        ("eslint src/a.js", "No", "yarn add eslint", False),
        ("pytest a/b.py -k rye", "No", "pytest a/", True),
        ("pytest a.py b.py", "No", "pytest a.py", False),
        ("pytest a.py", "No", "mkdir tests && git switch -c test", False),
        ("cargo test --features rye", "No", "cargo test", False),
        ("eslint src/a.js", "No", "npx tsc", False),
        ("eslint src/a.js", "No", "npm run lint", True),
        ("git merge side", "CONFLICT", "git add . && git commit --no-edit", True),
        ("make lint && make test", "No", "make test", False),
        ("make lint && make test", "make: *** [Makefile:2: test] Error 1", "make test", True),
        ("make lint && make test", "make: *** [Makefile:2: lint] Error 1", "make test", False),
    ],
)
def test_only_what_still_fails_is_briefed(box, failing, error, passing, has_passed):
    Claude(box).asked(REQUEST).runs(failing, error=error).runs(passing).hits_quota()
    assert (f"Failed: `{failing}`" not in briefed(box)) == has_passed
    assert ("It passed later." in whole(box)) == has_passed


def test_a_failure_behind_a_pipe_is_briefed_with_its_failing_line(box):
    passing = "test_sack.py PASSED\n" * 100
    claude = Claude(box).asked(REQUEST).calls("Bash", command="pytest 2>&1 | tail -300")
    claude.gets(f"{passing}E   KeyError: 'rye'\nFAILED test_rye.py\n{passing}")
    assert "Failed: `pytest 2>&1 | tail -300`, with: E KeyError: 'rye'" in briefed(box)
    claude.edits("rye.py")
    assert "not run again after later edits" in briefed(box)


def test_a_slip_in_a_finished_turn_is_left_out(box):
    claude = Claude(box).asked("Look").runs("./peek", error="No").runs("pytest", error="No")
    claude.says("Seen.").asked(REQUEST).runs("cat rye", error="No").hits_quota()
    told = briefed(box)
    assert told.count("Failed") == 1 and "Failed: `pytest`" in told


def test_the_command_that_repaired_an_error_is_kept(box):
    claude = Claude(box).asked(REQUEST).runs("pytest", error="No module named rye")
    claude.runs("ls").runs("pip install rye").runs("pytest").runs("git push").says("Done.")
    listed()
    assert "Run before it passed: pip install rye\n" in box.ok("recall", query="module named rye")


def test_the_persons_words_at_a_refusal_or_a_question_are_briefed(box):
    claude = Claude(box).asked("Ship it").calls("Bash", command="git push")
    refuses(claude, "Never push to main").says("I will not.").asked(REQUEST)
    claude.calls("AskUserQuestion").gets('User has answered: "How often?"="Thrice"').hits_quota()
    told = briefed(box)
    assert "The user refused `git push`, saying: Never push to main" in told
    assert 'The user answered "How often?", saying: Thrice' in told
    assert "Ship it" not in told


@pytest.mark.parametrize(
    "status", ["not yet approved", "user approved", "user refused", "no reason"]
)
def test_a_plan_is_briefed_in_short_and_is_whole_by_its_code(box, status):
    claude = Claude(box).asked(REQUEST).calls("ExitPlanMode", plan=PLAN)
    if status == "user approved":
        claude.gets("User has approved your plan.")
    elif status != "not yet approved":
        refuses(claude, "Use fewer steps" if status == "user refused" else "")
    [line] = (line for line in briefed(box).splitlines() if line.startswith("  Plan: "))
    assert status in line and listed()[0]["code"] in line
    assert "Step 8 Grind" in line and "code 8" not in line and len(line) < 1700
    assert "> code 8" in whole(box)


def test_a_session_that_opens_with_a_plan_takes_over_from_its_author(box):
    refuses(Claude(box, 30).asked(REQUEST).calls("ExitPlanMode", plan=PLAN))
    claude = Claude(box).asked(f"Implement the following plan:\n\n{PLAN}").hits_quota()
    told = briefed(box)
    assert told.count("- [MEM-") == 1 and REQUEST in told and "The user approved it" in told
    assert listed()[0]["title"] == "Carry out the approved plan: Retry uploads"
    claude.edits("upload.py").says("Done.").asked("Paint the shed").hits_quota()
    assert "Grind" not in briefed(box)


def test_finished_requests_are_left_out_and_unanswered_ones_are_not(box):
    claude = Claude(box).asked("Paint the shed").edits("shed.py")
    claude.says("Painted. Shall I add retries?")
    claude.asked("Yes").says("Starting.").edits("upload.py").asked("And log them").hits_quota()
    told = briefed(box)
    assert "Request: And log them\n  Asked before that, and cut short: Yes\n" in told
    assert "Changed: upload.py\n  Changed for earlier requests: shed.py" in told
    assert "Shall I add retries?" in told and "Paint the shed" not in told


def test_the_work_of_a_subagent_and_of_the_shell_counts(box):
    claude = Claude(box).asked(REQUEST).runs("sed -i s/1/3/ retry.cfg")
    helper = {"isSidechain": True, "agentId": "a1"}
    edit = {"type": "tool_use", "id": "e", "name": "Edit", "input": {"file_path": "upload.py"}}
    claude.calls("Task")._message("assistant", [edit], **helper)
    claude._message("user", [{"type": "tool_result", "tool_use_id": "e"}], **helper)
    claude.gets("The uploader now retries.").hits_quota()
    told = briefed(box)
    assert "Changed: retry.cfg, upload.py" in told
    assert "A subagent reported: The uploader now retries." in told


def test_a_request_that_was_taken_back_is_not_briefed(box):
    claude = Claude(box)._message("user", "Drop the table", parentUuid="start")
    claude.plans(Drop="pending").hook("turn-end")
    claude._message("user", REQUEST, parentUuid="start").hits_quota()
    assert REQUEST in briefed(box) and "Drop" not in briefed(box) + whole(box)


@pytest.mark.parametrize("way", ["enters", "killed in"])
def test_work_in_a_worktree_is_briefed_where_its_branch_is(box, way):
    tree = box.workspace.parent / "side"
    git(box, "worktree", "add", "-q", "-b", "side", str(tree))
    claude = Claude(box, 60, folder=tree if way == "killed in" else None).asked(REQUEST)
    place = {"sessionId": claude.id, "cwd": str(tree), "gitBranch": "side"}
    edit = {"type": "tool_use", "id": "e", "name": "Edit", "input": {"file_path": f"{tree}/a.py"}}
    claude.append(type="assistant", message={"content": [edit]}, **place)
    result = {"type": "tool_result", "tool_use_id": "e"}
    claude.append(type="user", message={"content": [result]}, **place)
    assert briefed(box) == ""
    git(box, "worktree", "remove", str(tree))
    git(box, "checkout", "-q", "side")
    assert f"Request: {REQUEST}\n  Changed: a.py" in briefed(box)


def test_a_session_that_records_a_linked_path_is_briefed(box):
    link = box.workspace.parent / "link"
    try:
        link.symlink_to(box.workspace)
    except OSError:
        pytest.skip("this system allows no links")
    claude = Claude(box, folder=link).asked(REQUEST).edits("upload.py")
    claude.calls("Edit", file_path=str(box.workspace / "retry.py")).gets().hits_quota()
    claude.hook("turn-end")
    assert "Changed: upload.py, retry.py" in briefed(box)


def test_a_plugins_many_sessions_do_not_hide_work_that_was_cut_off(box):
    Claude(box, 60).asked(REQUEST).hits_quota()
    for number in range(52):
        Claude(box).asked(f"Name conversation {number}").says("Named.")
    listed()
    assert REQUEST in briefed(box)


def test_a_clock_that_was_ahead_hides_nothing(box):
    Claude(box, -120).asked("Paint the shed").edits("shed.py").says("Done.").age_transcript()
    listed()
    # To this transcript, the clock was ahead when the last sweep ran.
    Claude(box, 120).asked(REQUEST).edits("upload.py").hits_quota().age_transcript()
    assert REQUEST in briefed(box)
