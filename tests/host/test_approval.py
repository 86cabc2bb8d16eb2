import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager

import pytest

from crystal_host import Caller, Host
from crystal_host.call.activity import recent_calls
from support import COMMAND, eventually, write

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs a terminal and signals")

ACT = '''
    def act(path: str = "a") -> str:
        """Act."""
        return "ran"
'''


def add_act(box, project=False, approval="inherit"):
    rules = {"act": {"pathArguments": ["path"], "aliases": ["old_act"]}}
    folder = box.add_set("acts", ACT, project=project, approval=approval, tools=rules)
    if project:
        box.host.trust.give()
    return folder


class Person:
    def __init__(self, answer, mode="ask", meanwhile=lambda: None):
        self.questions = []

        def ask(question, choices):
            self.questions.append((question, tuple(choices)))
            meanwhile()
            return answer

        self.caller = Caller(approval=mode, ask=ask)


def outcome(box, mode, tool="act", **arguments):
    person = Person("deny", mode)
    result = box.call(tool, person.caller, **arguments)
    if person.questions:
        assert result.is_error and "declined" in result.text
        return "ask"
    return "refuse" if result.is_error else "run"


@pytest.mark.parametrize(
    ("source", "policy", "declared", "expected"),
    [
        ("home", None, "always", "run run run"),
        ("home", None, "inherit", "run ask run"),
        ("home", "host", "always", "run ask run"),
        ("project", "author", "always", "run run run"),
        ("project", "author", "inherit", "ask ask run"),
        ("project", None, "always", "ask ask run"),
        ("project", None, "inherit", "ask ask run"),
    ],
)
def test_the_approval_table(box, source, policy, declared, expected):
    box.configure(externalToolApproval={source: policy} if policy else {})
    add_act(box, source == "project", declared)

    def row(**arguments):
        return " ".join(outcome(box, mode, **arguments) for mode in ("client", "ask", "full"))

    assert row() == row(tool="old_act") == expected
    box.host.grants.add("act", box.host.catalog().find("act").fingerprint)
    assert row() == "run run run"
    assert row(path="../a") == "ask ask run"
    assert row(path=".ssh/a") == "refuse refuse refuse"


@pytest.mark.parametrize("mode", ["default", "edit", "plan", "review", "audit"])
def test_crystal_code_modes_mean_ask(box, mode):
    add_act(box)
    box.configure(approval=mode)
    assert outcome(box, None) == "ask"


@pytest.mark.parametrize(
    ("answer", "asked", "next_session"),
    [("once", 2, "ask"), ("session", 1, "ask"), ("always", 1, "run")],
)
def test_an_answer_lasts_as_long_as_it_says(box, answer, asked, next_session):
    add_act(box)
    person = Person(answer)
    assert [box.ok("act", caller=person.caller) for _ in range(2)] == ["ran", "ran"]
    assert len(person.questions) == asked
    assert outcome(box, "ask") == next_session


def test_no_grant_is_offered_or_taken_for_an_outside_path(box):
    add_act(box)
    person = Person("always")
    assert "declined" in box.error("act", caller=person.caller, path="../a\x1b[2J")
    [(question, choices)] = person.questions
    assert choices == ("once", "deny")
    assert "Outside the workspace" in question and "\x1b" not in question
    assert box.host.grants.all() == {}


def test_the_command_that_a_refusal_names_permits_the_call_in_this_workspace(box):
    add_act(box)
    box.configure(approval="ask")
    assert "`crystal-host grant act`" in box.error("act")
    box.run("grant", "act")
    assert box.ok("act") == "ran"
    with Host(box.home, box.user) as elsewhere:
        assert elsewhere.call("act", {}, Caller()).is_error
    box.run("grant", "act", "--revoke")
    assert "needs approval" in box.error("act")


def test_a_grant_does_not_pass_to_other_code_of_the_same_name(box):
    add_act(box)
    box.ok("act", caller=Person("always").caller)
    folder = add_act(box, project=True)
    assert outcome(box, "ask") == "ask"
    box.ok("act", caller=Person("always").caller)
    write(folder / "pulled.txt", "new")
    box.host.trust.give()
    assert outcome(box, "ask") == "ask"


def test_a_pull_during_the_question_voids_the_answer(box):
    folder = add_act(box, project=True)
    person = Person("once", meanwhile=lambda: write(folder / "pulled.txt", "new"))
    assert "crystal-host trust" in box.error("act", caller=person.caller)


def test_a_tool_disabled_during_the_question_does_not_run(box):
    add_act(box)
    person = Person("once", meanwhile=lambda: box.configure(disabledTools=["act"]))
    assert "disabled" in box.error("act", caller=person.caller)


