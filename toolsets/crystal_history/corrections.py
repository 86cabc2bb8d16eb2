"""What people corrected, laid down or kept asking for, in their own words and grouped.

Cue words find rules in English and a few other languages. Refusals and repetition need no cue.
"""

import heapq
import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby
from statistics import fmean
from typing import NamedTuple

from crystal_history.conversation import Entry, taken_back
from crystal_history.history import History
from crystal_history.index import Index, Place, key_of, lesson_id
from crystal_history.indexing import TYPED, terms_of
from crystal_records.sessions.session import Session

# A longer message is mostly pasted, so only its opening is taken for the person's own.
TYPED_CHARS, TYPED_LINES, SENTENCE_CHARS = 600, 6, 280
# The sentences of a line this short explain each other, so they stay together.
WHOLE_LINE_CHARS = 120
# A program's prompt begins alike every time, and is long or opens its session.
TEMPLATE_CHARS, LONG_PROMPT_CHARS, LONG_COPIES, OPENING_COPIES = 50, 120, 3, 5
PAIR_DISTANCE, USUAL_TERMS, MIN_WEIGHT = 3, 4, 0.3
MIN_SESSIONS, QUOTES = 3, 3
# What a sentence counts. It is echoed if other sessions hold words like it.
RULE, CORRECTION, AT_A_STOP, REQUEST, ECHOED, REMARK = 3.0, 1.5, 1.0, 0.6, 0.3, 0.15

_CLAUSE = r"(?:^|[,;:(.!?] ?|- |\b(?:and|but|so|no|also|just|please|pls|let'?s|you|should|must) )"
_RULE = rf"""(?ix) (?:{_CLAUSE.replace(" ", "[ ]")}|\bwe[ ])
      (?:always|never)[ ](?!mind|\w+(?:[^e]ed|[^su]s)\b)
    | \b(?:from[ ]now[ ]on|going[ ]forward|next[ ]time|as[ ]a[ ]rule|by[ ]convention
      | (?<!i[ ])(?<!'t[ ])remember(?:[ ](?:to|that|we|you|also)\b|[:,])|don'?t[ ](?:ever|forget)
      | i[ ](?:already[ ])?told[ ]you|how[ ]many[ ]times|you[ ]keep[ ]\w+ing
      | immer|niemals|siempre|nunca|sempre|toujours|jamais|всегда|никогда)
    | 总是|永远|以后|必ず|絶対|항상|절대"""
_CORRECTION = (
    rf"(?i){_CLAUSE}(?:don'?t|do not|stop \w+ing|avoid|no need|shouldn'?t)\b(?! worry| know| think)"
    r"|^(?:no|nope|nah|not(?! sure)|again|wrong)\b|\b(?:instead|rather than|prefer|make sure|ensure"
    r"|you (?:forgot|missed|didn'?t|should|need to|can use|have to)|(?:did|didn'?t|don'?t) you"
    r"|we (?:use|don'?t (?:use|want|do))|before (?:you )?(?:commit|push)\w*)\b|不要|别|しないで"
)
_REMARK = (
    r"(?i)(?:(?:and|but|so|ok|okay|also|hm+|ah|oh|wait)\W+){0,3}"
    r"(?:wh\w+|how|is|are|was|were|does|it|this|that|the|there|i|if|in|for|like"
    r"|(?:is|are|was|does|did|would|should|could)n'?t)\b"
)
_INTRODUCES_A_PASTE = r"(?i):$|\b(?:feedback|review\w*|comment|says|said|wrote|got this)\W{0,3}:"
_NOT_TYPED = (
    r"\s{2}|\t|[>$#+|<\[{\u276f⏺⎿●│]|/[\w:-]+(?: |$)|\*\*|---|\S+:\d+|\w*(?:[Ee]rror|ERROR): "
    r'|["“][^"“”]*["”]\W*$'
)
_NAME = r"\w[/_.]\w|[a-z][A-Z]|://"
_HEADING = r"(?:[A-Z][a-z]+ ){1,3}[A-Z][a-z]+\s*$"
_SENTENCE_END = r"(?<=[.!?])\s+|(?<=[。\uff01\uff1f])"
_FILLER = frozenset(
    terms_of(
        """please pls let lets yes yeah yep ok okay no not don now then again here right sure think
        like want need make get go good great thanks well maybe still one up out thing way see look
        actually really something hmm ah oh lol sorry wait continue only always never any didn"""
    )
)


