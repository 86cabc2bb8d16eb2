"""How well and how fast a real history of sessions answers, and what it costs to keep."""

import json
import os
import re
import shutil
import subprocess
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from statistics import fmean, median
from tempfile import TemporaryDirectory
from typing import Any
from urllib.parse import urljoin

from click.testing import CliRunner

from benchmarks import capture
from benchmarks.timing import Latency, seconds
from benchmarks.wire import FLOOR, Connection
from crystal_history.history import History
from crystal_history.keeping import catch_up
from crystal_host import Deadline, Host
from crystal_host.cli.root import root

Row = dict[str, Any]

REPLY_CHARS = 6000
NOT_FOUND = ("No close match", "No memories found")
HALVES = {"Even (tuned on)": 0, "Odd (held out)": 1}
NAMED_SESSIONS = 3
FLOOR_CALLS = 5
MEGABYTES = (1, 200)

# A child's peak memory starts at its parent's, so a small process stands between.
_USAGE = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
unit = 1 if sys.platform == "darwin" else 1024
print(used.ru_utime + used.ru_stime, used.ru_maxrss * unit)"""
_DRAWN = """new Promise(done => requestAnimationFrame(() => setTimeout(done)))
    .then(() => document.querySelector(".talk").isConnected && performance.now())"""
_SESSION_ID = re.compile(rb'("sessionId": ?"[^"]*)([0-9a-f])"')


class Machine:
    """A scratch user folder with so many copies of each staged transcript."""

    def __init__(self, staged: Path, user: Path, copies: int) -> None:
        self.user, self.copies = user, copies
        self.sessions = _rows(staged / "sessions.jsonl")
        [git_folder] = staged.resolve().glob("user/*/.git")
        self.checkout = git_folder.parent
        # Each of these would lead to the person's own transcripts or settings.
        elsewhere = ("XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_CACHE_HOME", "CODEX_HOME")
        self.env = {name: str(user / name.lower()) for name in elsewhere}
        self.env |= dict.fromkeys(("HOME", "GEMINI_CLI_HOME"), str(user))
        self.env["CLAUDE_CONFIG_DIR"] = str(user / ".claude")
        for source in staged.glob("user/.claude/projects/*/*.jsonl"):
            for number in range(copies):
                _copy(source, user / source.parent.relative_to(staged / "user"), number)


def _copy(source: Path, folder: Path, number: int) -> None:
    """The copies' session ids differ in the last digit only, which `_original` drops."""

    def digit(old: str | bytes) -> str:
        return f"{(int(old, 16) + number) % 16:x}"

    folder.mkdir(parents=True, exist_ok=True)
    target = folder / f"{source.stem[:-1]}{digit(source.stem[-1])}.jsonl"
    text = _SESSION_ID.sub(lambda m: m[1] + digit(m[2]).encode() + b'"', source.read_bytes())
    target.write_bytes(text)
    os.utime(target, (source.stat().st_mtime,) * 2)


def _original(session: str) -> str:
    return session[:-1]


class Program(ABC):
    name: str
    indexing: str
    serving: str

    def __init__(self, machine: Machine, command: Sequence[str], env: dict[str, str]) -> None:
        self.machine, self.command, self.env = machine, command, machine.env | env
        self.label = {"Program": self.name, "Sessions": len(machine.sessions) * machine.copies}
        self.replies: dict[str, str] = {}
        self.times: list[float] = []

    @abstractmethod
    def first_session(self, reply: str) -> str:
        """The client's id of the first session that the reply names, if any."""

    def index(self) -> Row:
        before = _bytes_in(self.machine.user)
        command = [sys.executable, "-c", _USAGE, *self.command, self.indexing]
        cpu, peak = map(float, subprocess.check_output(command, env=os.environ | self.env).split())
        size = _bytes_in(self.machine.user) - before
        figures = {"CPU, s": cpu, "Peak memory, MB": peak / 1e6, "On disk, MB": size / 1e6}
        return self.label | figures

    def ask(self, server: Connection, question: str) -> None:
        began = time.perf_counter()
        self.replies[question] = server.call("recall", query=question)[:REPLY_CHARS]
        self.times.append(time.perf_counter() - began)

    def scores(self, questions: Sequence[Row]) -> Row:
        first, answered = [], []
        for row in questions:
            reply = self.replies[row["question"]]
            first.append(_original(self.first_session(reply)) in map(_original, row["sessions"]))
            answered.append(any(_plain(answer) in _plain(reply) for answer in row["answer"]))
        return {"First": fmean(first), "Answered": fmean(answered)}

    def not_found(self, questions: Sequence[Row]) -> str:
        count = sum(self.replies[row["question"]].startswith(NOT_FOUND) for row in questions)
        return f"{count} of {len(questions)}"


