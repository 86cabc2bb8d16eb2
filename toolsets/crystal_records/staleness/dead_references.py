"""What a repository's instructions name and the repository lacks.

Most words that look like a path or a name are examples, or belong to something else. So a missing
one is reported only if it was there when its line was written, or the text plainly places it here.
"""

import difflib
import os
import posixpath
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from itertools import accumulate
from typing import NamedTuple

from crystal_agents.instructions import IMPORT, NOTES_FOLDER, RULE_FOLDERS, is_project_instructions
from crystal_host.util import git
from crystal_records.markdown.document import Document
from crystal_records.markdown.frontmatter import Unusable
from crystal_records.staleness import gathering, listing, source
from crystal_records.staleness.checkout import Checkout
from crystal_records.staleness.evidence import INCOMPLETE, SHORT_TOKENS, parse_all, why_stale
from crystal_records.staleness.references import Kind, Reference, references_in
from crystal_records.staleness.trees import Tree

MAX_DEFINING_FILES = 20

_DATA = (".json", ".yaml", ".yml", ".toml", ".lock")
_EXTENSION = r"(?:\.\w+)?"
# Instructions in such a folder describe another project.
_SAMPLE = re.compile(r"(?:^|/)(?:tests?/[^/]+|fixtures|testdata|templates?|assets)/")
# Targets that make computes or reads from elsewhere cannot be listed without running it.
_COMPUTED_TASKS = re.compile(
    r"(?m)^(?:-?include |import\b|includes:|[\w-]*(?:%|\$\([\w-]+\)) *:(?!=))"
)


class Finding(NamedTuple):
    file: str
    line: int
    kind: Kind
    name: str
    problem: str
    removed_in: str = ""
    """The commit, if history has it."""

    suggestion: str = ""

    @property
    def message(self) -> str:
        commit = f" (commit {self.removed_in})" if self.removed_in else ""
        hint = f" Did you mean {self.suggestion}?" if self.suggestion else ""
        return f"{self.problem}{commit}.{hint}"


class Report(NamedTuple):
    files: list[str]
    findings: list[Finding]
    unchecked: dict[str, str]
    """Why, for each file that was not checked to its end."""


def check(
    checkout: Checkout, files: Sequence[str] | None, seconds: float, since: str = ""
) -> Report:
    """Check these files, or else every instruction file and project note.

    Paths are from the checkout's root. With the commit `since`, what was dead then is left out.
    Raises `NoAnswer` if git cannot list the repository's files.
    """
    # The time limit is this call's own.
    checkout = Checkout(checkout.root, checkout.workspace)
    checkout.allow_more_time(seconds)
    checker = _Checker(checkout, since)
    names = _default_files(checker.now) if files is None else files
    report = Report(list(dict.fromkeys(source.real_name(checkout, name) for name in names)), [], {})
    references = {file: references_in(checker.now.read(file).text) for file in report.files}
    checker.words = {
        item.name for items in references.values() for item in items if item.kind == "name"
    }
    for file in report.files:
        try:
            for finding in checker.findings(file, references[file]):
                report.findings.append(finding)
        except git.NoAnswer as error:
            report.unchecked[file] = str(error)
    report.findings.sort()
    return report


def _default_files(tree: Tree) -> list[str]:
    files = [
        path
        for path in sorted(tree.files)
        if is_project_instructions(path)
        or (posixpath.dirname(f"/{path}").endswith(f"/{NOTES_FOLDER}") and path.endswith(".md"))
    ]
    # Clients often share one folder of rules through links.
    for link in sorted(path for path in tree.files if path.endswith(tuple(RULE_FOLDERS))):
        folder = f"{source.real_name(tree.checkout, link)}/"
        rules = [path for path in sorted(tree.files) if path.startswith(folder)]
        files += [rule for rule in rules if is_project_instructions(f"{link}/{rule}")]
    for file in files:
        imports = IMPORT.findall(tree.read(file).text)
        paths = {_beside(file, name) for name in imports}
        files += sorted((paths & tree.files).difference(files))
    places = {file: tree.checkout.root / file for file in files}
    return [file for file, at in places.items() if os.path.lexists(at) and not os.path.isdir(at)]


