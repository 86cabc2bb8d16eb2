"""Which memories bear on a prompt or on a file, and telling a session of them unasked.

The host's tool and the quick hook both call these functions, and differ only in how they search.
"""

import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from crystal_host.util.text import one_line
from crystal_records.model.adopted import is_loaded_by
from crystal_records.model.record import (
    LESSON_TYPES,
    SESSION_TYPE,
    SUMMARY_TYPE,
    TASK_ARCHIVE_TYPE,
    USER_NAMESPACE,
    Record,
)
from crystal_records.model.where import Where, current
from crystal_records.search.terms import meaningful_terms, terms
from crystal_records.sessions.state import Offered

if TYPE_CHECKING:
    from crystal_records.search.question import Question
    from crystal_records.search.scoring import Hit

TOOL = "recall-unasked"
FOR_PROMPT = "crystal-host: these saved memories may bear on this request."
FOR_FILES = "crystal-host: these saved memories cite a file that you just used."

MAX_AT_ONCE, MAX_IN_SESSION = 3, 20
MAX_NAMING = 100
EXCERPT_CHARS = 500
# A pasted log is longer than any question needs, and the question stands before or after it.
PROMPT_END_CHARS = 1000

# A prompt is seldom a question about the store, so its best hit is usually chance.
# `benchmarks/unasked.py` measures these thresholds.
# A match must cover this much of the prompt, or else share this weight of words with a long one.
ENOUGH_SHARE, MUCH_WEIGHT = 0.45, 4
# The weight of shared words that is enough, by how many of them are in the title.
ENOUGH_WEIGHT = {1: 2.0, 2: 1.5}
# A long title, such as a chain of headings, shares a word or two with most prompts.
ENOUGH_OF_TITLE = 0.25
FAR_COSINE, CLOSE_COSINE, SHARE_IF_CLOSE = 0.25, 0.6, 0.25
# A project's prompts share many words with all of its memories. So a match must score so many times
# what chance gives, which is the best score that there would be no room to tell.
LEAD, LEAD_IF_CLOSE, LEAD_BY_IDENTIFIER = 1.5, 1.3, 2
HITS_COMPARED = 8


class Suggestions(NamedTuple):
    """What one session, or one of its subagents, is told."""

    home: Path
    client: str
    session_id: str
    subagent: str
    transcript: Path | None
    room: int
    """In bytes, which no client's measure of a text exceeds."""

    has_recall: bool

    def tell(
        self, head: str, records: list[Record], checked: Callable[[list[Record]], list[Record]]
    ) -> str:
        """The text about those that are news, which then count as shown. `checked` marks them."""
        offered = Offered(self.home, self.session_id, self.subagent)
        if not (news := self._not_yet_shown(offered, records)):
            return ""
        news = checked(news)
        with offered.locked():
            news = self._not_yet_shown(offered, news)
            while news:
                text = self._render(head, news)
                if len(text.encode()) <= self.room:
                    offered.add(record.id for record in news)
                    return text
                news.pop()
        return ""

    def _not_yet_shown(self, offered: Offered, records: list[Record]) -> list[Record]:
        """The first few that the model does not have, as far as the session's limit allows."""
        known, so_far = offered.in_context(), set(offered.ids())
        records = [r for r in records if r.id not in known and r.code not in known]
        transcript = None if self.subagent else self.transcript
        seen = offered.in_transcript(transcript, [record.id for record in records])
        news = []
        for record in records:
            is_known = record.id in seen or is_loaded_by(record, self.client)
            if not is_known and len(so_far | {record.id}) <= MAX_IN_SESSION:
                so_far.add(record.id)
                news.append(record)
        return news[:MAX_AT_ONCE]

    def _render(self, head: str, records: list[Record]) -> str:
        # Most hooks have nothing to say.
        from crystal_records.render import fenced, inert_lines, memory_title, stale_advice

        entries = (f"{memory_title(r, with_type=True)}\n{r.content}" for r in records)
        lines = [line for entry in entries for line in inert_lines(entry)]
        more = "Use recall with a code for full content." if self.has_recall else ""
        parts = (head, fenced("\n".join(lines)), stale_advice(records), more)
        return "\n".join(filter(None, parts))


def prompt_filter(namespace: str) -> Where:
    return current(
        namespace,
        also_in=[USER_NAMESPACE],
        not_kinds=["task", "handoff", "receipt"],
        not_types=[SUMMARY_TYPE, TASK_ARCHIVE_TYPE, SESSION_TYPE],
    )


def file_filter(namespace: str) -> Where:
    # A user-wide memory's `README.md` is not this repo's.
    return prompt_filter(namespace).but(types=LESSON_TYPES, also_in=())


def both_ends(prompt: str, length: int = PROMPT_END_CHARS) -> str:
    return f"{prompt[:length]}\n{prompt[-length:]}" if len(prompt) > 2 * length else prompt


def paths_in(top: Path, files: Iterable[Path | str]) -> list[str]:
    """The paths from `top` of those files that are below it."""
    top = Path(os.path.realpath(top))
    real = (Path(os.path.realpath(file)) for file in files)
    return sorted({path.relative_to(top).as_posix() for path in real if path.is_relative_to(top)})


def citing(naming: Iterable[Record], paths: Sequence[str]) -> list[Record]:
    """Those that rest on one of the files, the most important first, each with an excerpt."""
    found = [record for record in naming if set(paths).intersection(record.files)]
    found.sort(key=lambda record: (record.importance, record.order), reverse=True)
    return [_with_excerpt(record, record.content) for record in found]


def strong_matches(hits: Sequence["Hit"], prompt: str) -> list[Record]:
    """Those of the best hits that are worth telling unasked, each with an excerpt."""
    # A file's hook ranks nothing.
    from crystal_records.search.question import Question

    question = Question.read(prompt)
    scores = sorted((hit.by_words for hit in hits[:HITS_COMPARED]), reverse=True)
    chance = max(scores[MAX_AT_ONCE:], default=0)
    strong = (hit for hit in hits[:MAX_AT_ONCE] if _is_strong(hit, question, chance))
    return [_with_excerpt(hit.record, hit.passage) for hit in strong]


def _is_strong(hit: "Hit", question: "Question", chance: float) -> bool:
    words, weight, share = hit.overlap
    if hit.exact and hit.by_words >= LEAD_BY_IDENTIFIER * chance:
        return True
    is_close = (hit.cosine or 0) >= CLOSE_COSINE and words > 1 and share >= SHARE_IF_CLOSE
    if is_close and hit.by_words >= LEAD_IF_CLOSE * chance:
        return True
    is_far = hit.cosine is not None and hit.cosine < FAR_COSINE
    if is_far or (share < ENOUGH_SHARE and weight < MUCH_WEIGHT):
        return False
    in_title = len(question.topics_in(terms(hit.record.title)))
    title_words = len(set(meaningful_terms(hit.record.title)))
    if not in_title or in_title < ENOUGH_OF_TITLE * title_words:
        return False
    # Among many memories on one subject none leads, but the prompt may name one.
    is_named = in_title >= title_words > 1
    stands_out = is_named or hit.by_words >= LEAD * chance
    return stands_out and weight >= ENOUGH_WEIGHT[min(in_title, max(ENOUGH_WEIGHT))]


def _with_excerpt(record: Record, passage: str) -> Record:
    text = record.content if len(record.content) <= EXCERPT_CHARS else passage
    return record.but(content=one_line(text[: 4 * EXCERPT_CHARS], EXCERPT_CHARS))
