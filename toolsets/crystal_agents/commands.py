"""What a shell command ran, what for, and whether it failed, for any language or tool."""

import re
from functools import lru_cache
from typing import NamedTuple

from crystal_agents.shell import simple_commands

# Only this much of a line is judged, which bounds every pattern's time.
LINE_CHARS = 300
SHORT_LINES = 6

# Patterns are compiled on first use, since hooks import this module.
_NO_STEP = r"(?:cd|pushd|popd|for|case|done|fi|esac|true|:|\})(?: |$)"
_BEFORE_THE_PROGRAM = r"^(?:\w+=\S* |sudo |xargs (?:-\S+ )*)*(?:\S*/)?"
# These exit with an error to say "not found" or "not the same".
_SEARCH = r"(?:git grep|[efz]?grep|rg|ag|pgrep|which|command -v|type|test|\[\[?|diff|cmp|lsof) "
# What these print was written by something else, and may tell of any failure.
_VIEWER = (
    r"(?:cat|bat|head|tail|less|sed|awk|cut|sort|uniq|tr|wc|nl|[jy]q|ls|tree|find|fd|stat|file|pwd"
    r"|echo|printf|sleep|ps|strings|xxd|curl|man|gh|glab|journalctl|\w+=\S*|export|set"
    r"|git (?:-C \S+ |-\S+ )*(?:log|show\S*|diff\S*|status|blame|branch|ls-\S+|cat-file|rev-\S+"
    r"|reflog|merge-base|tag|remote|(?:stash|worktree) (?:list|show))"
    r"|(?:\S++ ){1,2}(?:logs|doc|help|--help))(?: |$)"
)

NEW_COMMIT = r"(?m)^\[([^\]\n]{1,200}?)(?: \(root-commit\))? ([0-9a-f]{7,64})\] (.+)"
"""What `git commit` prints: the branch, the commit and its subject."""

# Terminal codes, the label that a task runner puts before each line, and a client's tags.
_DECORATION = r"(?m)\x1b\[[0-9;?]{0,32}[A-Za-z]|^\[[a-z][\w:./-]{0,40}\] |</?\w{1,20}_error>"
_WORTH_A_LOOK = (
    r"err|fail|fatal|panic|exception|conflict|no[t ]|denied|assert|expect|invalid|unknown|unable"
    r"|exit|fault|timed out|refused|reject|abort|problem|issue|[:(]\d|\*\*\*|[✗✕✖●]|^e  "
    r"|[!\uff01] +[-\u2013]"
)
_PASSING = (
    r"\W*+(?:ok|OK|PASS(?:ED)?|RUN|SKIP|Success|test result: ok|All checks passed)\b|\s*[✓✔]"
    r"|.*(?:\bPASSED\b|\.\.\. ok$)|(?!.*\b[1-9]\d* (?:fail|error)).*\b\d+ pass(?:ed\b|ing\b|$)"
)
_HARMLESS = r"(?i)(?:\S++ ){0,2}\W*+(?:warn(?:ing)?|note|hint|info|debug)\b|\S+: \w+warning:"
_PLACE = r"\S+\.[A-Za-z]\w{0,5}"
_COMPLAINT = (
    r"\S++(?<=:) .*(?:command not found|not found$|[Nn]o such file or dir|[Pp]ermission denied"
    r"|syntax error|parse error|no matches found|(?:invalid|illegal|unrecognized) option|HTTP [45])"
)
_MESSAGE = (
    rf"{_PLACE}(?::\d+:\d+:? |\(\d+,\d+\): |:\d+: (?!in | |\w+$))\s*[^\s:]|\s*\d+:\d+\s+error\s"
    r"|E {3}\S|\s*+[\w.]++(?:(?<=\wError)|(?<=Exception))[^:]{0,40}: \S|\s*assertion\b.*failed"
    r"|\s*error ?\[?[A-Z]+\d+|(?:panic|fatal(?: error)?): |CONFLICT \(| ! \[(?:remote )?rejected"
    f"|{_COMPLAINT}"
)
_ERROR = r"(?i)\s*(?:\S+:? )?(?:error|err!)(?::\s+|(?<=ERROR) |(?<=npm error) |(?<=!) )\S"
_ONLY_PASSES_ON = r'task failed|could not compile|aborting|script "[^"]*" exited with'
_LOGGED = rf"\s+{_PLACE}:\d+: \S"
_UNMET = r"(?i)\b(?:expected|want(?:ed)?|got|should|failed|mismatch)\b"
_FAILED_TEST = r"\W*(?:FAIL(?:ED)?:? +\S|not ok )|\s*[✗✕] |.* FAILED\b|thread .* panicked"
_VERDICT = r"""(?x) \W*FAIL(?:ED|URES?)?\b | .*\bERROR[ ]task[ ]failed | g?make\S*:[ ]\*\*\*
    | npm[ ](?:ERR!|error) | .*\bBUILD[ ]FAIL | error:[ ](?:could[ ]not[ ]compile|aborting|recipe)
    # `dotnet test` speaks the user's language, but always counts the failures first, of four.
    | [^:]{2,30}[!\uff01][ ]+[-\u2013][^\d:]{2,20}:[ ]*[1-9]\d*(?:[^\d:]{2,30}:[ ]*\d+){3}
    | Failed! | (?:\W*|(?:Found|Tests?|Test[ ]\w+):?[ ]+|.*\d[ ]\w+[,;][ ])
      [1-9]\d*[ ](?:fail(?:ed|ing|ure|$)|error|Err\w+\(s\)|issues?:|problems?[ ]\((?!0))
    | (?i:.*\b(?:exit(?:ed[ ]with)?[ ](?:status|code)|exit):?[ =]+[1-9]\d*\W*$)(?<![)"])"""
