"""Reading LoCoMo (Maharana et al., ACL 2024): a store for each conversation, a record a session."""

import json
import re
from collections.abc import Iterator
from pathlib import Path

from benchmarks.corpus import Sample
from benchmarks.recall import Collection

UNANSWERABLE = 5


def conversations(folder: Path) -> Iterator[Collection]:
    for path in sorted(folder.glob("*.json")):
        data = json.loads(path.read_bytes())
        sessions = {
            key.removeprefix("session_"): Sample(
                data[f"{key}_date_time"],
                "\n".join(f"{turn['speaker']}: {turn['text']}" for turn in turns),
            )
            for key, turns in data.items()
            if re.fullmatch(r"session_\d+", key)
        }
        questions = [
            (
                str(qa["question"]),
                set(re.findall(r"D(\d+):", " ".join(qa["evidence"]))),
            )
            for qa in data["qa"]
            if qa["category"] != UNANSWERABLE
        ]
        yield Collection(sessions, [asked for asked in questions if asked[1]], [])