class _Checker:
    def __init__(self, checkout: Checkout, since: str) -> None:
        self.checkout, self.now = checkout, Tree(checkout)
        self.tree_at = cache(lambda commit: Tree(checkout, commit, self.now))
        self.base = self.tree_at(since) if since else None
        self.blame = cache(self._blame)
        self.words: set[str] = set()

    def findings(self, file: str, references: list[Reference]) -> Iterator[Finding]:
        if not (found := source.read(self.checkout, file)):
            raise git.NoAnswer("it leads to no file in the repository, or its name is not portable")
        if not found.is_readable:
            raise git.NoAnswer("it is not UTF-8 text of at most 1 MB")
        entries = _evidence_in(self.now.read(file).text)
        yield from self._by_evidence(file, entries)
        if parse_all(entries) and INCOMPLETE not in entries:
            return
        # Paths come first because they need no search, for which the time may be too short.
        others = [item for item in references if item.kind != "name"]
        missing = [item for item in others if not _homes(self.now, file, item)]
        for item in missing:
            if not self._was_dead(file, item) and (finding := self._missing(file, item)):
                yield finding
        self.now.search(self.words)
        names = [item for item in references if item.kind == "name"]
        absent = {item.name for item in names if not self.now.holding(item.name)}
        for item in names:
            if item.name not in absent:
                yield from self._changed_value(file, item)
                continue
            for tree in self._earlier(file, item):
                tree.search(absent)
            if not self._was_dead(file, item) and (finding := self._missing(file, item)):
                yield finding

    def _missing(self, file: str, item: Reference) -> Finding | None:
        for tree in self._earlier(file, item):
            homes = _homes(tree, file, item)[:MAX_DEFINING_FILES]
            if item.kind == "name":
                # A key in a file of data usually belongs to another program's format.
                code = (path for path in homes if not path.endswith(_DATA))
                homes = [path for path in code if tree.read(path).defines(item.name)]
            if homes and self._is_ignored(file, item, homes):
                return None
            if homes:
                commit, new_name = self._removal(tree, homes[0], item)
                gone = "no longer exists" if item.is_path else f"is no longer defined in {homes[0]}"
                problem, hint = f"{item.name} {gone}", new_name or self._similar(file, item)
                return Finding(file, item.line, item.kind, item.name, problem, commit, hint)
        is_claimed = item.is_firm and not _SAMPLE.search(file) and self._is_placed_here(file, item)
        if not is_claimed or self._is_ignored(file, item, []):
            return None
        problem = f"{item.name} {'does not exist' if item.is_path else 'is not defined'}"
        hint = self._similar(file, item)
        return Finding(file, item.line, item.kind, item.name, problem, suggestion=hint)

    def _is_placed_here(self, file: str, item: Reference) -> bool:
        """Without history's help, whether the text must mean something in this repository."""
        if item.kind == "link":
            return not item.name.startswith("/")
        if item.kind == "task":
            files = self.now.task_files(item.name.split()[0])
            texts = (self.now.read(path).text for path in files)
            return bool(files) and not any(map(_COMPUTED_TASKS.search, texts))
        if item.kind == "name":
            # It is listed with a file, among names that the file does define.
            spans = re.findall(r"`([\w./-]+)(?:\(\))?`", item.sentence)
            paths = [path for span in spans if "." in span for path in self.now.ending_with(span)]
            files = paths[:MAX_DEFINING_FILES]
            return any(self.now.read(path).defines(span) for path in files for span in spans)
        path = _ending(item.name)
        folder, _, name = path.rpartition("/")
        parents = self.now.ending_with(folder)
        if not folder:
            is_placed = name.startswith(".") and self._similar(file, item).endswith(("yml", "yaml"))
        elif re.match(r"\.(?!github/)", folder):
            # A tool keeps its own files there, which each user may or may not have.
            is_placed = False
        elif "/" in folder:
            is_placed = bool(parents)
        else:
            # Two bare words, such as `docs/api`, could be anything.
            is_path = "." in name or item.name.endswith("/")
            is_placed = is_path and bool({folder, _beside(file, folder)}.intersection(parents))
        # What the code spells out is a path that it makes, a branch, a route or a package.
        return is_placed and not self.now.holding(path)

    def _changed_value(self, file: str, item: Reference) -> Iterator[Finding]:
        values = gathering.Mentions.of(item.sentence).values
        paths = self.now.holding(item.name)[:MAX_DEFINING_FILES] if values else []
        paths = [path for path in paths if self.now.read(path).defines(item.name)]
        if len(paths) != 1:
            return
        path, now = paths[0], self.now.read(paths[0])
        lost = [value for value in values if value not in now.definition(item.name)]
        if not lost or len(now.definition(item.name)) > 2 * SHORT_TOKENS:
            return
        for tree in self._earlier(file, item)[-1:]:
            old = tree.read(path).definition(item.name) if path in tree.files else []
            for value in [value for value in lost if value in old][:1]:
                commit = self._last_commit(tree, path, f"-G{item.name}")
                problem = f"{value} is no longer in {item.name}, in {path}"
                yield Finding(file, item.line, "value", item.name, problem, commit)

    def _by_evidence(self, file: str, entries: list[str]) -> Iterator[Finding]:
        for evidence in parse_all(entries):
            if self._is_untouched(file) and self._is_untouched(evidence.path):
                continue
            if reason := why_stale(self.checkout, [evidence]):
                line = self.now.read(file).text.partition(evidence.path)[0].count("\n") + 1
                yield Finding(file, line, "evidence", evidence.path, reason)

    # What history says

    def _earlier(self, file: str, item: Reference) -> list[Tree]:
        """The repository when the line was written, and at the start of the change."""
        line = self.now.read(file).text.split("\n")[item.line - 1].strip()
        commit = self.blame(file).get(line, self.checkout.commit)
        trees = [self.tree_at(commit) if commit else None, self.base]
        return [tree for tree in dict.fromkeys(trees) if tree]

    def _blame(self, file: str) -> dict[str, str]:
        """The commit of each line's text. Blaming the working tree would run git's filters."""
        if not self.checkout.commit or file not in self.tree_at(self.checkout.commit).files:
            return {}
        options = ("--porcelain", "-w", "--no-textconv", "--no-ignore-revs-file")
        blamed = self.checkout.run_git("blame", *options, "HEAD", "--", file)
        commits = re.findall(r"(?m)^([0-9a-f]{40,64}) \d", blamed)
        # Git ends a line only at LF, and does not decode it.
        lines = self.tree_at(self.checkout.commit).stored(file).split("\n")
        pairs = zip(lines, commits, strict=False)
        return {part.strip(): commit for line, commit in pairs for part in line.split("\r")}

    def _was_dead(self, file: str, item: Reference) -> bool:
        if not self.base or file not in self.base.files:
            return False
        was_named = item.name.split()[-1] in self.base.read(file).text
        return was_named and not _homes(self.base, file, item)

    def _is_untouched(self, path: str) -> bool:
        if not self.base:
            return False
        old = self.base.read(path).text if path in self.base.files else ""
        return old == self.now.read(path).text

    def _removal(self, tree: Tree, path: str, item: Reference) -> tuple[str, str]:
        """The commit that removed it from `path`, and the name that it seems to have got there."""
        if item.is_path:
            commit = self._last_commit(tree, path, "--diff-filter=D")
            with suppress(git.NoAnswer):
                # A folder was renamed if all of its files that moved went to one place.
                places = {
                    new.removesuffix(old.removeprefix(path))
                    for old, new in listing.renames_in(self.checkout, commit).items()
                    if f"{old}/".startswith(f"{path}/") and new.endswith(old.removeprefix(path))
                }
                if len(places) == 1 and (place := places.pop()) in self.now.ending_with(place):
                    return commit, place
            return commit, ""
        name = item.name.split()[-1]
        word = r"[\w:-]*\w" if item.kind == "task" else r"\w+"
        old, new = (set(re.findall(word, each.read(path).code)) for each in (tree, self.now))
        close = difflib.get_close_matches(name, sorted(new - old), 1, 0.7)
        commit = self._last_commit(tree, path, "--pickaxe-regex", f"-S{name}([^A-Za-z0-9_]|$)")
        return commit, "".join(close)

    def _last_commit(self, tree: Tree, path: str, *conditions: str) -> str:
        options = ("-1", "-s", "--format=%h", "--no-renames", "--no-follow", "--no-textconv")
        since = (f"{tree.commit}..HEAD", "--", path)
        return self.checkout.run_git("log", *options, *conditions, *since).strip()

    def _similar(self, file: str, item: Reference) -> str:
        """The only file of that name in another folder, or with another extension or case."""
        if not item.is_path:
            return ""
        folder, _, name = _ending(item.name).rpartition("/")
        alike = self.now.matching(f"(?i:{re.escape(posixpath.splitext(name)[0])}){_EXTENSION}")
        beside = [path for path in alike if f"/{posixpath.dirname(path)}".endswith(f"/{folder}")]
        paths = beside or [path for path in alike if path.lower().endswith(name.lower())]
        return paths[0] if len(paths) == 1 else ""

    def _is_ignored(self, file: str, item: Reference, old_paths: list[str]) -> bool:
        """Whether git would ignore the path where it was, or where the text seems to put it."""
        if not item.is_path:
            return False
        folder, _, name = _ending(item.name).rpartition("/")
        paths = old_paths + [f"{other}/{name}" for other in self.now.ending_with(folder)[:5]]
        paths = paths or [_ending(item.name), _beside(file, item.name)]
        usable = [path for path in paths if not _is_out_of_sight(self.now, path)]
        # An ignored link, such as `.venv`, is not among the files, and git refuses to look past it.
        steps = (step for path in usable for step in accumulate(path.split("/"), posixpath.join))
        if any(os.path.islink(self.checkout.root / step) for step in steps):
            return True
        asked = [f"./{path}{end}" for path in usable for end in ("", "/")]
        command = ("--no-literal-pathspecs", "check-ignore", "--no-index")
        return bool(asked and self.checkout.run_git(*command, *asked))


