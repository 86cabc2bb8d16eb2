"""Which errors are alike, and what repaired one: the steps taken until it was gone."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from crystal_agents.commands import Job, error_lines, jobs_of, only_looks, steps_of
from crystal_history.conversation import COMMANDS, Entry
from crystal_history.index import key_of

MAX_STEPS, MAX_ERRORS = 40, 8
# Another way to do the same thing comes within so many entries, and shares most of its words.
RETRY_STEPS, RETRY_SHARE = 6, 0.5
SCRIPT_CHARS = 300
MIN_KIND_WORDS, MAX_KIND_WORDS = 3, 5

# Patterns are compiled on first use, since hooks import this module.
_SOURCE = r"(?:\S+\.\w+(?::\d+:\d+|:\d+(?=: )|\(\d+,\d+\))|\d+:\d+)[:\s-]+"
_SPEAKER = r"E +|FAILED \S+ - |(?:\S*sh|\(eval\)): ?(?:line )?(?:\d+: )?"
_CODE = r"[A-Z]{1,4}\d{3,5}"
_RULE_NAME = r" \([a-z]+\)$"
_QUOTED = r"""`[^`]*`|"[^"]*"|(?<!\w)'[^']*'|\([^()]*\)"""
_ASSERTION = r"(?i)assert|\b(?:expected|want|got|should|error trace)\b"
# Here the name is the error: to install one missing thing does nothing for another.
_ABOUT_A_NAME = (
    r"(?i)\w(?:error|exception)\b|^panic|not found|no such|unknown|unrecogni|invalid"
    r"|not exist|no match|module|package '|import (?!cycle)|did not match|denied|\bnot find"
)
# With these a command passes without doing its work.
_REHEARSAL = r" --(?:dry-?run|collect-only|no-run|list\w*|help|version)(?: |$)"
_VERDICT_WORDS = {
    "failed",
    "exit",
    "code",
    "status",
    "with",
    "not",
    "found",
    "too",
    "many",
    "errors",
}
_FILLERS = frozenset(("a", "an", "the", "of", "error", "fatal", "command"))


class Error(NamedTuple):
    line: str
    exact: int
    """Stands for its words, without folders and numbers."""

    kind: int
    """Likewise without names, if a fix may carry over to other names. Otherwise it is `exact`."""

    is_in_code: bool
    """Whether a compiler, a linter or a test found it, so that rewording the command is no fix."""


class Repair(NamedTuple):
    steps: list[Entry]
    """What was said, edited and run after the failure."""

    rerun: Entry | None
    """The run that no longer had the error. None if there was none."""

    has_recurred: bool = False
    """Whether the error came again after something had been tried."""


@lru_cache(256)
def errors_in(output: str) -> list[Error]:
    """Those that can be told from others, the most telling first."""
    lines, test = error_lines(output)
    found: dict[int, Error] = {}
    for error in filter(None, (_error(line, test) for line in lines[: 10 * MAX_ERRORS])):
        found.setdefault(error.kind, error)
    return list(found.values())[:MAX_ERRORS]


def _error(line: str, test: str) -> Error | None:
    message = re.sub(f"^(?:{_SPEAKER})", "", line)
    source = re.match(_SOURCE, message)
    message = re.sub(_RULE_NAME, "", message[source.end() :]) if source else message
    has_code = bool(re.search(rf"\b{_CODE}\b", message))
    # What stands at a line, with no column and no rule or severity, is a test's own remark.
    is_remark = source and re.fullmatch(r"[^:]+:\d+: ", source[0]) and line.endswith(message)
    is_remark = is_remark and not message.startswith("error")
    words = sorted(_plain_words(message))
    is_terse = test and len(words) < MIN_KIND_WORDS
    is_assertion = not source and (is_terse or re.search(_ASSERTION, message))
    is_assertion = is_assertion and not message.startswith("fatal: ")
    if not has_code and (is_remark or is_assertion):
        # Two tests that fail in the same words have nothing else in common.
        where = re.split(r"[/\\]", source[0])[-1].partition(":")[0] if source else test
        key = key_of(where, *words)
        return Error(line, key, key, True) if where or len(words) > MAX_KIND_WORDS else None
    if len(words) < 2 or _VERDICT_WORDS.issuperset(words):
        return None
    exact, is_in_code = key_of(*words), bool(source or has_code)
    kind = _kind_words(message)
    if len(kind) < MIN_KIND_WORDS and source:
        kind += rule_names(line)
    is_about_a_name = re.search(_ABOUT_A_NAME, message) and not (source and not has_code)
    if len(kind) < MIN_KIND_WORDS or is_about_a_name:
        return Error(line, exact, exact, is_in_code)
    return Error(line, exact, key_of("kind", *kind[: MAX_KIND_WORDS + has_code]), is_in_code)


def rule_names(line: str) -> list[str]:
    """The error's code, or the name of the rule that a linter puts last."""
    return [name.strip(" ()").lower() for name in re.findall(rf"\b{_CODE}\b|{_RULE_NAME}", line)]


def _kind_words(message: str) -> list[str]:
    """The plain words and error codes, up to the colon after which the particulars come."""
    words: list[str] = []
    for token in re.sub(_QUOTED, " ", message).replace("[", " ").split():
        word = token.strip(":,.;]")
        if re.fullmatch(f"[A-Z]?[a-z]+|[A-Z]+|{_CODE}", word) and word.lower() not in _FILLERS:
            words.append(word.lower())
        if token.endswith(":") and len(words) >= MIN_KIND_WORDS:
            break
    return words


@lru_cache(256)
def words_in(text: str) -> set[str]:
    """In lower case, without numbers and hashes, but with error codes."""
    words = re.findall(r"\b(?!\d|(?=\w*\d)[0-9a-f]{7,}\b)\w+", text)
    return set(map(str.lower, words)) - _FILLERS


def repair_of(following: Sequence[Entry], failure: Entry, error: Error) -> Repair:
    """`following` are the entries after the failure."""
    own = [entry for entry in following[:MAX_STEPS] if entry.by_subagent == failure.by_subagent]
    if not re.search(_REHEARSAL, failure.subject):
        own = [entry for entry in own if not _only_rehearses(entry)]
    steps: list[Entry] = []
    repair, has_recurred, reworded = None, False, dict[str, int]()
    for place, entry in enumerate(own):
        if entry.kind == "said" or (entry.kind == "edit" and not _is_echo(entry, steps)):
            steps.append(entry)
        if entry.kind not in COMMANDS:
            continue
        if "--abort" in entry.subject and not repair:
            break  # Giving up is no fix.
        # Moving between versions hides an error in the code, and does not mend it.
        mending = (s for s in steps if not (error.is_in_code and s.subject.startswith("git ")))
        has_acted = any(map(_acts, mending))
        is_rerun = _runs_the_same(failure.subject, entry.subject)
        may_reword = place < RETRY_STEPS and not error.is_in_code
        if entry.kind == "failure" and error.exact in [e.exact for e in errors_in(entry.text)]:
            # What looked like a pass had only left out the part that fails.
            repair, has_recurred, reworded = None, has_recurred or has_acted, {}
            steps = [step for step in steps if step.kind == "said"]
        elif repair:
            continue
        elif (has_acted and is_rerun and _got_past(entry, error)) or (
            may_reword and _is_other_way(failure, entry, error, is_next=not has_acted)
        ):
            repair = Repair(steps[: reworded.get(_wording(entry))], entry, has_recurred)
        elif entry.kind == "failure" and not (is_rerun or error.is_in_code):
            # The new wording met another error, and the steps from here on are for that one.
            reworded.setdefault(_wording(entry), len(steps))
        elif entry.kind == "command" and not is_rerun:
            steps.append(entry)
    return repair or Repair(steps, None, has_recurred)


def telling_steps(repair: Repair, error: Error) -> list[Entry]:
    """What the agent said and did about this error, of all that it did meanwhile."""
    wanted = {word for word in words_in(error.line) if len(word) > 3}

    def worth(step: Entry) -> float:
        place = repair.steps.index(step)
        # The words before an edit say what it is for.
        lead = [s.text for s in repair.steps[max(place - 1, 0) : place] if s.kind == "said"]
        text = " ".join([step.text[:2000], *lead]) if step.kind != "command" else step.subject
        is_named = step.kind == "edit" and step.subject.rpartition("/")[2] in error.line
        return len(wanted & words_in(text)) + 4 * is_named - place / 10

    said = [step for step in repair.steps if step.kind == "said"]
    edits = [step for step in repair.steps if step.kind == "edit"]
    commands = [step for step in repair.steps if step.kind == "command" and _acts(step)]
    groups = (said, edits, [] if edits and error.is_in_code else commands)
    return sorted(max(group, key=worth) for group in groups if group)


def _wording(run: Entry) -> str:
    return " ".join(steps_of(run.subject))


def _is_echo(edit: Entry, steps: Sequence[Entry]) -> bool:
    """Whether it only names a file that the command before it wrote."""
    last = steps[-1] if steps and not edit.text else edit
    return last.kind == "command" and _acts(last) and edit.subject.split("/")[-1] in last.subject


def _only_rehearses(entry: Entry) -> bool:
    steps = steps_of(entry.subject) if entry.kind == "command" else []
    acting = [step for step in steps if not only_looks(step)]
    return bool(acting) and all(re.search(_REHEARSAL, step) for step in acting)


def _acts(step: Entry) -> bool:
    return step.kind == "edit" or (step.kind == "command" and bool(_jobs(step.subject)))


def _got_past(rerun: Entry, error: Error) -> bool:
    """A run that still fails counts if it names other errors of the code, and none of this kind."""
    if rerun.kind == "command":
        return True
    others = errors_in(rerun.text)
    return error.is_in_code and bool(others) and all(other.kind != error.kind for other in others)


def _is_other_way(failure: Entry, retry: Entry, error: Error, is_next: bool) -> bool:
    """`is_next` says that nothing else was done in between."""
    is_long = max(len(failure.subject), len(retry.subject)) > SCRIPT_CHARS
    if is_long and len(steps_of(failure.subject)) > 2:
        return False  # Two long scripts always share many words.
    if retry.kind != "command" or steps_of(failure.subject) == steps_of(retry.subject):
        return False
    if _jobs(failure.subject) and not _jobs(retry.subject):
        return False
    if _is_other_job(failure.subject, retry.subject, error):
        return False
    # Two files are not alike for having the same extension.
    texts = (re.sub(r"\.[a-z]{1,6}\b", "", _wording(run)) for run in (failure, retry))
    before, after = map(_plain_words, texts)
    is_wrapped = bool(before) and before < after
    # Such as an option that the program did not know, or a misspelt program.
    arguments, retried = (run.subject.split()[1:] for run in (failure, retry))
    keeps_the_rest = len(before & after) > 1 or (bool(arguments) and arguments == retried)
    drops_the_cause = keeps_the_rest and bool((before - after) & words_in(error.line))
    is_alike = len(before & after) > RETRY_SHARE * max(len(before), len(after))
    blamed = _word_parts(failure.subject) & _word_parts(error.line)
    if is_next and any(blamed & _word_parts(job.task) for job in _jobs(retry.subject)):
        return True  # Another program does what the error names.
    return is_wrapped or is_alike or (drops_the_cause and len(after) <= 2 * len(before))


def _is_other_job(failed: str, later: str, error: Error) -> bool:
    """Whether only a task or a file was swapped for another, and the error did not blame it."""
    old, new = (" ".join(steps_of(command)).split() for command in (failed, later))
    if len(old) != len(new) or old[:1] != new[:1]:
        return False
    swapped = [word for word, other in zip(old, new, strict=True) if word != other]
    blamed = _plain_words(error.line)
    return bool(swapped) and all(
        re.fullmatch(r"[A-Za-z.][\w./:-]*", word) and not _plain_words(word) <= blamed
        for word in swapped
    )


def _plain_words(text: str) -> set[str]:
    """Without the names of folders, which unrelated paths share."""
    return words_in(re.sub(r"""[^\s'"`(]*[/\\](?=[\w*.])""", "", text))


def _word_parts(text: str) -> set[str]:
    return set(re.findall(r"[a-z]{5,}", text.lower()))


def _runs_the_same(failed: str, later: str) -> bool:
    """A part of it counts too, since an agent runs only what had the error."""
    old, new = _jobs(failed), _jobs(later)
    return any(job.covered_by() & new for job in old) or any(job.covered_by() & old for job in new)


@lru_cache(256)
def _jobs(command: str) -> set[Job]:
    """Without options, which a repair may change, and names, which are spelled in many ways."""
    acting = (step[:SCRIPT_CHARS] for step in steps_of(command) if not only_looks(step))
    return {job._replace(options="", names="") for step in acting for job in jobs_of(step)}
