"""Finding the evidence for a memory that is being saved."""

import os
import re
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Self

from crystal_host import redact
from crystal_host.util import git
from crystal_records.markdown.frontmatter import Value
from crystal_records.model.record import Record
from crystal_records.staleness import listing, marks, source
from crystal_records.staleness.checkout import COMMIT, SECONDS, Checkout
from crystal_records.staleness.evidence import (
    INCOMPLETE,
    MAX_FILES,
    MAX_ITEMS,
    Defined,
    Evidence,
    parse_all,
    present_path,
)
from crystal_records.staleness.source import Source
from crystal_records.staleness.task_runners import TASK_FILES, defines

MAX_NAMESAKES = 20
MAX_SUBJECTS = 2
MAX_INFERRED_FILES = 3

_LINE_NUMBER = re.compile(r"(:|#L)\d[\d:L-]*$")
# These words are no evidence, since any tidying of the code adds or removes them.
_TOO_COMMON = {"self", "this", "cls", "None", "True", "False", "return", "if", "in", "is", "not"}

_PATH = re.compile(r"(?<![\w./\\@:-])(?:[A-Za-z]:)?[\w./\\@+-]{1,300}")
_FILE_NAME = re.compile(r".*(/.*\w|\w\.[A-Za-z]\w{0,9}|[a-z]file)|\.\w[\w.-]+")
_NAME = re.compile(r"(?<![\w-])[A-Za-z_]\w{0,79}(?:\.[A-Za-z_]\w{0,79}){0,4}(?![\w-])", re.ASCII)
_NAME_OR_CALL = re.compile(rf"({_NAME.pattern})(\(?)", re.ASCII)
_CODE_LIKE = re.compile(r"_|[a-z][A-Z]|[A-Z]{2}[a-z]{2}|\w\w\.\w\w")
_BACKTICKED = re.compile(r"`([^`\n]{1,200})`")
_QUOTED = re.compile(r"""(?<!\w)(?:"([^"\n]{0,999})"|'([^'\n]{0,999})'|“([^”\n]{0,999})”)(?!\w)""")
_FLAG = re.compile(r"(?<![\w-])--[a-z][\w-]{1,40}")
_PIN = re.compile(r"[\w.\[\]-]+ ?[=<>~!]= ?\d[\w.,<>=!* ]*")
_TASK = re.compile(rf"({'|'.join(TASK_FILES)}) (?:run )?([A-Za-z][\w:.-]*)")
_ASSIGNED = r"""["']? *[:=] *["']?[~^]?([\w.]+)"""
_SETTINGS = (".json", ".yaml", ".yml", ".toml")
_VALUE = re.compile(r"(?<![\w.])(?:\d{1,12}(?:\.\d{1,6})?|True|False|None)(?!\.?\w)")


def evidence_fields(
    checkout: Checkout, repo: str, text: str, cited: Sequence[str], old: Record | None
) -> dict[str, Value]:
    """The frontmatter for a record with this text. `old` is the record that it renews."""
    files = list(cited)
    for evidence in parse_all(old.items("evidence")) if old else ():
        # The text may still name a file by the path that it had then.
        if evidence.path.rpartition("/")[2] in " ".join([text, *cited]):
            with suppress(git.NoAnswer):
                if path := present_path(checkout, evidence):
                    files.append(str(checkout.root / path))
    found, is_complete = _gather(checkout, text, files)
    # Redaction would turn an entry into evidence that never held.
    entries = [entry for entry in map(str, found) if redact(entry) == entry]
    if not is_complete or len(entries) < len(found):
        entries = [*entries[: MAX_FILES - 1], INCOMPLETE]
    return {
        "git_repo": repo,
        "git_branch": checkout.branch,
        "git_commit": (checkout.revision or checkout.commit)[:12],
        "git_author": listing.author(checkout),
        "evidence": entries,
    }


