"""How entries of history are shown: whole, or as the quotes that best answer a question."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from heapq import nlargest
from itertools import pairwise
from typing import NamedTuple

from crystal_agents.commands import failing_lines
from crystal_history.changes import marks_for
from crystal_history.conversation import COMMANDS, Entry, taken_back
from crystal_history.history import History
from crystal_history.indexing import terms_of
from crystal_history.repairs import Error, errors_in, repair_of
from crystal_history.search import Hit, Ranking
from crystal_host import one_line
from crystal_records.render import inert_lines
from crystal_records.sessions.presence import own_session
from crystal_records.sessions.session import Session

# The best hits are quoted at more length, and with more of what followed them.
BEST_HITS, BEST_CHARS, BEST_FOLLOWING, BEST_FIX_STEPS = 2, 900, 3, 2
OTHER_CHARS, FOLLOWING_CHARS, ERROR_CHARS, OUTPUT_CHARS = 400, 400, 180, 150
SUBJECT_CHARS, COMMAND_CHARS = 100, 300
MIN_ROOM = 150
COPY_SHARE, MIN_SCORE_SHARE = 0.7, 0.35
# A step this far after a failure counts half as much as the first.
HALVING_STEPS = 8
TAKEN_BACK = "taken back"

_LABELS = {
    "request": "user",
    "refusal": "user refused {subject}",
    "answer": 'user, asked "{subject}"',
    "interrupt": "user interrupted",
    "rewind": "user took back the last {subject} request(s)",
    "said": "{speaker}",
    "plan": "{speaker}'s plan ({subject})",
    "report": "subagent's result",
    "command": "{speaker} ran `{subject}`",
    "failure": "{speaker} ran `{subject}`, which failed",
    "edit": "{speaker} edited {subject}",
}


class Quote(NamedTuple):
    session: Session
    entry: Entry
    text: str
    subject: str
    is_fix: bool = False
    """Whether it is one of the steps after which an error that was quoted was gone."""

    mark: str = ""
    """Such as "stale: app.py has changed since", or "unchecked"."""

    @property
    def line(self) -> str:
        label = _label(self.entry, self.subject) + (" (to fix that)" if self.is_fix else "")
        return f"  #{self.entry.n} {label}{_bracketed(self.mark)}: {self.text}".removesuffix(": ")

    def described(self) -> dict[str, object]:
        return {
            "code": self.session.record.code,
            "session": self.session.record.text("session"),
            "agent": self.session.agent,
            **self.entry._asdict(),
            "speaker": self.entry.speaker,
            "subject": self.subject,
            "text": self.text,
            "mark": self.mark,
        }


def marks_of(
    history: History, session: Session, conversation: Sequence[Entry], shown: Mapping[int, str]
) -> dict[int, str]:
    """By entry number. `shown` has what is shown of each entry that is to be judged."""
    checkout = history.vault.checkout if session.namespace in history.own_namespaces else None
    rewound = dict.fromkeys(taken_back(conversation) & shown.keys(), TAKEN_BACK)
    return marks_for(checkout, session.record, conversation, shown) | rewound


def texts_of(entries: Iterable[Entry]) -> dict[int, str]:
    return {entry.n: entry.text for entry in entries}


def whole(entries: Sequence[Entry], marks: Mapping[int, str]) -> str:
    """A conversation, or a part of one. Stored text is indented, so it cannot pass for a label."""
    blocks = []
    for entry in entries:
        text = "".join(f"\n    {line}".rstrip(" ") for line in entry.text.splitlines())
        label = _label(entry, entry.subject.replace("\n", "\n    "))
        label += _bracketed(marks.get(entry.n, ""))
        blocks.append(f"#{entry.n} {entry.time[:16].replace('T', ' ')} {label}{text}")
    return "\n".join(blocks)


def listed(quotes: Sequence[Quote]) -> str:
    """Each session once, in the order of its best quote, and its quotes in the order of time."""
    blocks = []
    for record_id in dict.fromkeys(quote.session.id for quote in quotes):
        own = [quote for quote in quotes if quote.session.id == record_id]
        lines = (quote.line for quote in sorted(own, key=lambda quote: quote.entry.n))
        blocks += inert_lines("\n".join([heading(own[0].session, own[0].entry), *lines]))
    return "\n".join(blocks)


def heading(session: Session, entry: Entry) -> str:
    day = entry.time[:10] or session.last_active.date()
    branch = f", on {one_line(session.branch, 40)}" if session.branch else ""
    return f"- [{one_line(session.record.code, 100)}] {day}, {session.agent}{branch}"


def best_quotes(history: History, ranking: Ranking, room: float, limit: int = 100) -> list[Quote]:
    """The best first, as many as `listed` fits in `room` characters. `limit` counts the hits."""
    quotes: list[Quote] = []
    taken: list[Hit] = []
    for hit in ranking.hits:
        is_chance = taken and hit.score < MIN_SCORE_SHARE * taken[0].score
        if len(taken) == limit or room < MIN_ROOM or is_chance:
            break
        if any(_is_copy(hit, other) for other in taken) or not (session := _shown(history, hit)):
            continue
        if not ranking.scope.admits(session.namespace):
            continue
        around = history.conversation(session.id)
        known = {quote.entry.n for quote in quotes if quote.session is session}
        size = 0 if known else len(heading(session, hit.entry)) + 1
        found = list(_quotes_for(session, around, hit, ranking.weights, len(taken) < BEST_HITS))
        new, marks = [], marks_of(history, session, around, {q.entry.n: q.text for q in found})
        for quote in found:
            is_hit = quote.entry.n == hit.entry.n
            if quote.entry.n not in known or (is_hit and _is_other_part(hit, taken)):
                new.append(marked := quote._replace(mark=marks.get(quote.entry.n, "")))
                size += len(inert_lines(marked.line)[0]) + 1
        if size <= room:
            quotes, room = quotes + new, room - size
            taken.append(hit)
        elif room < OTHER_CHARS:
            break
    return quotes


def _is_copy(hit: Hit, other: Hit) -> bool:
    return len(hit.terms & other.terms) >= COPY_SHARE * len(hit.terms | other.terms)


def _is_other_part(hit: Hit, taken: Sequence[Hit]) -> bool:
    is_taken = any((one.record_id, one.entry) == (hit.record_id, hit.entry) for one in taken)
    return is_taken and hit.entry.kind not in COMMANDS


def _shown(history: History, hit: Hit) -> Session | None:
    """The turn in which the question is being asked is no answer to it."""
    session = history.session(hit.record_id)
    if session and session.ending == "mid-turn" and session.agent == history.context.client:
        later = history.conversation(session.id)[hit.entry.n :]
        is_last_turn = not any(entry.kind == "request" for entry in later)
        if is_last_turn and own_session(history.context, [session]) == session.id:
            return None
    return session


def _quotes_for(
    session: Session, around: Sequence[Entry], hit: Hit, weights: Mapping[str, float], is_best: bool
) -> Iterator[Quote]:
    """The hit, and what came of it: the answer to a request, or the fix of an error."""

    def quoted(entry: Entry, text: str, chars: int, is_fix: bool = False) -> Quote:
        subject_chars = COMMAND_CHARS if entry.kind == "command" else SUBJECT_CHARS
        subject = _best_stretch(entry.subject, weights, subject_chars)
        chars = min(chars, OUTPUT_CHARS) if entry.kind == "command" else chars
        return Quote(session, entry, _best_stretch(text, weights, chars), subject, is_fix)

    entry = hit.entry
    if entry.kind == "failure" and (errors := failing_lines(entry.text)):
        error = max(errors, key=lambda line: _worth(line, weights))
        yield quoted(entry, error, ERROR_CHARS)
        known = errors_in(entry.text) or [Error(error, 0, 0, is_in_code=True)]
        meant = max(known, key=lambda one: _worth(one.line, weights))
        repair = repair_of(around[entry.n :], entry, meant)
        wanted = dict.fromkeys(terms_of(error), 1.0) | dict(weights)
        for step in _telling_steps(repair.steps, wanted, BEST_FIX_STEPS if is_best else 1):
            yield quoted(step, step.text, FOLLOWING_CHARS, is_fix=repair.rerun is not None)
        return
    rest = entry.passages()[hit.part :]
    passage = "".join(rest[: 2 if is_best else 1]).removeprefix(entry.subject)
    text = entry.text if entry.kind in COMMANDS else passage
    yield quoted(entry, text, BEST_CHARS if is_best else OTHER_CHARS)
    if entry.speaker == "user" or (entry.kind == "said" and len(rest) == 1):
        for following in around[entry.n : entry.n + (BEST_FOLLOWING if is_best else 1)]:
            yield quoted(following, following.text, FOLLOWING_CHARS)


def _telling_steps(steps: Sequence[Entry], weights: Mapping[str, float], count: int) -> list[Entry]:
    """So many things that the agent said, and as many that it did. Earlier ones count more."""
    worth = {
        step: (1 + _worth(step.subject + step.text[:2000], weights)) / (HALVING_STEPS + place)
        for place, step in enumerate(steps)
    }

    def best(kind: str) -> list[Entry]:
        return nlargest(count, (s for s in steps if s.kind == kind), key=worth.__getitem__)

    return best("said") + (best("edit") or best("command"))


def _worth(text: str, weights: Mapping[str, float]) -> float:
    return sum(weights.get(term, 0) for term in set(terms_of(text)))


def _best_stretch(text: str, weights: Mapping[str, float], chars: int) -> str:
    """On one line. An answer more often follows the question's words than comes before them."""
    text = one_line(text[:20_000])
    if len(text) <= chars:
        return text
    # It starts with a word, unless no space is near, as in Chinese.
    step, last = chars // 4, len(text) - chars
    starts = [text.rfind(" ", max(at - step, 0), at) + 1 or at for at in range(0, len(text), step)]
    held = [weights.keys() & terms_of(text[at:end]) for at, end in pairwise([*starts, len(text)])]
    worth = [sum(weights[word] for word in set().union(*held[n : n + 3])) for n in range(len(held))]
    start = starts[worth.index(max(worth))]
    start = min(start, text.find(" ", last, last + step) + 1 or last)
    return ("..." if start else "") + one_line(text[start:], chars)


def _bracketed(mark: str) -> str:
    return f" [{mark}]" if mark else ""


def _label(entry: Entry, subject: str) -> str:
    label = _LABELS.get(entry.kind, "{speaker}")
    return label.format(speaker=entry.speaker, subject=subject or "the plan")
