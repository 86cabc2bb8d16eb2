"""What capturing one more turn costs, on a small transcript and on a very large one."""

import json
import statistics
import time
import tracemalloc
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from crystal_agents.transcripts import transcript_at
from crystal_capture.capturing import Capture
from crystal_host import Deadline, Host

MEGABYTES = (1, 100)
ROUNDS = 15
OUTPUT = "A line of a file that the agent read.\n" * 500


class Session:
    """A Claude Code session whose every turn reads a file of 20 KB and answers."""

    def __init__(self, root: Path, megabytes: int) -> None:
        self._root, self._path, self._turns = root, root / "transcript.jsonl", count()
        (root / "home").mkdir(parents=True)
        settings = {"vault": {"semantic": False, "capture": {"enabled": True}}}
        (root / "home" / "host.json").write_text(json.dumps({"settings": settings}))
        self.host = Host(root / "home", root)
        self.add_turn()
        while self._path.stat().st_size < megabytes * 10**6:
            self.add_turn()

    def add_turn(self) -> None:
        turn = str(next(self._turns))
        messages = [
            ("user", f"Look at module {turn}."),
            ("assistant", [{"type": "tool_use", "id": turn, "name": "Read", "input": {}}]),
            ("user", [{"type": "tool_result", "tool_use_id": turn, "content": OUTPUT}]),
            ("assistant", [{"type": "text", "text": f"Module {turn} is in order."}]),
        ]
        now = datetime.now(UTC).isoformat()
        place = {"sessionId": "benchmark", "cwd": str(self._root), "timestamp": now}
        # As in a real transcript. Without it, the reader looks back from every prompt.
        place["parentUuid"] = turn
        with self._path.open("a") as file:
            for kind, content in messages:
                print(
                    json.dumps({"type": kind, "message": {"content": content}, **place}), file=file
                )

    def capture_ms(self) -> float:
        began = time.perf_counter()
        capture, transcript = (
            Capture(self.host.context("vault")),
            transcript_at("claude-code", self._path),
        )
        assert transcript and capture.thread_of(transcript, Deadline()) and capture.saved
        return (time.perf_counter() - began) * 1000


def measure() -> Iterator[dict[str, Any]]:
    with TemporaryDirectory() as folder:
        sessions = {size: Session(Path(folder, str(size)), size) for size in MEGABYTES}
        first = {size: session.capture_ms() for size, session in sessions.items()}
        times: dict[int, list[float]] = {size: [] for size in sessions}
        for _ in range(ROUNDS):
            for size, session in sessions.items():
                session.add_turn()
                times[size].append(session.capture_ms())
        for size, session in sessions.items():
            session.add_turn()
            tracemalloc.start()
            session.capture_ms()
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            session.host.close()
            yield {
                "Transcript, MB": size,
                "First capture, ms": first[size],
                "One more turn, ms": statistics.median(times[size]),
                "Its peak memory, KB": peak // 1000,
            }