def test_a_call_cancelled_during_the_question_leaves_no_grant(box):
    add_act(box)
    person = Person("always", meanwhile=lambda: person.caller.cancelled.set())
    assert box.error("act", caller=person.caller) == "The call was cancelled."
    assert box.host.grants.all() == {}
    assert recent_calls(box.host.places, 1)[0].outcome == "cancelled"


@pytest.mark.parametrize(
    ("verdicts", "expected"),
    [
        (["'allow'"], "run"),
        (["'allow'", "'deny'"], "refuse"),
        (["'deny'", "'allow'"], "refuse"),
        (["None", "True", "1 / 0"], "ask"),
    ],
)
def test_review_plugins_answer_before_a_person(box, monkeypatch, request, verdicts, expected):
    site, entries = box.root / "site", "[crystal_host]\n"
    for number, verdict in enumerate(verdicts):
        name = f"reviewer_{number}"
        source = "from crystal_host import hookimpl\n@hookimpl\ndef crystal_review_call(request):\n"
        write(site / f"{name}.py", f"{source}    return {verdict}\n")
        entries += f"{name} = {name}\n"
        request.addfinalizer(lambda name=name: sys.modules.pop(name, None))
    write(site / "reviewers-1.dist-info" / "METADATA", "Name: reviewers\nVersion: 1\n")
    write(site / "reviewers-1.dist-info" / "entry_points.txt", entries)
    monkeypatch.syspath_prepend(site)
    add_act(box)
    assert outcome(box, "ask") == outcome(box, "client", path="../a") == expected
    assert outcome(box, "client") == "run"
    assert outcome(box, "ask", path=".ssh") == "refuse"


@pytest.mark.parametrize("kind", ["def", "async def"])
def test_waiting_for_a_person_does_not_count_toward_the_timeout(box, kind):
    add_act(box)
    pause = "time.sleep(0.1)" if kind == "def" else "await asyncio.sleep(0.1)"
    source = f'''
        import asyncio, time
        from crystal_host import Context

        {kind} outer(context: Context) -> str:
            """Call a tool that asks."""
            text = context.call("act").text
            {pause}
            return text
    '''
    box.add_set("outer", source, timeoutSeconds=1)
    person = Person("once", meanwhile=lambda: time.sleep(1.1))
    assert box.ok("outer", caller=person.caller) == "ran"
    assert len(person.questions) == 2


@contextmanager
def at_a_terminal(box, *words, **streams):
    keyboard, terminal = os.openpty()
    streams = {"stdin": terminal, "stdout": subprocess.PIPE, "stderr": terminal} | streams
    with subprocess.Popen([*COMMAND, "call", *words], **streams) as process:
        os.close(terminal)
        try:
            yield process, keyboard
        finally:
            process.kill()
            os.close(keyboard)


@posix
@pytest.mark.parametrize(
    ("typed", "runs", "granted"),
    [(b"what\nonce\n", 1, 0), (b"always\n", 1, 1), (b"\n", 0, 0), (b"\x04", 0, 0)],
)
def test_the_terminal_asks(box, typed, runs, granted):
    add_act(box)
    with at_a_terminal(box, "act", "--approval", "ask") as (process, keyboard):
        screen = b""
        while b"[deny]" not in screen:
            screen += os.read(keyboard, 4096)
        os.write(keyboard, typed)
        assert process.communicate(timeout=60)[0] == (b"ran\n" if runs else b"")
    assert b"Allow the tool 'act'" in screen
    assert process.returncode == 1 - runs
    assert len(box.host.grants.all()) == granted


@posix
@pytest.mark.parametrize("stream", ["stdin", "stderr"])
def test_the_terminal_is_not_asked_when_redirected(box, stream):
    add_act(box)
    with at_a_terminal(box, "act", "--approval=ask", "--json", **{stream: subprocess.DEVNULL}) as (
        process,
        _,
    ):
        assert b"crystal-host grant act" in process.communicate(timeout=60)[0]


@posix
@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP"])
def test_a_signal_to_the_call_command_ends_the_tool_and_is_logged(box, name):
    import psutil

    number = getattr(signal, name)
    if signal.getsignal(number) == signal.SIG_IGN:
        pytest.skip("the signal is ignored here")
    command = ["sh", "-c", "echo $$ > new; mv new pid; exec sleep 100"]
    box.add_set(
        "nap", runner="exec", command=command, description="Nap.", schema={"type": "object"}
    )
    with at_a_terminal(box, "nap") as (process, _):
        eventually((box.workspace / "pid").exists)
        tool = psutil.Process(int((box.workspace / "pid").read_text()))
        process.send_signal(number)
        assert process.wait(60) != 0
    eventually(lambda: not tool.is_running())
    assert recent_calls(box.host.places, 1)[0].outcome == "cancelled"
