"""Seeded records of 100 words, with word frequencies like those of real text (Zipf's law)."""

import random
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import accumulate, product
from pathlib import Path

from benchmarks.checkout import REPO, make_checkout

NAMESPACE, FOLDER = f"project/{REPO}", f"project-{REPO}"
VAULT = "data/tools/vault/records"
VOCABULARY = 20_000
# The commonest words play the part of "the" and "of", which nobody searches for.
FUNCTION_WORDS = 50

_SYLLABLES = [consonant + vowel for consonant, vowel in product("bdfgklmnprtvz", "aiou")]
_WORDS = random.Random(0).sample(list(map("".join, product(_SYLLABLES, repeat=3))), VOCABULARY)
_WEIGHTS = list(accumulate(1 / rank for rank in range(1, VOCABULARY + 1)))
_COMMON = set(_WORDS[:FUNCTION_WORDS])


@dataclass(frozen=True)
class Sample:
    title: str
    content: str

    def keywords(self, count: int) -> str:
        """Words of this record, as someone looking for it would type them."""
        words = dict.fromkeys(self.content.replace(".", "").split())
        return " ".join([word for word in words if word not in _COMMON][:count])


def sample(number: int) -> Sample:
    words = random.Random(number).choices(_WORDS, cum_weights=_WEIGHTS, k=105)
    sentences = (" ".join(words[start : start + 10]) + "." for start in range(5, 105, 10))
    return Sample(" ".join(words[:5]), " ".join(sentences))


def write_vault(home: Path, size: int, make: Callable[[int], Sample] = sample) -> None:
    """Fill the default vault with files, as a clone or a copy would. Each cites real code."""
    evidence = make_checkout(home)
    for number in range(size):
        record, record_id = make(number), uuid.UUID(int=random.Random(number).getrandbits(128))
        kind = "decision" if number % 10 == 0 else "note"
        created = datetime(2026, 1, 1) + timedelta(minutes=number)
        path = home / VAULT / FOLDER / kind / f"{created.date()}-{number}.md"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(
            f"---\nid: {record_id}\nkind: {kind}\nnamespace: {NAMESPACE}\nagent: benchmark\n"
            f"title: {record.title}\ncreated: {created:%Y-%m-%dT%H:%M:%SZ}\n"
            f"updated: {created:%Y-%m-%dT%H:%M:%SZ}\nrevision: 1\nvisibility: internal\n"
            f"validity: valid\ntags: [benchmark]\nagent-written: true\n"
            f"git_repo: {REPO}\ngit_branch: main\n"
            f"evidence: ['{evidence[number % len(evidence)]}']\n---\n{record.content}\n"
        )
