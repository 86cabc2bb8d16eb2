"""Finding the memories to look at again: those that are stale, repeated or contradicted."""

import re
import time
from collections import Counter
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import product
from typing import Literal, NamedTuple, Self

from crystal_host.util.stamps import short_hash
from crystal_records.backend import AllOf, AnyOf, Index, Phrase
from crystal_records.model.record import SESSION_TYPE, TASK_ARCHIVE_TYPE, USER_NAMESPACE, Record
from crystal_records.model.where import Where, current, marks
from crystal_records.search.candidates import affordable, frequencies
from crystal_records.search.reading import sentences
from crystal_records.search.terms import meaningful_terms
from crystal_records.vault import Vault
from crystal_records.writing.writer import Writer

PAGE = 1000

DISTINCT_FROM = "distinct_from"
"""The memories that a person has kept beside this one: each id, with a hash of both texts."""

MAX_CHARS, MAX_SENTENCES = 2000, 8
NEIGHBOURS, MAX_ROWS_SCORED = 5, 400
SAME_SUBJECT, SAME_PURPOSE, SAME_TEXT = 0.6, 0.5, 0.7

Relation = Literal["duplicate", "contradiction"]

_NEGATION = re.compile(
    r"(?i)\b(?:no longer|not|no|never|cannot|without|avoid|prevents?|\w+n['\u2019]t|disabled?"
    r"|false|off)\b"
)
# The "not" of a reason, a purpose or an aside does not deny the rest of its sentence.
_CLAUSE_END = re.compile(
    r"(?i)[;\u2014]| \(| --? | (?:so|because|since|but|to(?= avoid| prevent)) "
)
# An adopted section's title also says where it stood: "Guide > Testing (docs/AGENTS.md)".
_PLACE_IN_TITLE = re.compile(r"^.* > |\(?\S+\.mdc?\)?$")
_AFFIRMATION = re.compile(r"(?i)\b(?:always|must|now|only|enabled?|true|still)\b")
_NUMBER = re.compile(
    r"(?i)(?<![\w.-])v?\d+(?:[.,]\d+)*|\b(?:once|twice|two|three|four|five|six|seven|eight|ten)\b"
)
_LABELLED_NUMBER = re.compile(
    r"(?i)(?:#|\b(?:pr|issue|ticket|bug|note|step|part|item|case|phase|sprint|adr) #?)(\d+)"
)
_CHOICE = re.compile(r"(?i)\b(?:uses?|prefers?|chose|(?:is|are) (?:written|stored) in) +(\S+)")
_GIVEN_UP = re.compile(
    r"(?i)\b(?:instead of|rather than|no longer \w+|(?:switch|mov|migrat)\w* (?:away )?from"
    r"|replace[sd]?|dropped) +(?:the )?([^\s,;]+)"
)


class Pair(NamedTuple):
    relation: Relation
    older: Record
    newer: Record


def memories(namespace: str, owner: str | None = None) -> Where:
    """The records that claim to be true now. Tasks, handoffs and archives only tell of work."""
    return current(
        namespace,
        owner=owner,
        not_kinds=["task", "handoff", "receipt", "snapshot"],
        not_types=[TASK_ARCHIVE_TYPE, SESSION_TYPE],
    )


def may_correct(vault: Vault, record: Record) -> list[Record]:
    """The other memories that this one seems to contradict."""
    # The record is already saved, so an index that is not ready costs only this advice.
    if vault.context.host.serving and not vault.backend.catch_up(0):
        return []
    others = _neighbours(vault, record)
    return [other for other in others if relation(other, record) == "contradiction"]


def pair_of(first: Record, second: Record) -> Pair | None:
    """How two memories disagree or repeat each other, if they seem to."""
    older, newer = sorted((first, second), key=lambda record: (record.order, record.id))
    # Release 0.2 noted only the id.
    is_kept = {older.id, _as_compared(older, newer)} & {*newer.items(DISTINCT_FROM)}
    related = None if is_kept else relation(older, newer)
    return Pair(related, older, newer) if related else None


def keep_both(writer: Writer, older: Record, newer: Record) -> None:
    """They are no pair again until the title or the content of either changes."""
    if loaded := writer.load(newer.id):
        others = [item for item in loaded.items(DISTINCT_FROM) if not item.startswith(older.id)]
        writer.update(loaded, {DISTINCT_FROM: [*others, _as_compared(older, loaded)]})