_TROUBLE = (
    r"(?i)(?<![\w./-])(?<!\b0 )(?<!\bno )(?:errors?|fail(?:ed|ure|s)?|fatal|not found|cannot"
    r"|could not|unable to|denied|refused|invalid|unknown|timed out|segmentation fault)(?![\w(/-])"
)
# How telling a line is, from a specific message to a word that may mean nothing.
_SPECIFIC, _UNMET_EXPECTATION, _GENERAL, _TEST_NAME, _SUMMARY, _VAGUE = range(6)

# The words that tell what a step is for.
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


def steps_of(command: str) -> list[str]:
    """The commands that it runs in turn, without `cd`, redirections and what they are piped to."""
    steps = (part.text for part in simple_commands(command) if part.after != "|")
    return [step for step in steps if step and not re.match(_NO_STEP, step)]


def only_looks(step: str) -> bool:
    """Whether a step shows or searches what is there, as `cat`, `grep` and `git log` do."""
    return bool(re.match(f"{_SEARCH}|{_VIEWER}", _from_program(step)))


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
    # The action may come after many options, as with `xcodebuild`.
    words[4:] = {"build", "test"}.intersection(words[4:][-1:])
    names = " ".join(word.rpartition("/")[2] for word in words)
    for purpose, pattern in PURPOSES.items():
        if re.search(rf"(?:^|[ :-])(?:{pattern})(?:$|[ :-]|\.\w*sh\b)", names):
            return purpose
    return ""


def has_failed(command: str, output: str, exit_failed: bool) -> bool:
    """A pipe hides a failure's exit code, and a search that finds nothing has not failed."""
    if not (exit_failed or re.search(r"[|;\n]", command)):
        return False
    parts = simple_commands(command)
    if exit_failed and not (parts and re.match(_SEARCH, _from_program(parts[-1].text))):
        return True
    if not exit_failed and all(part.after in ("", "&&") for part in parts):
        return False
    lines = _lines(output)
    if all(map(only_looks, steps_of(command))):
        return any(re.match(f"fatal: |{_COMPLAINT}", line) for line in lines[:1] if _is_own(line))
    # A test that passes may log errors, so a message counts only if nothing passes after it.
    is_open = False
    for line in lines:
        if re.match(_PASSING, line):
            is_open = False
        elif (rank := _rank(line)) in (_TEST_NAME, _SUMMARY):
            return True
        elif rank in (_SPECIFIC, _GENERAL):
            is_open = True
    return is_open