def as_left_by(checkout: Checkout, session: Record) -> Checkout:
    """The code that a session spoke of, as nearly as this repository still has it."""
    branch, commit = session.text("branch"), session.text("commit")
    folder = Path(session.text("folder"))
    worktree = Checkout.holding(folder) if folder.is_absolute() and folder.is_dir() else None
    is_ours = worktree and worktree.common_dir == checkout.common_dir
    at_work = worktree if worktree and is_ours and worktree.branch == branch else checkout
    committed = Checkout(checkout.root, checkout.workspace)
    if COMMIT.fullmatch(commit) and not at_work.commit.startswith(commit):
        with suppress(git.NoAnswer):
            verify = ("rev-parse", "--quiet", "--verify", f"{commit}^{{commit}}")
            committed.revision = checkout.run_git(*verify).strip()
    # What a session changed may have been committed only after it, or not at all.
    if session.items("changed_files") or not committed.revision:
        tip = checkout.tip(branch) or committed.revision
        committed.revision = "" if branch in ("", at_work.branch) else tip
    return committed if committed.revision else at_work


def evidence_without_checkout(text: str, cited: Sequence[str], old: Record | None) -> list[str]:
    """The evidence for a text saved away from its code: the old, if all that it cited is left."""
    new = Mentions.of(text)
    owed = [INCOMPLETE] if cited or new.paths or new.names or new.tasks else []
    if not (old and _still_cites(old, text, cited)):
        return owed
    return [*map(str, parse_all(old.items("evidence"))), *owed]


def kept_of_branch(
    checkout: Checkout, old: Record, text: str, cited: Sequence[str], found: list[str]
) -> dict[str, Value]:
    """What a memory of an unmerged branch keeps when it is renewed here, with `found` as evidence.

    Nothing, if it no longer speaks of that branch's code.
    """
    theirs = {item.path: str(item) for item in marks.only_on_its_branch(checkout, old)}
    if not _still_cites(old, text, cited) or (old.stale and not theirs):
        return {}
    ours = [str(item) for item in parse_all(found) if item.path not in theirs]
    fields: dict[str, Value] = {name: old.text(name) for name in ("git_branch", "git_commit")}
    owed = [INCOMPLETE] if INCOMPLETE in found else []
    return fields | {"evidence": [*theirs.values(), *ours][: MAX_FILES - len(owed)] + owed}


def _still_cites(old: Record, text: str, cited: Sequence[str]) -> bool:
    before = Mentions.of(f"{old.title}\n{old.content}").items() | {*old.items("related_files")}
    return before <= {*Mentions.of(text).items(), *cited}


class Mentions(NamedTuple):
    """What a memory's text mentions: files, names from the code, quoted text and values."""

    paths: list[str]
    names: list[str]
    """Those that are written as code, in order. A name may be dotted."""

    capitalized: list[str]
    """Words such as `Parser`, which count only where the code defines them."""

    quotes: list[str]
    snippets: list[str]
    """Flags and backticked commands. Unlike quotes, they do not count in a comment."""

    values: list[str]

    @property
    def tasks(self) -> list[tuple[str, str]]:
        """Each runner and its task, as in `make test`."""
        return [(found[1], found[2]) for found in map(_TASK.match, self.snippets) if found]

    def items(self) -> set[str]:
        return {*self.paths, *self.names, *self.quotes, *self.snippets, *self.values}

    @classmethod
    def of(cls, text: str) -> Self:
        spans = _BACKTICKED.findall(text)
        in_backticks = {name for span in spans for name in _NAME.findall(span)}
        # Most words are prose, which the patterns for single words need not read.
        rest = " ".join(
            word for word in text.split() if word in in_backticks or not _is_prose(word)
        )
        names, capitalized = [], []
        for name, is_called in dict.fromkeys(_NAME_OR_CALL.findall(rest)):
            if is_called or name in in_backticks or _CODE_LIKE.search(name):
                names.append(name)
            elif name[0].isupper() and len(name) > 2:
                capitalized.append(name)
        paths = (word.rstrip(".").replace("\\", "/") for word in _PATH.findall(rest))
        quotes = ["".join(groups) for groups in _QUOTED.findall(text)]
        # A call or an assignment changes with its type hints, so only its names count.
        snippets = [
            span
            for span in spans
            if _PIN.fullmatch(span) or not (_NAME.fullmatch(span) or {*"(="} & {*span})
        ]
        return cls(
            list(dict.fromkeys(filter(_FILE_NAME.fullmatch, paths))),
            _first(names),
            _first(capitalized),
            _first([quote.strip() for quote in quotes if 3 <= len(quote.strip()) <= 100]),
            _first([item for item in snippets + _FLAG.findall(rest) if 3 <= len(item) <= 100]),
            _first(_VALUE.findall(rest)),
        )