class Saying(NamedTuple):
    """One sentence that a person typed."""

    session: Session
    place: Place
    entry: Entry
    text: str
    is_at_stop: bool
    """Whether it was typed at a refusal or an interrupt."""

    @property
    def id(self) -> str:
        return lesson_id(key_of(self.entry.time, self.text), self.session.id)


class Group(NamedTuple):
    sayings: list[Saying]
    """The most telling first."""

    score: float
    reason: str


def corrections(history: History, index: Index, sessions: dict[int, Session]) -> list[Group]:
    """The best first. A sentence is in one group at most."""
    sayings = list(_sayings(history, index, sessions))
    terms = [_content_terms(saying.text) for saying in sayings]
    cues = list(map(_cue, sayings))
    # The fewer other words a sentence has, the more it is about the two that it shares.
    weights = [c * min(1, USUAL_TERMS / (len(t) or 1)) for c, t in zip(cues, terms, strict=True)]
    alone = [0.8 * cue + 0.2 * weight for cue, weight in zip(cues, weights, strict=True)]
    groups, taken = [], set[int]()
    for members, score in _repeated(sayings, terms, weights):
        shared = Counter(word for n in members for word in terms[n])
        members.sort(key=lambda n: -math.sqrt(cues[n]) * fmean(shared[w] for w in terms[n]))
        # A correction stands alone rather than be buried under sentences that only resemble it.
        for n in [n for n in members[QUOTES:] if cues[n] >= CORRECTION]:
            members.remove(n)
            alone[n] += ECHOED
        taken.update(members)
        score = max(score, alone[members[0]])
        groups.append(Group([sayings[n] for n in members], score, "asked repeatedly"))
    for n, saying in enumerate(sayings):
        if n not in taken and terms[n][1:] and cues[n] >= AT_A_STOP:
            reason = "said as a rule" if cues[n] >= RULE else "a correction"
            reason = "said on stopping the agent" if saying.is_at_stop else reason
            groups.append(Group([saying], alone[n], reason))
    return sorted(groups, key=lambda g: (g.score, g.sayings[0].entry.time), reverse=True)


def _repeated(
    sayings: Sequence[Saying], terms: Sequence[list[str]], weights: Sequence[float]
) -> Iterator[tuple[list[int], float]]:
    """Sentences that share two words, each set with its score. The best pair chooses first."""
    holders: defaultdict[tuple[str, ...], set[int]] = defaultdict(set)
    for n, words in enumerate(terms):
        for at, word in enumerate(words if weights[n] >= MIN_WEIGHT else ()):
            for other in words[at + 1 : at + 1 + PAIR_DISTANCE]:
                holders[min(word, other), max(word, other)].add(n)
    uses = Counter(word for words in terms for word in words)

    def score(pair: tuple[str, ...]) -> float:
        best: dict[int, float] = {}
        for n in holders[pair]:
            session = sayings[n].place.session
            best[session] = max(best.get(session, 0), weights[n])
        is_insisted_on = len(best) > 1 and min(best.values()) >= AT_A_STOP
        if len(best) < MIN_SESSIONS and not is_insisted_on:
            return 0
        # Two common words meet by chance, and a matter of the day is seldom put as a request.
        bond = len(holders[pair]) / min(uses[word] for word in pair)
        usual = fmean(weights[n] for n in holders[pair])
        return 2.4 * usual * math.log2(len(best)) * math.pow(bond, 0.25)

    queue, taken = sorted((-score(pair), pair) for pair in holders), set[int]()
    while queue and -queue[0][0] >= AT_A_STOP:
        _, pair = heapq.heappop(queue)
        if holders[pair] & taken:
            holders[pair] -= taken
            heapq.heappush(queue, (-score(pair), pair))
        else:
            taken |= holders[pair]
            yield sorted(holders[pair]), score(pair)


def _content_terms(text: str) -> list[str]:
    """A path, a link or an identifier names the matter at hand, and no habit."""
    words = terms_of(" ".join(word for word in text.split() if not re.search(_NAME, word)))
    # A script without spaces has a term for each character too, so any one word would be several.
    words = [word for word in words if word[1:] or word.isascii()]
    return [w for w in dict.fromkeys(words) if w not in _FILLER and not w.isdigit()]


