"""Recall@5 on LoCoMo (Maharana et al., ACL 2024), whose files you supply.

Each conversation is a store of its own, and each of its sessions a record. A question scores the
share of its evidence sessions that are among the first five results.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

from benchmarks.corpus import Sample
from benchmarks.servers import Server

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
                {int(number) for number in re.findall(r"D(\d+):", " ".join(qa["evidence"]))},
            )
            for qa in data["qa"]
            if qa["category"] != UNANSWERABLE
        ]
        yield Conversation(path.stem, sessions, [asked for asked in questions if asked[1]])


def recall_at_5(server_type: type[Server], folder: Path) -> float:
    scores = []
    for conversation in conversations(folder):
        with TemporaryDirectory() as home:
            subject = server_type(Path(home))
            with subject.start() as server:
                for title, content in conversation.sessions.values():
                    subject.save(server, Sample(title, content))
                server.settle()
                for question, evidence in conversation.questions:
                    reply = subject.ask(server, question)
                    # Every server prints a hit's title, and no two sessions share one.
                    places = {
                        number: reply.find(title)
                        for number, (title, _) in conversation.sessions.items()
                    }
                    ranked = sorted(
                        (number for number in places if places[number] >= 0), key=places.__getitem__
                    )
                    scores.append(len(evidence.intersection(ranked[:5])) / len(evidence))
    return fmean(scores)
