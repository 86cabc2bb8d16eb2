"""What a memory rests on in one file, and whether the working tree still holds that.

In the frontmatter it has this form:

src/cache.py | 3f2a9c10 | def refresh ~0c4e… ttl 30 | def Cache | max_age | "cache miss"
"""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple, Self

from crystal_host.util import git
from crystal_records.light import lazy_pattern
from crystal_records.staleness import listing, source
from crystal_records.staleness.checkout import SECONDS, Checkout
from crystal_records.staleness.source import SKETCH_DIGITS, Source, likeness

MAX_FILES = 100
MAX_ITEMS = 12
"""Of each kind, in one file."""

INCOMPLETE = "unchecked"
"""An entry that stands for evidence which could not be gathered."""

ONLY_ADDED = "added to"
"""An entry by which a server tells a hook that the update leaves a stale mark in place."""

SEPARATOR = " | "
_DEFINED = lazy_pattern(
    rf"def (\w[\w.]{{0,199}})(?: ~([0-9a-f]{{{SKETCH_DIGITS}}})((?: [\w.]+)*))?"
)

MAX_RENAMES = 5
MAX_CANDIDATES = 50

MIN_LIKENESS = 0.25
MIN_LIKENESS_WITH_WORDS = 0.15
"""While a definition keeps the names and values that a memory cites, more of it may change."""

MIN_LIKENESS_WHEN_MOVED = 0.5
SHORT_TOKENS = 6
"""In a definition this short, such as a constant's, any change is a rewrite."""


class Defined(NamedTuple):
    name: str
    sketch: str = ""
    """Only for a definition that the memory is about."""

    words: tuple[str, ...] = ()
    """The memory's names and values that stood in that definition."""

    def __str__(self) -> str:
        sketch = [f"~{self.sketch}"] if self.sketch else []
        return " ".join(["def", self.name, *sketch, *self.words])


class Evidence(NamedTuple):
    path: str
    digest: str
    defined: Sequence[Defined] = ()
    names: Sequence[str] = ()
    quotes: Sequence[str] = ()

    def __str__(self) -> str:
        quotes = (f'"{quote}"' for quote in self.quotes)
        return SEPARATOR.join(
            [self.path, self.digest, *map(str, self.defined), *self.names, *quotes]
        )

    @classmethod
    def parse(cls, entry: str) -> Self | None:
        """An item that was edited out of shape is passed over."""
        path, *items = entry[:5000].split(SEPARATOR)
        if not items or not re.fullmatch(r"[0-9a-f]{8}", items[0]):
            return None
        defined, names, quotes = [], [], []
        for item in items[1 : 3 * MAX_ITEMS + 1]:
            if found := _DEFINED.fullmatch(item):
                name, sketch, words = found.groups("")
                defined.append(Defined(name, sketch, tuple(words.split())))
            elif re.fullmatch(r"\w+", item):
                names.append(item)
            elif re.fullmatch(r'".+"', item):
                quotes.append(item[1:-1])
        return cls(path, items[0], defined, names, quotes)


def parse_all(entries: list[str]) -> list[Evidence]:
    return list(filter(None, map(Evidence.parse, entries[:MAX_FILES])))


# Comparing it with the code


class _Home(NamedTuple):
    """Where a definition is now, and what it is called there."""

    file: Source
    name: str


def why_stale(checkout: Checkout, all_evidence: list[Evidence]) -> str:
    """The first thing that has gone, if any. Otherwise `NoAnswer`, unless all was compared."""
    failure = None
    for evidence in all_evidence:
        try:
            if found := _why_stale_now(checkout, evidence):
                return found
        except git.NoAnswer as error:
            failure = error
    if failure:
        raise failure
    return ""


def _why_stale_now(checkout: Checkout, evidence: Evidence) -> str:
    checkout, path_in_owner = checkout.owner_of(evidence.path)
    evidence = evidence._replace(path=path_in_owner)
    # Files get longer than git, so that one slow search does not leave every memory unchecked.
    checkout.check_time(grace=SECONDS / 2)
    path = present_path(checkout, evidence)
    return why_stale_in(checkout, evidence, path, source.read(checkout, path) if path else None)