class Crystal(Program):
    name, indexing, serving = "crystal-host", "adopt", "serve"

    def __init__(self, machine: Machine) -> None:
        self._places = [f"--home={machine.user / 'home'}", f"--workspace={machine.checkout}"]
        super().__init__(machine, [sys.executable, "-m", "crystal_host", *self._places], {})
        self._sessions: dict[str, str] = {}
        # As without the `semantic` extra, whose model `setup` would download.
        self.run("config", "set", "settings.vault.semantic", "false")
        self.run("setup", "claude-code", "--yes", "--no-adopt")

    def first_session(self, reply: str) -> str:
        if not self._sessions:
            listed = json.loads(self.run("sessions", "list", "--json", "--limit=100000"))
            self._sessions = {row["code"]: row["session"] for row in listed}
        codes = re.findall(r"\[([A-Z]+-\w+)\]", reply)
        return next(filter(None, map(self._sessions.get, codes)), "")

    def why(self) -> Row:
        """A commit that the checkout lacks is a miss. Copies of one session take one place."""
        authors: dict[str, set[str]] = {}
        for session in self.machine.sessions:
            for commit in session["commits"]:
                authors.setdefault(commit, set()).add(_original(session["id"]))
        has_commit = ["git", "-C", str(self.machine.checkout), "cat-file", "-e"]
        present = [c for c in authors if not subprocess.run([*has_commit, c]).returncode]
        limit, right = f"--limit={NAMED_SESSIONS * self.machine.copies}", 0
        for commit in present:
            rows = json.loads(self.run("sessions", "why", commit, "--json", limit))
            named = list(dict.fromkeys(_original(row["session"]) for row in rows))
            right += not authors[commit].isdisjoint(named[:NAMED_SESSIONS])
        return self.label | {
            "Commits": len(authors),
            "Not in the checkout (misses)": len(authors) - len(present),
            "Session among the first three": right / len(authors),
        }

    def open_longest(self) -> Row:
        """In a new dashboard and a new tab, from asking for the page until it is drawn."""
        from playwright.sync_api import sync_playwright

        files = (self.machine.user / "home").rglob("history/*.jsonl")
        longest = max(files, key=lambda file: file.stat().st_size)
        command, env = [*self.command, "dashboard", "--port=0", "--no-open"], os.environ | self.env
        with ExitStack() as stack:
            server = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, env=env))
            stack.callback(server.terminate)
            chromium = stack.enter_context(sync_playwright()).chromium
            page = chromium.launch(executable_path=shutil.which("chromium")).new_page()
            assert server.stdout
            page.goto(link := server.stdout.readline().decode().strip())
            page.goto(urljoin(link, "/sessions"))
            page.goto(urljoin(link, f"/session?id={longest.stem}"))
            return self.label | {"Opening, ms": page.evaluate(_DRAWN)}

    def run(self, *words: str) -> str:
        done = CliRunner().invoke(root, [*self._places, *words], env=self.env)
        if done.exit_code:
            raise RuntimeError(f"{' '.join(words)} failed: {done.output}") from done.exception
        return done.stdout


class DejaVu(Program):
    name, indexing, serving = "deja-vu", "index", "mcp"

    def __init__(self, machine: Machine, program: Path) -> None:
        env = {"DEJA_INDEX_DIR": str(machine.user / "deja"), "DEJA_EMBED": "off"}
        super().__init__(machine, [str(program.resolve())], env)

    def first_session(self, reply: str) -> str:
        found = re.search(r"^1\. \[.* · (\S+) · \d+ matches", reply, re.MULTILINE)
        return found[1] if found else ""

    def not_found(self, questions: Sequence[Row]) -> str:
        """Its replies open with other words."""
        return ""


