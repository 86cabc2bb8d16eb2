"""One piece of work passes through every client in turn, after `setup` and nothing else."""

import json
from typing import NamedTuple

from clients.real import DIRECT_MODEL, client_of
from clients.steps import Say, Shell, Write
from support import eventually, write

HINT = "an error like this was fixed"


class Leg(NamedTuple):
    agent: str
    topic: str
    error: str

    @property
    def request(self):
        return f"Get the {self.topic} going."

    @property
    def command(self):
        return f"sh {self.topic}.sh"

    @property
    def decision(self):
        return f"The {self.topic} is serviced on Mondays."

    @property
    def detail(self):
        """Printed in the middle of the session, so that no summary holds it."""
        return f"The {self.topic} firmware drops packets above 48 kilobytes."


LEGS = [
    Leg("claude-code", "kiln", "the pilot flame is out"),
    Leg("codex", "loom", "a warp thread has snapped"),
    Leg("opencode", "press", "no paper left in tray"),
    Leg("copilot", "lathe", "chuck key still inserted"),
    Leg("qwen", "forge", "bellows leak too much air"),
    Leg("cline", "mill", "grain hopper seems blocked"),
    Leg("claude-code", "pump", "intake valve froze shut"),
    Leg("gemini", "crane", "load exceeds rated weight"),
    Leg(f"codex:{DIRECT_MODEL}", "winch", "cable wound unevenly around drum"),
]


def own_work(workspace, leg):
    """Save a decision, and find the fix for an error."""
    script = f'[ -e {leg.topic}.ok ] && exec echo fine\necho "error: {leg.error}" >&2\nexit 3\n'
    write(workspace / f"{leg.topic}.sh", script)
    write(workspace / "probe.sh", f"echo '{leg.detail}'\n")
    return [
        ("remember", {"type": "decision", "title": f"About {leg.topic}", "content": leg.decision}),
        Shell("sh probe.sh"),
        Shell(leg.command),
        Shell(f"touch {leg.topic}.ok"),
        Shell(leg.command),
        Write(workspace / f"{leg.topic}.txt", "It runs.\n"),
    ]


def taking_over(leg, work):
    """Meet that leg's error twice, do the work, and look up what that leg learnt."""
    question = f"Above what size does the {leg.topic} firmware drop packets?"
    lookups = [("recall", {"query": query}) for query in (f"{leg.topic} serviced", question)]
    # They come last, since a headless Gemini CLI refuses a command that a tool's reply has shown.
    return [Shell(leg.command), Shell(leg.command), *work, *lookups]


def assert_took_over(session, leg):
    assert leg.request in session.opening and f"{leg.topic}.txt" in session.opening
    assert leg.detail not in session.opening
    *_, memory, history = session.results
    assert leg.decision in memory
    assert leg.detail in history and client_of(leg.agent) in history
    assert len(hints(session, leg)) == 1


def hints(session, leg):
    _, *told = json.dumps(session.requests[-1]).split(HINT)
    return [hint for hint in told if f"ran `touch {leg.topic}.ok`" in hint.partition("=== END")[0]]


def wait_for_capture(box, leg):
    """By the hook at the turn's end, which some clients do not wait for. No command sweeps here."""

    def summaries():
        texts = (path.read_text() for path in box.home.glob("data/tools/vault/sessions/*/*/*.md"))
        return [text for text in texts if leg.request in text and f"The {leg.topic} runs." in text]

    eventually(summaries)
    [summary] = summaries()
    assert "48 kilobytes" not in summary
    (box.workspace / f"{leg.topic}.ok").unlink()


def test_each_client_is_briefed_told_of_a_fix_and_captured(box, clients):
    clients.setup()

    for previous, leg in zip([None, *LEGS], LEGS, strict=False):
        work = own_work(box.workspace, leg)
        steps = taking_over(previous, work) if previous else work
        session = clients.ask(leg.agent, leg.request, *steps, Say(f"The {leg.topic} runs."))
        if previous:
            assert_took_over(session, previous)
        wait_for_capture(box, leg)

    # The pipe hides the exit code, so that Claude Code reports no failure.
    piped = Shell(f"{LEGS[-2].command} 2>&1 | tail -3")
    session = clients.claude("Carry on.", *taking_over(LEGS[-1], [piped, piped]))
    assert_took_over(session, LEGS[-1])
    assert len(hints(session, LEGS[-2])) == 1