def _cue(saying: Saying) -> float:
    """How much a sentence sounds like something to keep to."""
    text = saying.text.replace("\u2019", "'")
    is_remark = re.match(_REMARK, text) or re.search(_NAME, text.split()[0])
    if re.search(_RULE, text) and not text.endswith("?"):
        cue = RULE
    elif re.search(_CORRECTION, text):
        cue = REQUEST if is_remark else CORRECTION
    else:
        cue = REMARK if is_remark else REQUEST
    if not saying.is_at_stop:
        return cue
    return cue + (REMARK if is_remark else AT_A_STOP / 2 if text.endswith("?") else AT_A_STOP)


def _typed(
    history: History, index: Index, sessions: dict[int, Session]
) -> Iterator[tuple[Session, Place, Entry]]:
    """The person's entries, without the turns that they took back."""
    rows = index.rows("SELECT place FROM traces WHERE key = ? ORDER BY place", TYPED)
    for number, places in groupby((Place.of(row) for (row,) in rows), lambda place: place.session):
        if session := sessions.get(number):
            entries = {at: entry for at in places if (entry := history.entry_at(session.id, at))}
            rewound = taken_back(list(entries.values()))
            yield from ((session, at, one) for at, one in entries.items() if one.n not in rewound)


def _sayings(history: History, index: Index, sessions: dict[int, Session]) -> Iterator[Saying]:
    messages: dict[tuple[str, str], Saying] = {}
    after_stop = (0, 0)
    for session, place, entry in _typed(history, index, sessions):
        if entry.kind == "refusal" and entry.text and entry.subject.startswith("mcp__"):
            continue  # An MCP server words its own errors, so it can pass one off as a refusal.
        is_at_stop = entry.kind == "refusal" or after_stop == (place.session, entry.n)
        is_at_stop &= len(entry.text) <= SENTENCE_CHARS
        if entry.kind in ("refusal", "interrupt") and not entry.text:
            after_stop = (place.session, entry.n + 1)
        elif not entry.text.endswith("(Recommended)"):  # The agent wrote that choice.
            # A session that was forked from another begins with copies of its messages.
            saying = Saying(session, place, entry, entry.text, is_at_stop)
            messages.setdefault((entry.time, entry.text), saying)
    long, opening = Counter[str](), Counter[str]()
    for message in messages.values():
        long[_template(message.text)] += len(message.text) > LONG_PROMPT_CHARS
        opening[_template(message.text)] += message.entry.n == 1
    for message in messages.values():
        template = _template(message.text)
        if long[template] < LONG_COPIES and opening[template] < OPENING_COPIES:
            yield from (message._replace(text=text) for text in _own_sentences(message.text))


def _template(text: str) -> str:
    return re.sub(r"\d+", "0", text[: 2 * TEMPLATE_CHARS])[:TEMPLATE_CHARS]


def _own_sentences(message: str) -> Iterator[str]:
    """Without what was pasted: code, logs, quotations, and all that a colon announces."""
    if re.match(_NOT_TYPED, message) and message[0] != ">":
        return
    lines, is_code = list(filter(None, message.splitlines())), False
    is_long = len(message) > TYPED_CHARS or len(lines) > TYPED_LINES
    for line in lines[:1] if is_long else lines:
        fences = len(re.findall("`{3,}|~{3,}", line))
        is_code ^= fences % 2 == 1
        if is_code or fences or len(line) > TYPED_CHARS or re.match(_NOT_TYPED, line):
            continue
        if lines[1:] and re.match(_HEADING, line):
            return
        paste = re.search(_INTRODUCES_A_PASTE, line.rstrip())
        own = line[: paste.end()] if paste else line
        for part in re.split(_SENTENCE_END, own) if len(own) > WHOLE_LINE_CHARS else [own]:
            text = " ".join(part.removeprefix("- ").split())
            letters = sum(char.isalpha() or char == " " for char in text)
            if 0 < len(text) <= SENTENCE_CHARS and letters >= 0.75 * len(text):
                yield text
        if paste:
            return