def _homes(tree: Tree, file: str, item: Reference) -> list[str]:
    """The paths that the reference may mean, or the files that hold its name or task."""
    tree.checkout.check_time()
    if item.kind == "name":
        return tree.holding(item.name)
    if item.kind == "task":
        runner, *_, task = item.name.split()
        return tree.defining_task(runner, task)
    ending, beside = _ending(item.name), _beside(file, item.name)
    if unseen := [path for path in (beside, ending) if _is_out_of_sight(tree, path)]:
        return unseen
    if item.kind == "link":
        return [path for path in (beside, ending) if path in tree.ending_with(path)]
    # A module is often named without its extension, and a member after its module.
    module = posixpath.splitext(ending)[0] if re.search(r"/.*\.\w*[A-Z_]", ending) else ending
    return tree.ending_with(ending) or tree.matching(re.escape(module) + _EXTENSION)


def _is_out_of_sight(tree: Tree, path: str) -> bool:
    """Whether it is the root, or lies outside, in `.git`, in a submodule or behind a link."""
    parts = path.split("/")
    folders = ("/".join(parts[:count]) for count in range(1, len(parts)))
    return parts[0] in ("", ".", "..", ".git") or any(folder in tree.files for folder in folders)


def _ending(name: str) -> str:
    return re.sub(r"^(?:\.\./|@/|@)+", "", posixpath.normpath(name.lstrip("/")))


def _beside(file: str, name: str) -> str:
    return posixpath.normpath(posixpath.join(posixpath.dirname(file), name.lstrip("/")))


def _evidence_in(text: str) -> list[str]:
    with suppress(Unusable):
        if text.startswith("---") and "\nevidence:" in text:
            entries = Document.parse(text.encode()).fields.get("evidence")
            return list(map(str, entries if isinstance(entries, list) else [entries]))
    return []
