"""Recall@5 on LoCoMo (Maharana et al., ACL 2024), whose files you supply.

Each conversation is a namespace and each of its sessions a record. A question scores the share
of its evidence sessions that are among the first five results.
"""

import json
import re
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

from benchmarks.wire import Connection, ours

UNANSWERABLE = 5


@dataclass(frozen=True)
class Conversation:
    name: str
    sessions: dict[int, tuple[str, str]]
    questions: list[tuple[str, set[int]]]


def conversations(folder: Path) -> Iterator[Conversation]:
    for path in sorted(folder.glob("*.json")):
        data = json.loads(path.read_bytes())
        sessions = {
            int(key.removeprefix("session_")): (
                data[f"{key}_date_time"],
                "\n".join(f"{turn['speaker']}: {turn['text']}" for turn in turns),
            )
            for key, turns in data.items()
            if re.fullmatch(r"session_\d+", key)
        }
        questions = [
            (
                str(qa["question"]),
                {int(n) for n in re.findall(r"D(\d+):", " ".join(qa["evidence"]))},
            )
            for qa in data["qa"]
            if qa["category"] != UNANSWERABLE
        ]
        yield Conversation(path.stem, sessions, [asked for asked in questions if asked[1]])


def recall_at_5(folder: Path, semantic: bool) -> tuple[float, int]:
    with TemporaryDirectory() as scratch:
        home, numbers, scores = Path(scratch), {}, []
        (home / "host.json").write_text(json.dumps({"settings": {"vault": {"semantic": semantic}}}))
        with Connection(ours(home, "serve")) as server:
            for one in conversations(folder):
                for number, (title, content) in one.sessions.items():
                    saved = server.call("remember", title=title, content=content, repo=one.name)
                    numbers[re.findall(r"ID: (\S+)", saved)[0]] = number
            subprocess.run(ours(home, "vault", "reindex"), check=True, stdout=subprocess.DEVNULL)
            for one in conversations(folder):
                for question, evidence in one.questions:
                    while "words only:" in (
                        found := server.call("recall", query=question, repo=one.name)
                    ):
                        pass
                    ranked = {numbers[key] for key in re.findall(r"id: (\S+)\)", found)[:5]}
                    scores.append(len(ranked & evidence) / len(evidence))
    return fmean(scores), len(scores)


if __name__ == "__main__":
    for semantic in (False, True)[: 1 if "--text" in sys.argv else 2]:
        score, count = recall_at_5(Path(sys.argv[1]), semantic)
        print(f"{'with' if semantic else 'without'} the model: {score:.4f} over {count} questions")