def keep_one(vault: Vault, writer: Writer, dropped: Record, kept: Record) -> None:
    old, successor = writer.load(dropped.id), writer.load(kept.id)
    if old and successor:
        heir = writer.supersede(old, successor)
        if heir.files and not successor.files:
            # Without evidence, the inherited files could never make it stale.
            grounds = vault.renewed_grounds(heir, {}, None)
            writer.update(heir, {key: grounds[key] for key in grounds.keys() - heir.fields})


def _as_compared(older: Record, newer: Record) -> str:
    return f"{older.id} {short_hash(f'{older.digest} {newer.digest}', 12)}"


class Review:
    """Goes through some namespaces and the user-wide one: for staleness, and then for pairs.

    It works for a moment at a time, so what it has found can be shown long before the end.
    """

    def __init__(self, namespaces: Sequence[str], private: bool = False) -> None:
        self.stale: dict[str, Record] = {}
        self.unchecked: set[str] = set()
        """The ids of those that could not be compared with the code."""

        self.pairs: dict[tuple[str, str], Pair] = {}
        self.total = self.checked = self.compared = 0
        self._where = memories(namespaces[0]).but(
            also_in=[*namespaces, USER_NAMESPACE], private=private
        )

    @property
    def is_done(self) -> bool:
        return min(self.checked, self.compared) >= self.total

    def covers(self, vault: Vault, record: Record) -> bool:
        """Whether a record that was found earlier is still one to review."""
        return not marks(record) and any(vault.is_in(record, n) for n in self._where.namespaces)

    def renew(self, vault: Vault) -> None:
        """Begin each finished pass again. What was found stays until it is looked at again."""
        if self.checked >= self.total:
            self.checked = 0
        if self.compared >= self.total:
            self.compared = 0
        self.total = vault.count(self._where)
        if vault.checkout is None:
            self.checked = self.total

    def check(self, vault: Vault, until: float) -> None:
        """Look for stale memories until that time on the monotonic clock."""
        self.checked = self._advance(vault, self.checked, self._check, until)

    def compare(self, vault: Vault, until: float) -> None:
        self.compared = self._advance(vault, self.compared, self._compare, until)

    def _advance(
        self, vault: Vault, done: int, examine: Callable[[Vault, Record], None], until: float
    ) -> int:
        while done < self.total and time.monotonic() < until:
            if not (page := vault.newest(self._where, PAGE, done)):
                return self.total
            for record in page:
                examine(vault, record)
                done += 1
                if time.monotonic() > until:
                    break
        return min(done, self.total)

    def _check(self, vault: Vault, record: Record) -> None:
        if (checked := checked_in_full(vault, record)).stale:
            self.stale[record.id] = checked
        else:
            self.stale.pop(record.id, None)
        if checked.unchecked:
            self.unchecked.add(record.id)
        else:
            self.unchecked.discard(record.id)

    def _compare(self, vault: Vault, record: Record) -> None:
        # Settling a pair with a private memory would hide the shared one.
        for other in () if record.private else _neighbours(vault, record):
            if pair := pair_of(record, other):
                self.pairs[pair.older.id, pair.newer.id] = pair


def checked_in_full(vault: Vault, record: Record) -> Record:
    """Like `Vault.checked`, however much time the records before it have taken."""
    if vault.checkout:
        vault.checkout.allow_more_time()
    return vault.checked([record])[0]


# Guessing from their words alone whether two memories repeat or contradict each other