def why_stale_in(
    checkout: Checkout, evidence: Evidence, path: str | None, file: Source | None
) -> str:
    """What has gone from this version of the file. Without a path, the file was deleted."""
    if path is None:
        has_moved = evidence.defined and all(
            _home(checkout, item, evidence.path, None) for item in evidence.defined
        )
        if not has_moved:
            return f"{checkout.prefix}{evidence.path} was deleted"
    elif file and file.digest == evidence.digest:
        return ""
    elif not (file and file.is_readable):
        raise git.NoAnswer(f"{path} cannot be read")
    path, files = path or evidence.path, [file] if file else []
    shown = checkout.prefix + path
    for defined in evidence.defined:
        home = _home(checkout, defined, path, file)
        if home is None:
            return f"{defined.name} is no longer defined in {shown}"
        files.append(home.file)
        if change := _change(defined, home):
            return change
    for name in evidence.names:
        if not any(name in other.words for other in files):
            return f"{name} is no longer in {shown}"
    for quote in evidence.quotes:
        if not any(other.quotes(quote) for other in files):
            return f'"{quote}" is no longer in {shown}'
    return ""


def _change(defined: Defined, home: _Home) -> str:
    if not defined.sketch or home.file.is_unchanged(home.name, defined.sketch, defined.words):
        return ""
    for word in defined.words:
        if word not in home.file.definition(home.name):
            return f"{word} is no longer in {defined.name}"
    least = MIN_LIKENESS_WITH_WORDS if defined.words else MIN_LIKENESS
    if len(home.file.definition(home.name)) <= SHORT_TOKENS and not defined.words:
        least = 1
    is_alike = likeness(defined.sketch, home.file.sketch(home.name)) >= least
    return "" if is_alike else f"{defined.name} was rewritten"


def _home(checkout: Checkout, defined: Defined, old_path: str, file: Source | None) -> _Home | None:
    """Where the definition is now: in its file, or moved to another file or another class."""
    if file and file.defines(defined.name):
        return _Home(file, defined.name)
    checkout.check_time()
    member = defined.name.rpartition(".")[2]
    for path in listing.holding(checkout, member, old_path)[:MAX_CANDIDATES]:
        checkout.check_time()
        if (other := source.read(checkout, path)) is None:
            continue
        if not defined.sketch and other.defines(defined.name):
            return _Home(other, defined.name)
        for name in filter(other.defines, (defined.name, member)):
            # The same name in another file counts as a move only if the code is alike too.
            if likeness(defined.sketch, other.sketch(name)) >= MIN_LIKENESS_WHEN_MOVED:
                return _Home(other, name)
    return None


def present_path(checkout: Checkout, evidence: Evidence) -> str | None:
    """The file's path now, after any renames. None if it was deleted. May raise `NoAnswer`."""
    owner, path = checkout.owner_of(evidence.path)
    if owner is not checkout:
        found = present_path(owner, evidence._replace(path=path))
        return found and evidence.path.removesuffix(path) + found
    for _ in range(MAX_RENAMES):
        place = source.place(checkout, path)
        if place is None or not _is_gone(place):
            return path
        checkout.check_time()
        if not (checkout.commit and (newer := listing.renamed(checkout, path))):
            break
        path = newer
    renames = _renames(checkout.root, checkout.workspace, listing.state(checkout))
    if (key := (path, evidence.digest)) not in renames:
        renames[key] = _uncommitted_rename(checkout, *key)
    return renames[key]


def _is_gone(file: Path) -> bool:
    """A file in a folder that we may not enter has not gone."""
    try:
        os.lstat(file)
    except OSError as error:
        return isinstance(error, FileNotFoundError | NotADirectoryError)
    return False


@lru_cache(maxsize=4)
def _renames(_root: Path, _workspace: Path, _state: object) -> dict[tuple[str, str], str | None]:
    """The uncommitted renames found so far, kept for as long as git's answers are."""
    return {}


def _uncommitted_rename(checkout: Checkout, path: str, digest: str) -> str | None:
    """A file with the same content, or an uncommitted one with most of the committed lines."""
    old_lines = set()
    if checkout.run_git("ls-files", "-t", "--", path).startswith("S"):
        # A sparse checkout has only left it out.
        return path
    with suppress(git.NoAnswer):
        old_lines = _lines(source.committed_text(checkout.root, checkout.until, "HEAD", path))
    if checkout.is_large:
        nearby = listing.nearby(checkout, path)
        candidates = changed = git.uncommitted(checkout.root, checkout.until, path, *nearby)
    else:
        changed = git.uncommitted(checkout.root, checkout.until)
        candidates = [*listing.with_name(checkout, path.rpartition("/")[2]), *changed]
    for other in candidates[:200]:
        checkout.check_time()
        if (file := source.read(checkout, other)) and file.text.strip():
            shared = len(old_lines & _lines(file.text)) if other in changed else 0
            if file.digest == digest or shared > len(old_lines) / 2:
                return other
    return None


def _lines(text: str) -> set[str]:
    return {line.strip() for line in text.splitlines()} - {""}
