"""A real history played in time order: what each session would have been told unasked.

What counts as a repeated failure, and as a hint that fits, is decided here by rules that share
nothing with the product's matching.
"""

import json
import random
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import median, quantiles
from tempfile import NamedTemporaryFile, TemporaryDirectory
from typing import Any, NamedTuple

from benchmarks.history import Crystal, Machine
from benchmarks.hook import BARE, ROUNDS, cpu_ms
from crystal_agents.hook_input import hook_format_of
from crystal_clients.launch import own_command
from crystal_history import suggestions
from crystal_history.conversation import Entry
from crystal_history.fixes import Fixes
from crystal_history.full_host import bearing_on
from crystal_history.history import History
from crystal_host import Host
from crystal_records.sessions.state import Offered

Row = dict[str, Any]

CLIENT = "claude-code"
SAMPLE, SEED = 50, 0
MESSAGE_WORDS, FITTING_SHARE = 4, 2 / 3

_TROUBLE = re.compile(
    r"\.\w+[:(]\d+|\b(error|fail(ed)?|fatal|panic|cannot|not found|no such|unknown|denied)\b",
    re.IGNORECASE,
)
_QUOTED = re.compile(r"""`[^`]*`|"[^"]*"|(?<!\w)'[^']*'""")
_PLAIN_WORD = re.compile(r"(?<![^\s(])(?:[A-Z]?[a-z]+|[A-Z]+)(?=[:,.;)]*(?:\s|$))")


class Step(NamedTuple):
    session: str
    entry: Entry

    @property
    def subagent(self) -> str:
        """History does not tell one subagent from another."""
        return "subagent" if self.entry.by_subagent else ""


class Outcome(NamedTuple):
    """What came of one failure."""

    step: Step
    hint: str
    fits: bool
    has_fix: bool
    """Also if the session was told of it before, and so not again."""


def measure(staged: Path) -> Iterator[tuple[str, list[Row]]]:
    """Each table with its title."""
    with TemporaryDirectory() as folder:
        machine = Machine(staged, Path(folder), 1)
        program, home = Crystal(machine), machine.user / "home"
        program.run("trust")
        program.run("adopt")
        with Host(home, machine.checkout) as host:
            history = History(host.context("vault"))
            sessions = sorted(file.stem for file in history.folder.glob("*.jsonl"))
            steps = [Step(key, entry) for key in sessions for entry in history.conversation(key)]
            steps.sort(key=lambda step: step.entry.time)
            with history.fixes() as fixes:
                failures = [step for step in steps if step.entry.kind == "failure"]
                outcomes = [_outcome(fixes, home, step) for step in failures]
            memories = _memories_told(host, steps)
        yield "Replay: failures", [_rates(outcomes, repeated(steps))]
        hints: Counter[str] = Counter()
        for outcome in outcomes:
            hints[outcome.step.session] += len(outcome.hint)
        sizes = {"Fixes": hints, "Memories": memories, "Both": hints + memories}
        yield (
            "Replay: unasked characters in a session",
            [_spread(name, [chars[key] for key in sessions]) for name, chars in sizes.items()],
        )
        yield "Replay: the hook, in ms of CPU", _timings(home, machine.checkout, steps, outcomes)


def _outcome(fixes: Fixes, home: Path, step: Step) -> Outcome:
    # The checkout is the last day's, so it cannot say which files were there at the time.
    known, output = fixes._replace(before=step.entry.time, workspace=None), step.entry.text
    found = known.matching(output)
    if any(fix.rerun.time >= step.entry.time for fix in found):
        raise RuntimeError(f"A fix from the future was offered at {step.entry.time}.")
    hint = known.tell(output, Offered(home, step.session, step.subagent))
    fits = any(_is_in(fix.error.line, output) for fix in found if fix.hint == hint)
    return Outcome(step, hint, fits, bool(found))


def _memories_told(host: Host, steps: Sequence[Step]) -> Counter[str]:
    """The characters that each session gets at its prompts and edits."""
    chars: Counter[str] = Counter()
    home, room = host.places.home, hook_format_of(CLIENT).context_room
    asked: set[tuple[str, str, str]] = set()
    for step in steps:
        prompt = suggestions.both_ends(step.entry.text) if step.entry.kind == "request" else ""
        path = step.entry.subject if step.entry.kind == "edit" else ""
        if not (prompt or path) or (step.session, prompt, path) in asked:
            continue
        asked.add((step.session, prompt, path))
        records = bearing_on(host.context("vault"), prompt, [path] if path else [])
        session = suggestions.Suggestions(home, CLIENT, step.session, "", None, room, True)
        head = suggestions.FOR_FILES if path else suggestions.FOR_PROMPT
        chars[step.session] += len(session.tell(head, records, list))
    return chars


