"""The work that a session does before it is cut short, in the carry-on test and the fixtures."""

import signal
import subprocess

from clients.steps import Plan, Quota, Say, Shell, Signal, Write

ENDINGS = {
    "quota": Quota(),
    # Windows has no SIGKILL, and runs no real client either.
    "kill": Signal(getattr(signal, "SIGKILL", signal.SIGTERM)),
    "ctrl-c": Signal(signal.SIGINT),
    "answer": Say("The backoff is in. The timeout test still fails."),
}


def start_branch(workspace):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    for command in (["checkout", "-b", "retries"], ["commit", "--allow-empty", "-m", "Start"]):
        subprocess.run(["git", *identity, *command, "--quiet"], cwd=workspace, check=True)


def request(topic):
    return f"Add retries to the {topic} code."


def plan(topic):
    return f"Make the {topic} timeout test pass"


def failing_command(topic):
    return f"sh test_{topic}.sh"


def work(workspace, topic, printed="FAILED test_timeout: gave up after 1 try"):
    """Plan, see a check fail, make it pass with an edit, and see a test fail."""
    test = f"cat <<'END'\n{printed}\nEND\nexit 3\n"
    (workspace / f"test_{topic}.sh").write_text(test, encoding="utf-8")
    return [
        Plan(plan(topic)),
        Shell(f"cat {topic}.py"),
        Write(workspace / f"{topic}.py", "MAX_RETRIES = 3\n"),
        Shell(f"cat {topic}.py"),
        Shell(failing_command(topic)),
    ]
