"""A repository's files, as they are now or as they were in a commit."""

import posixpath
import re
from collections.abc import Collection
from fnmatch import translate
from functools import cached_property

from crystal_host.util import git
from crystal_records.staleness import source, task_runners
from crystal_records.staleness.checkout import Checkout
from crystal_records.staleness.source import Source

_NOT_CODE = (".md", ".mdc", ".mdx", ".rst", ".txt", ".jsonl", "rules", ".patch", ".diff")
# Windows allows a command line of 32,000 characters.
_WORDS_PER_SEARCH, _MAX_PATH_CHARS = 300, 15_000


class Tree:
    """Without a commit it is the working tree, with the new files that are not ignored."""

    def __init__(self, checkout: Checkout, commit: str = "", now: "Tree | None" = None) -> None:
        self.checkout, self.commit = checkout, commit
        self.now = now or self
        self._holders: dict[str, list[str]] = {}
        self._texts: dict[str, Source] = {}
        self._task_files: dict[str, list[str]] = {}

    @cached_property
    def files(self) -> set[str]:
        """A submodule or a symbolic link is one file."""
        if self.commit:
            listed = self.checkout.run_git("ls-tree", "-rz", "--name-only", self.commit)
            return set(listed.split("\0")) - {""}
        options = ("-zt", "--cached", "--deleted", "--others", "--exclude-standard")
        entries = self.checkout.run_git("ls-files", *options).split("\0")[:-1]
        deleted = {entry[2:] for entry in entries if entry.startswith("R")}
        return {entry[2:].rstrip("/") for entry in entries} - deleted

    @cached_property
    def _listing(self) -> str:
        """One text is quicker to search a few times than an index is to build."""
        return "".join(f"\0/{path}/" for path in self.files)

    def matching(self, pattern: str) -> list[str]:
        """The files and folders whose last parts match the pattern."""
        text = self._listing
        ends = (found.end() for found in re.finditer(f"/{pattern}(?=/)", text))
        return sorted({text[text.rfind("\0", 0, end) + 2 : end] for end in ends} - {""})

    def ending_with(self, ending: str) -> list[str]:
        return self.matching(re.escape(ending)) if ending else []

    def read(self, path: str) -> Source:
        if not self.commit:
            return source.read(self.checkout, path) or Source("", None)
        if path not in self._texts:
            self._texts[path] = Source(posixpath.splitext(path)[1].lower(), self.stored(path))
        return self._texts[path]

    def stored(self, path: str) -> str:
        return source.committed_text(self.checkout.root, self.checkout.until, self.commit, path)

    def search(self, words: Collection[str]) -> None:
        """Look for many words in one pass, so that `holding` has its answers ready."""
        new = sorted(set(words) - self._holders.keys())
        options = ("-ozIwE", "--no-color", "--no-textconv", "--no-line-number", "--no-column")
        for start in range(0, len(new), _WORDS_PER_SEARCH):
            found: dict[str, list[str]] = {word: [] for word in new[start:][:_WORDS_PER_SEARCH]}
            pattern = "|".join(re.sub(r"[.+]", r"[\g<0>]", word) for word in found)
            output = self.checkout.run_git("grep", *options, "-e", pattern, *self._searched)
            for line in dict.fromkeys(output.split("\n")):
                path, _, word = line.removeprefix(f"{self.commit}:").partition("\0")
                if word in found and not path.lower().endswith(_NOT_CODE):
                    found[word].append(path)
            self._holders |= found

    @cached_property
    def uncommitted(self) -> list[str]:
        return git.uncommitted(self.checkout.root, self.checkout.until)

    @cached_property
    def _searched(self) -> list[str]:
        """A commit is searched for what has gone since, which only a changed file can hold."""
        if not self.commit:
            sparse = self.checkout.run_git("config", "--bool", "core.sparseCheckout")
            return ["--cached" if sparse.strip() == "true" else "--untracked"]
        options = ("--cached", "-z", "--name-only", "--no-renames", "--diff-filter=a")
        changed = self.checkout.run_git("diff-index", *options, self.commit, "--").split("\0")[:-1]
        changed += self.now.uncommitted
        return [self.commit, "--", *(changed if len(" ".join(changed)) < _MAX_PATH_CHARS else ())]

    def holding(self, word: str) -> list[str]:
        """The files of code that hold the word. In a commit, unchanged files may be left out."""
        self.search([word])
        return self._holders[word]

    def defining_task(self, runner: str, task: str) -> list[str]:
        def defines(path: str) -> bool:
            if not (file := self.read(path)).is_readable:
                return path in self.holding(task)
            return task_runners.defines(path, file.text, task)

        return list(filter(defines, self.task_files(runner)))

    def task_files(self, runner: str) -> list[str]:
        """In any folder, since a text seldom says where a command is to be run."""
        if runner not in self._task_files:
            globs = (glob.replace("**/", "") for glob in task_runners.TASK_FILES[runner])
            matches = re.compile("|".join(translate(f"*/{glob}") for glob in globs)).match
            self._task_files[runner] = sorted(path for path in self.files if matches(f"/{path}"))
        return self._task_files[runner]