def failing_lines(output: str) -> list[str]:
    """The lines that say what went wrong, the most telling first."""
    ranks = _ranked(output)
    return sorted(ranks, key=ranks.__getitem__)


def error_lines(output: str) -> tuple[list[str], str]:
    """Only the most telling lines, and no mere verdict. With them, the first failed test's name."""
    ranks = _ranked(output)
    tests = (re.findall(r"\w+", line) for line, rank in ranks.items() if rank == _TEST_NAME)
    names = [word for word in next(tests, []) if not (word.isupper() or word[0].isdigit())]
    for wanted in (_SPECIFIC, _UNMET_EXPECTATION, _GENERAL):
        if lines := [line for line, rank in ranks.items() if rank == wanted]:
            return lines, " ".join(names)
    # A test runner's line for a failed test may end with the reason.
    lines = [line for line in ranks if re.match(r"FAILED \S+ - ", line)]
    vague = [line for line, rank in ranks.items() if rank == _VAGUE and not names]
    # A short output opens with its message, even if that has none of the usual words.
    plain = [line for line in map(str.strip, _lines(output)) if line not in ranks]
    plain = [line for line in plain if line[0].isalpha() and (": " in line or not ranks)]
    others = vague or (plain if output.count("\n") < SHORT_LINES else [])
    return lines or [line for line in others[:1] if len(line.split()) >= 3], " ".join(names)


def _ranked(output: str) -> dict[str, int]:
    lines, ranks = _lines(output), dict[str, int]()
    for place, line in enumerate(lines):
        rank = _rank(line)
        # Of all that tests log, what stands beside a failed test's name is the reason.
        beside = lines[max(0, place - 1) : place + 2]
        if re.match(_LOGGED, line) and any(re.match(_FAILED_TEST, other) for other in beside):
            rank = _SPECIFIC if rank == _UNMET_EXPECTATION else _UNMET_EXPECTATION
        if rank is not None:
            ranks.setdefault(line.strip(), rank)
    return ranks


def excerpt(output: str, limit: int) -> str:
    """Both ends of a cleaned output, and its most telling failing line wherever that stands."""
    if len(output) <= limit:
        return output
    gap = "\n[...]\n"
    half = max(1, (limit - len(gap)) // 2)
    ends = output[:half] + gap + output[-half:]
    telling = next(iter(failing_lines(output)), "")[:half]
    if telling in ends:
        return ends[:limit]
    # The lines after it often hold the details.
    start = output.find(telling)
    middle = output[start : start + half] if start >= 0 else telling
    quarter = max(1, (half - len(gap)) // 2)
    return gap.join([output[:quarter], middle, output[-quarter:]])[:limit]


def _from_program(step: str) -> str:
    return re.sub(_BEFORE_THE_PROGRAM, "", step[:LINE_CHARS])


def _is_own(line: str) -> bool:
    """Whether a viewer said this itself, and did not find it at a numbered line of some file."""
    return not re.match(rf"(?:{_PLACE}:|\d+[:-])", line)


def _lines(output: str) -> list[str]:
    lines = re.sub(_DECORATION, "", output).splitlines()
    return [line[:LINE_CHARS].rstrip() for line in lines if line.strip()]


@lru_cache(4096)
def _rank(line: str) -> int | None:
    if not re.search(_WORTH_A_LOOK, line.lower()):
        return None
    if re.match(_PASSING, line) or re.match(_HARMLESS, line):
        return None
    if re.match(_LOGGED, line):
        return _UNMET_EXPECTATION if re.search(_UNMET, line) else None
    if re.match(_MESSAGE, line):
        return _SPECIFIC
    if re.match(_FAILED_TEST, line):
        return _TEST_NAME
    if re.match(_ERROR, line) and not re.search(_ONLY_PASSES_ON, line):
        return _GENERAL
    if re.match(_VERDICT, line):
        return _SUMMARY
    return _VAGUE if re.search(_TROUBLE, line) else None