class _Claim(NamedTuple):
    """One sentence, taken apart into what it is about and what it says of that."""

    subject: frozenset[str]
    numbers: frozenset[str]
    negated: bool
    denied: frozenset[str]
    """The words of the clauses that are negated."""

    choice: frozenset[str]
    """What it says to use: the `npm` of "we use npm to install packages"."""

    given_up: frozenset[str]
    """What it says is not used: the `npm` of "we install with pnpm instead of npm"."""

    @classmethod
    def of(cls, sentence: str) -> Self:
        # A label's number names something, as in "PR 101", and so belongs to the subject.
        sentence = _LABELLED_NUMBER.sub(r"number\1", sentence)
        rest = _AFFIRMATION.sub(" ", _NEGATION.sub(" ", _NUMBER.sub(" ", sentence)))
        denials = filter(_NEGATION.search, _CLAUSE_END.split(sentence))
        return cls(
            frozenset(meaningful_terms(rest)),
            frozenset(number.lower() for number in _NUMBER.findall(sentence)),
            bool(_NEGATION.search(sentence)),
            frozenset(meaningful_terms(" ".join(denials))),
            frozenset(meaningful_terms(" ".join(_CHOICE.findall(sentence)))),
            frozenset(meaningful_terms(" ".join(_GIVEN_UP.findall(sentence)))),
        )

    def contradicts(self, other: Self) -> bool:
        shared = len(self.subject & other.subject)
        if shared < 2 or 2 * shared < SAME_SUBJECT * (len(self.subject) + len(other.subject)):
            return False
        mine, theirs = self.subject - other.subject, other.subject - self.subject
        if mine and theirs:
            # Words of their own mean two subjects, such as the read and the write timeout, unless
            # those words are what each one chooses.
            return mine <= self.choice and theirs <= other.choice and self.negated == other.negated
        other_numbers = self.numbers - other.numbers and other.numbers - self.numbers
        if self.denied & other.given_up or other.denied & self.given_up:
            # "Never use npm" agrees with "use pnpm instead of npm".
            return False
        denies_shared = (self.denied | other.denied) & self.subject & other.subject
        return bool(other_numbers or (self.negated != other.negated and denies_shared))

    def gives_up(self, other: Self) -> bool:
        """Whether it drops something that the other claim uses for the same purpose."""
        if not self.given_up or not self.given_up <= other.subject - other.denied - other.given_up:
            return False
        mine, theirs = self.subject - self.given_up, other.subject - self.given_up
        return len(mine & theirs) >= max(SAME_PURPOSE * min(len(mine), len(theirs)), 1)


def _neighbours(vault: Vault, record: Record) -> list[Record]:
    """A few other memories that share the rarer words with which this saved one begins."""
    where = vault.access.allowed(memories(record.namespace, record.text("owner") or None))
    near = vault.backend.ask(lambda index: _sharing_words(index, where, record))
    return [other for other in near if other.id != record.id]


def _sharing_words(index: Index, where: Where, record: Record) -> list[Record]:
    text = _NUMBER.sub(" ", f"{record.title} {record.content[:200]}")
    opening = dict.fromkeys(meaningful_terms(text))
    # Long words tend to be rare, so only those are counted.
    holding = frequencies(index, where.namespaces, sorted(opening, key=len, reverse=True)[:8])
    # A word that one record holds is in no other.
    shared = sorted((word for word in holding if holding[word] > 1), key=holding.__getitem__)
    words = [Phrase([word]) for word in shared]
    rare = affordable(holding, shared, MAX_ROWS_SCORED)
    if rare:
        rows = index.find(where, AnyOf(words[:rare]), NEIGHBOURS)
    else:
        rows = index.find(where, AllOf(words[:3]), NEIGHBOURS, ranked=False) if words else []
    return list(index.load(rows).values())


def relation(older: Record, newer: Record) -> Relation | None:
    old, new = (
        f"{_PLACE_IN_TITLE.sub('', record.title[:MAX_CHARS])}\n{record.content[:MAX_CHARS]}"
        for record in (older, newer)
    )
    # A sentence that both hold, such as one that weighs an alternative, is no disagreement.
    only_old, only_new = _claims(old) - _claims(new), _claims(new) - _claims(old)
    for before, after in product(only_old, only_new):
        if before.contradicts(after) or after.gives_up(before):
            return "contradiction"
    old_words, new_words = Counter(meaningful_terms(old)), Counter(meaningful_terms(new))
    shared = 2 * (old_words & new_words).total()
    return "duplicate" if shared >= SAME_TEXT * (old_words.total() + new_words.total()) else None


@lru_cache(256)
def _claims(text: str) -> frozenset[_Claim]:
    first = sentences(text)[:MAX_SENTENCES]
    # A line that ends in a colon only introduces what follows.
    return frozenset(_Claim.of(line) for line in first if not line.rstrip("*_").endswith(":"))
