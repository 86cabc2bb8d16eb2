"""Keeps what a person put between `<private>` tags out of a session's later events too."""

import re
from typing import Any

from crystal_agents.cleaning import split_private, without_private
from crystal_agents.events import Answer, Event, Message, Refusal

HIDDEN = "[private]"

_TEXT_FIELDS = {
    *("text", "words", "question", "subject", "command", "output"),
    *("path", "moved_to", "added_lines", "steps"),
}
# Chinese and Japanese have no spaces, so each character is taken for a short word.
_UNSPACED = r"\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{_UNSPACED}]|[^\W_{_UNSPACED}]+")
_UNSPACED_CHARS = 4
# A shorter run of ordinary words turns up by chance.
_PHRASE_WORDS, _PHRASE_CHARS, _WORD_CHARS = 3, 12, 3
_LONGEST_PHRASE = _PHRASE_CHARS
_RARE_CHARS, _NAME_CHARS = 9, 6
# These have a capital only because they open a sentence.
_OPENERS = re.compile(
    r"The[ny]?|Th(is|at|ere)|Our|Your?|She|Her|His|Its|And|But|For|Use|Don't|Please"
)


class PrivateText:
    """A repeat is a whole line of it, a few of its words in a row, or a name, number or code."""

    def __init__(self) -> None:
        self._phrases: set[tuple[str, ...]] = set()
        self._first_words: set[str] = set()
        self._names: set[str] = set()

    def learn(self, event: Event) -> bool:
        """Take the private text out of what the person typed. Returns whether there was any."""
        if isinstance(event, Message) and event.role == "user":
            public, hidden = split_private(event.text)
            event.text = public
        elif isinstance(event, Refusal | Answer):
            public, hidden = split_private(event.words)
            event.words = public
        else:
            return False
        public_words = set(_words(public)) if hidden else set()
        for line in "\n".join(hidden).splitlines():
            self._add_line(line, public_words)
        return bool(hidden)

    def hide_in(self, event: Event) -> None:
        if self._phrases:
            for name in _TEXT_FIELDS.intersection(vars(event)):
                setattr(event, name, self._hidden(getattr(event, name)))

    def _add_line(self, line: str, public_words: set[str]) -> None:
        words = _words(line)
        phrases = [words[:_LONGEST_PHRASE]]
        for start in range(len(words)):
            for end in range(start + _PHRASE_WORDS, start + _LONGEST_PHRASE + 1):
                if _size(words[start:end]) >= _PHRASE_CHARS and end <= len(words):
                    phrases.append(words[start:end])
                    break
        # What matters in a short line is often its last word: "the password is tangerine".
        tokens = re.split(r"[\s=]+", line.strip())
        striking = [token for token in tokens if _stands_out(token)]
        striking += tokens[-1:] if len(tokens) <= _LONGEST_PHRASE else []
        for token in map(_words, striking + re.findall(r"\d{4,}", line)):
            if not public_words.issuperset(token):
                phrases.append(token[:_LONGEST_PHRASE])
        capitalised = {word.casefold() for word in _WORD.findall(line) if word[0].isupper()}
        for phrase in phrases:
            if len(phrase) == 1 and len(phrase[0]) >= _NAME_CHARS and phrase[0] in capitalised:
                self._names.add(phrase[0])
            if sum(map(len, phrase)) >= _WORD_CHARS or _size(phrase) > _UNSPACED_CHARS:
                self._phrases.add(phrase)
                self._first_words.add(phrase[0])

    def _hidden(self, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return type(value)(map(self._hidden, value))
        if not isinstance(value, str) or self._first_words.isdisjoint(self._words_in(value)):
            return value
        # Slow to import, and most sessions have no private text.
        from crystal_host import redact

        # These come first, since hiding a word could spoil a tag or a secret's pattern.
        value = redact(without_private(value))
        words = self._words_in(value)
        places = [word.span() for word in _WORD.finditer(value)]
        parts, shown_from, hidden_until = [], 0, -1
        for start, word in enumerate(words):
            if word in self._first_words and (length := self._phrase_length(words, start)):
                if start > hidden_until:
                    parts += [value[shown_from : places[start][0]], HIDDEN]
                hidden_until = max(hidden_until, start + length)
                shown_from = places[hidden_until - 1][1]
        return "".join(parts) + value[shown_from:]

    def _words_in(self, text: str) -> tuple[str, ...]:
        """A word that holds a private name, as an identifier or a plural may, counts as that."""
        folded = text.casefold()
        if not (names := [name for name in self._names if name in folded]):
            return _words(text)
        return tuple(next((name for name in names if name in w), w) for w in _words(text))

    def _phrase_length(self, words: tuple[str, ...], start: int) -> int:
        lengths = range(min(_LONGEST_PHRASE, len(words) - start), 0, -1)
        return next((n for n in lengths if words[start : start + n] in self._phrases), 0)


def _words(text: str) -> tuple[str, ...]:
    return tuple(word.casefold() for word in _WORD.findall(text))


def _size(words: tuple[str, ...]) -> int:
    return sum(_UNSPACED_CHARS if re.match(f"[{_UNSPACED}]", w) else len(w) for w in words)


def _stands_out(token: str) -> bool:
    """Whether it is long, or has a digit, a capital or inner punctuation."""
    word = token.strip(".,;:!?'\"`()")
    is_plain = word.replace("'", "").isalpha() and word[1:].islower()
    is_name = word[:1].isupper() and not _OPENERS.fullmatch(word)
    return not is_plain or is_name or len(word) >= _RARE_CHARS