def _is_prose(word: str) -> bool:
    """A word such as "makefile" may be a file's name."""
    return word.isalpha() and word.islower() and not word.endswith("file")


def _first(items: list[str]) -> list[str]:
    return list(dict.fromkeys(items))[:40]


def _gather(checkout: Checkout, text: str, cited: Sequence[str]) -> tuple[list[Evidence], bool]:
    """The evidence in the cited files and in those that the text names, and whether that is all."""
    mentions = Mentions.of(text)
    named = list(dict.fromkeys([*(_LINE_NUMBER.sub("", path) for path in cited), *mentions.paths]))
    # Many words only look like paths, so more are tried than are kept.
    is_complete, named = len(named) <= 5 * MAX_FILES, named[: 5 * MAX_FILES]
    # Files that are where they were said to be need no search, which may fail.
    paths = {written: _from_root(checkout, written) for written in named}
    sources = _usable(checkout, paths.values())
    try:
        for written in (written for written in named if not source.read(checkout, paths[written])):
            # `Cache.refresh` looks like a file's name too.
            if not any(file.defines(written) for file in sources.values()):
                sources |= _usable(checkout, _only_match(checkout, written, mentions.names))
    except git.NoAnswer:
        is_complete = False
    in_folders = [path for path in mentions.paths if "/" in path]
    file_names = {path.rpartition("/")[2] for path in [*sources, *in_folders]}
    names = [name for name in mentions.names if name not in file_names]
    try:
        sources |= _defining_files(checkout, names, sources)
    except git.NoAnswer:
        is_complete = False

    files = list(sources.items())[:MAX_FILES]
    until = time.monotonic() + SECONDS
    defined = {
        path: _defined(file, names, mentions.capitalized)
        for path, file in files
        if time.monotonic() < until
    }
    is_unread = any(not file.is_readable for _, file in files) and (names or mentions.quotes)
    if is_unread or len(defined) < len(sources):
        is_complete = False

    subjects = _subjects(text, defined)
    words = [part for name in names for part in name.split(".") if len(part) > 1]
    evidence = []
    for path, file in files:
        definitions = [
            _subject(file, name, words + mentions.values) if name in subjects else Defined(name)
            for name in defined.get(path, ())
        ]
        others = _other_names(file, words, definitions)
        keys = [name for name in names if path.endswith(_SETTINGS) and not file.defines(name)]
        quotes = [quote for quote in _quotes(file, mentions, keys, text) if quote not in sources]
        evidence.append(Evidence(path, file.digest, definitions, others, quotes[:MAX_ITEMS]))
    # A task's recipe may change freely, so only its name counts.
    tasks = _task_files(checkout, mentions.tasks)
    for path, file in _usable(checkout, sorted(tasks.keys() - sources)).items():
        evidence.append(Evidence(path, file.digest, names=_other_names(file, tasks[path], [])))
    return evidence, is_complete and len(evidence) <= MAX_FILES


def _task_files(checkout: Checkout, tasks: list[tuple[str, str]]) -> dict[str, list[str]]:
    """The files that define tasks such as `make test`, each with the words of their names."""
    found: dict[str, list[str]] = {}
    for runner, task in tasks:
        files = (
            file for pattern in TASK_FILES[runner] for file in checkout.workspace.glob(pattern)
        )
        for path in sorted(_from_root(checkout, str(file)) for file in files):
            if (file := source.read(checkout, path)) and defines(path, file.text, task):
                found.setdefault(path, []).extend(source.WORD.findall(task))
                break
    return found


def _from_root(checkout: Checkout, written: str) -> str:
    with suppress(ValueError):
        whole = checkout.workspace / written.replace("\\", "/")
        return os.path.relpath(whole, checkout.root).replace(os.sep, "/")
    return ""