def repeated(steps: Sequence[Step]) -> set[Step]:
    """The failures that bring a session a message which another session's failure had before."""
    passed = (step.entry.text for step in steps if step.entry.kind == "command")
    harmless = {message for output in passed for message in _messages(output)}
    met_by: dict[tuple[str, ...], set[str]] = {}
    found = set()
    for step in steps:
        messages = _messages(step.entry.text) if step.entry.kind == "failure" else set()
        for message in messages - harmless:
            sessions = met_by.setdefault(message, set())
            if sessions and step.session not in sessions:
                found.add(step)
            sessions.add(step.session)
    return found


def _messages(output: str) -> set[tuple[str, ...]]:
    """The plain words of each line that names a place in a file, or has a word such as "error"."""
    lines = map(_plain_words, filter(_TROUBLE.search, output.splitlines()))
    return {words for words in lines if len(words) >= MESSAGE_WORDS}


def _plain_words(line: str) -> tuple[str, ...]:
    """Without paths, numbers, identifiers and whatever is quoted."""
    return tuple(word.lower() for word in _PLAIN_WORD.findall(_QUOTED.sub(" ", line)))


def _is_in(error: str, output: str) -> bool:
    words = set(_plain_words(error))
    shared = (words.intersection(_plain_words(line)) for line in output.splitlines())
    return bool(words) and max(map(len, shared)) >= FITTING_SHARE * len(words)


def _rates(outcomes: Sequence[Outcome], repeats: set[Step]) -> Row:
    def share(flags: list[bool]) -> str:
        return f"{sum(flags)} of {len(flags)} ({sum(flags) / (len(flags) or 1):.0%})"

    again = [outcome for outcome in outcomes if outcome.step in repeats]
    hinted = [outcome for outcome in outcomes if outcome.hint]
    return {
        "Failures": len(outcomes),
        "Repeated, and hinted at once": share([bool(outcome.hint) for outcome in again]),
        "Then or earlier in the session": share([outcome.has_fix for outcome in again]),
        "Hints that fit": share([outcome.fits for outcome in hinted]),
        "Sample to label": _write_sample(hinted),
    }


def _write_sample(hinted: Sequence[Outcome]) -> str:
    """Returns the file's name. It holds the history's text, so only its owner may read it."""
    with NamedTemporaryFile("w", encoding="utf-8", suffix="-hints.jsonl", delete=False) as file:
        for step, hint, *_ in _sample(hinted, SAMPLE):
            row = {"command": step.entry.subject, "output": step.entry.text, "hint": hint}
            print(json.dumps(row), file=file)
    return file.name


def _sample(items: Sequence[Any], amount: int) -> list[Any]:
    return random.Random(SEED).sample(items, min(amount, len(items)))


def _spread(name: str, chars: Sequence[int]) -> Row:
    return {
        "Of": name,
        "Sessions told anything": f"{sum(map(bool, chars))} of {len(chars)}",
        "Median": f"{median(chars):,.0f}",
        "95th percentile": f"{quantiles(chars, n=20)[-1]:,.0f}",
    }


def _timings(
    home: Path, checkout: Path, steps: Sequence[Step], outcomes: Sequence[Outcome]
) -> list[Row]:
    """Each run is a new session's, with the whole history known, in turn with a bare Python."""
    command = [*own_command(), "hook", "command-done", "--client", CLIENT, "--home", str(home)]

    def run(session: str, entry: Entry) -> tuple[float, str]:
        given: Row = {"session_id": session, "cwd": str(checkout)}
        given["tool_input"] = {"command": entry.subject}
        if entry.kind == "failure":
            given["error"] = f"Exit code 1\n{entry.text}"
        else:
            given["tool_response"] = {"stdout": entry.text}
        return cpu_ms(command, json.dumps(given))

    groups = (
        [step for step in steps if step.entry.kind == "command"],
        [outcome.step for outcome in outcomes if not outcome.has_fix],
        [outcome.step for outcome in outcomes if outcome.hint],
    )
    entries = [step.entry for group in groups for step in _sample(group, 2 * ROUNDS)]
    # The first hook at a failure is the full host's, which leaves the snapshot.
    run("first", entries[-1])
    rounds: dict[str, list[tuple[float, float]]] = {}
    for number, entry in enumerate(entries):
        ms, reply = run(f"timed-{number}", entry)
        case = "Passed" if entry.kind == "command" else "Failed, silent"
        rounds.setdefault("Failed, speaks" if reply else case, []).append((ms, cpu_ms(BARE, "")[0]))
    return [
        {
            "Command": case,
            "Runs": len(pairs),
            "Ours": median(ms for ms, _ in pairs),
            "Times a bare Python": median(ms / bare for ms, bare in pairs),
        }
        for case, pairs in rounds.items()
    ]
