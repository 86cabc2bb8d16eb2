"""What a step is for, and which later steps do its work again."""

import re
from functools import lru_cache
from typing import NamedTuple

# Patterns are compiled on first use, since hooks import this module.
PURPOSES = {
    "test": r"\w*tests?|r?specs?|jest|\w+unit|e2e|tox|nox",
    "format": r"\w*fmt|format\w*|prettier|black",
    "lint": r"\w*lint\w*|(?:type|shell|spell)?checks?|vet|verify|clippy|mypy|pyright|tsc|rubocop",
    "build": r"build|compile|c?make$",
    "run": r"(?:start|serve|server|dev)$",
}
# Their arguments may be called anything, and to install a tool or ask about it is not to run it.
_HAS_NO_PURPOSE = (
    r"(?:git|mkdir|rm|cp|mv|touch|ls|echo|test|which) |(?:\S+ ){1,3}(?:(?:un)?install|add) "
    r"|.* --(?:version|help|collect-only)(?: |$)"
)
_LAUNCHER = r"^(?:(?:python[\d.]* -m|npx|uv run|poetry run|bundle exec|timeout \S+) )+"
_ONLY_CHANGES_OUTPUT = r" (?:-q+|-v+|-x|--quiet|--verbose|--no-color|--tb=\w+)(?= |$)"
_CHOOSES_BY_NAME = r""" -(?:k|m|t|run|-filter|-grep)[ =]('[^']*'|"[^"]*"|\S+)"""
_TARGET = r"""(?![-/"'])(?:.*/|\.$|[\w.-]+\.[a-z]{1,4}(?:$|::))"""


class Job(NamedTuple):
    """What a step does to one of its files or folders."""

    task: str
    """Such as `npm run lint`."""

    options: str = ""
    target: str = ""
    """Empty for all."""

    names: str = ""
    """What chooses among the tests there."""

    def covered_by(self) -> set["Job"]:
        """Itself, and all that includes it."""
        folders = self.target.split("/")
        targets = ("/".join(folders[:count]) for count in range(len(folders) + 1))
        return {self._replace(target=t, names=names) for t in targets for names in (self.names, "")}


@lru_cache(256)
def jobs_of(step: str) -> list[Job]:
    step = re.sub(_ONLY_CHANGES_OUTPUT, "", re.sub(_LAUNCHER, "", step))
    names = " ".join(re.findall(_CHOOSES_BY_NAME, step))
    program, *rest = re.sub(_CHOOSES_BY_NAME, "", step).split()
    task = [word for word in rest[:2] if re.fullmatch(r"[a-z][\w:-]*", word)]
    paths = [word for word in rest if re.match(_TARGET, word)]
    options = " ".join(word for word in rest if word not in task and word not in paths)
    targets = [path.replace("::", "/").strip("./") for path in paths] or [""]
    return [Job(" ".join([program, *task]), options, target, names) for target in targets]


@lru_cache(256)
def purpose_of(step: str) -> str:
    """One of `PURPOSES`, or nothing."""
    if re.match(_HAS_NO_PURPOSE, step):
        return ""
    # A folder's name, an option or a quoted text says nothing of what is done.
    words = [word for word in step.partition('"')[0].split() if not re.match(r"-|\w+=", word)]
    names = " ".join(word.rpartition("/")[2] for word in words[:4])
    for purpose, pattern in PURPOSES.items():
        if re.search(rf"(?:^|[ :-])(?:{pattern})(?:$|[ :-]|\.\w*sh\b)", names):
            return purpose
    return ""