def _usable(checkout: Checkout, paths: Iterable[str]) -> dict[str, Source]:
    """An ignored file is missing from other checkouts, and may hold secrets."""
    files = {path: file for path in paths if (file := source.read(checkout, path))}
    return {
        path: file
        for path, file in files.items()
        if "|" not in path and not listing.is_ignored(checkout, path)
    }


def _only_match(checkout: Checkout, ending: str, names: list[str]) -> list[str]:
    """The only file whose path ends like this, or the only such one that holds any of the names."""
    paths = listing.with_name(checkout, ending.replace("\\", "/").removeprefix("./"))
    if 1 < len(paths) <= MAX_NAMESAKES:
        files = {path: source.read(checkout, path) for path in paths}
        paths = [path for path, file in files.items() if file and file.words.intersection(names)]
    return paths if len(paths) == 1 else []


def _defining_files(
    checkout: Checkout, names: list[str], known: dict[str, Source]
) -> dict[str, Source]:
    """For each name that no file so far holds, the only file that defines it."""
    found: dict[str, Source] = {}
    for part in (part for name in names for part in name.split(".")):
        if len(part) < 4 or any(part in file.words for file in (known | found).values()):
            continue
        # A plain word, such as the `join` of `path.join`, is too easily a namesake.
        if part.isalpha() and part.islower() and part not in names:
            continue
        paths = listing.defining(checkout, part, near=list(known)[:MAX_INFERRED_FILES])
        if len(paths) == 1 and len(found) < MAX_INFERRED_FILES:
            usable = _usable(checkout, paths)
            found |= {path: file for path, file in usable.items() if file.defines(part)}
    return found


def _defined(file: Source, names: list[str], capitalized: list[str]) -> list[str]:
    """The names that the file defines, each as fully as the text allows: `Cache.refresh`."""
    owners = [name for name in [*names, *capitalized] if name[0].isupper() and file.defines(name)]
    found = []
    for name in names:
        parts = name.split(".")
        if len(parts) > 1:
            spellings = [name, ".".join(parts[1:]), parts[0]]
        else:
            spellings = [*(f"{owner}.{name}" for owner in owners if name not in owners), name]
        found += [spelling for spelling in spellings if file.defines(spelling)][:1]
    return list(dict.fromkeys(found + owners))[:MAX_ITEMS]


def _subjects(text: str, defined: dict[str, list[str]]) -> list[str]:
    """The definitions that the memory is about: the first named, and a member before its class."""
    names = [name for in_file in defined.values() for name in in_file]
    owners = {name.partition(".")[0] for name in names if "." in name}
    members = [name for name in dict.fromkeys(names) if name not in owners]
    return sorted(members, key=lambda name: text.find(name.rpartition(".")[2]))[:MAX_SUBJECTS]


def _subject(file: Source, name: str, mentioned: list[str]) -> Defined:
    inside = set(file.definition(name)) - {*name.split("."), "self", "this"}
    words = [word for word in dict.fromkeys(mentioned) if word in inside]
    return Defined(name, file.sketch(name), tuple(words[:MAX_ITEMS]))


def _other_names(file: Source, words: list[str], definitions: list[Defined]) -> list[str]:
    """The words that the file holds, apart from those noted with its definitions."""
    noted = {word for item in definitions for word in (*item.name.split("."), *item.words)}
    others = (word for word in dict.fromkeys(words) if word not in noted | _TOO_COMMON)
    return [word for word in others if word in file.words][:MAX_ITEMS]


def _quotes(file: Source, mentions: Mentions, keys: list[str], text: str) -> list[str]:
    snippets = [snippet for snippet in mentions.snippets if snippet in file.code]
    # Each key with the value that the text and the file both give it: `timeout-minutes: 15`.
    settings = [
        setting[0]
        for key in snippets + keys
        for setting in re.finditer(rf"(?<!\w){re.escape(key)}{_ASSIGNED}", file.text)
        if re.search(rf"(?<![\w.]){re.escape(setting[1])}(?!\.?\w)", text)
    ]
    quoted = dict.fromkeys([*mentions.quotes, *snippets, *settings])
    return [quote for quote in quoted if "|" not in quote and file.quotes(quote)]