def measure(
    staged: Path, labels: Path, sizes: Sequence[int], deja: Path | None
) -> Iterator[tuple[str, list[Row]]]:
    """Each table with its title. A size is a number of copies of the history."""
    questions, unanswerable = (_rows(labels / f"{n}.jsonl") for n in ("questions", "unanswerable"))
    with TemporaryDirectory() as folder:
        programs: list[Program] = []
        for copies in sizes:
            machine = Machine(staged, Path(folder, str(copies)), copies)
            programs += [Crystal(machine), *([DejaVu(machine, deja)] if deja else [])]
        yield "History: the first index", [program.index() for program in programs]
        asked = [row["question"] for row in questions + unanswerable]
        yield "History: recall (p50 / p95 in ms)", _ask_in_turn(programs, asked)
        scores = [
            program.label
            | {"Rows": half}
            | program.scores(questions[start::2])
            | {"Says not found: answerable": program.not_found(questions[start::2])}
            | {"Unanswerable": program.not_found(unanswerable[start::2])}
            for program in programs
            for half, start in HALVES.items()
        ]
        yield "History: answers", scores
        ours = [program for program in programs if isinstance(program, Crystal)]
        yield "History: `sessions why`", [program.why() for program in ours]
        if shutil.which("chromium"):
            yield "History: the longest session in the dashboard", [ours[0].open_longest()]
    yield "History: capturing and indexing one more turn", _one_more_turn()


def _ask_in_turn(programs: Sequence[Program], questions: Sequence[str]) -> list[Row]:
    with ExitStack() as stack:
        floor = stack.enter_context(Connection(FLOOR))
        servers = [
            stack.enter_context(Connection([*p.command, p.serving], p.env)) for p in programs
        ]
        for server in servers:
            server.call("recall", query="warm up")
        floors = []
        for question in questions:
            floors.append(median(seconds(lambda: floor.call("echo")) for _ in range(FLOOR_CALLS)))
            for program, server in zip(programs, servers, strict=True):
                program.ask(server, question)

    def multiple(times: Sequence[float], others: Sequence[float]) -> float:
        return median(one / other for one, other in zip(times, others, strict=True))

    return [
        program.label
        | {
            "Recall": Latency.of(program.times),
            "Floor": Latency.of(floors),
            "Multiple of the floor": multiple(program.times, floors),
            "Of the first row": multiple(program.times, programs[0].times),
        }
        for program in programs
    ]


class _GrowingSession(capture.Session):
    def __init__(self, folder: Path, megabytes: int) -> None:
        super().__init__(folder, megabytes)
        self.host.close()
        settings = {"vault": {"semantic": False, "capture": {"enabled": True, "history": True}}}
        (folder / "home" / "host.json").write_text(json.dumps({"settings": settings}))
        self.host = Host(folder / "home", folder)

    def turn_ms(self) -> float:
        self.add_turn()
        began = time.perf_counter()
        self.capture_ms()
        history = History(self.host.context("vault"))
        assert history.is_kept and not catch_up(history, Deadline())
        return (time.perf_counter() - began) * 1000


def _one_more_turn() -> list[Row]:
    with TemporaryDirectory() as folder:
        sessions = [_GrowingSession(Path(folder, str(size)), size) for size in MEGABYTES]
        _, *rounds = ([one.turn_ms() for one in sessions] for _ in range(capture.ROUNDS + 1))
        for session in sessions:
            session.host.close()
    times = list(map(median, zip(*rounds, strict=True)))
    return [
        {"Transcript, MB": size, "One more turn, ms": ms, "Ratio": ms / times[0]}
        for size, ms in zip(MEGABYTES, times, strict=True)
    ]


def _rows(file: Path) -> list[Row]:
    return [json.loads(line) for line in file.read_bytes().splitlines()]


def _plain(text: str) -> str:
    return "".join(text.lower().split())


def _bytes_in(folder: Path) -> int:
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())
