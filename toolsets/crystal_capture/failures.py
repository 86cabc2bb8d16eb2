"""Which of a session's failed commands have passed since, and what was run in between."""

import re
from functools import lru_cache

from crystal_agents.cleaning import cleaned, start_of
from crystal_agents.commands import excerpt, only_looks, steps_of
from crystal_agents.json_lines import short_key
from crystal_agents.reruns import Job, jobs_of, purpose_of
from crystal_agents.secret_output import prints_secrets, without_variables
from crystal_capture.thread import LINE_LENGTH, Failure, PendingCall, Raw, Thread
from crystal_records.sessions.body import EDITED_OUT

MOST_FAILURES, MOST_REPAIRS, OUTPUT_LENGTH = 12, 3, 600

# One that stopped at a conflict is never run again, but is concluded.
_MERGES = re.compile(r"git (?:merge|rebase|cherry-pick|pull)(?: |$)")
_CONCLUDES = re.compile(r"git (?:commit|\S+ --(?:continue|abort))")
_HEAD = re.compile(r"\| *head(?: -n)?(?: -?(\d{1,6}))?")


def note_failure(thread: Thread, call: PendingCall, output: str) -> None:
    is_edited_out = EDITED_OUT in call.subject and not isinstance(call.subject, Raw)
    if not (command := call.subject if is_edited_out else start_of(call.subject, LINE_LENGTH)):
        return
    steps = _working_steps(call.subject)
    # A task runner names the task that failed, and so those before it have passed.
    complaints = " ".join(re.findall(r"(?m)^.{0,200}(?:ERROR|\*\*\*).{0,200}", output))
    words = set(re.findall(r"[\w-]+(?::[a-z][\w-]*)*|(?<=\[)\w+", complaints))
    words |= {word.partition(":")[0] for word in words}
    if named := [step for step in steps if step.split()[-1] in words]:
        _note_passing(thread, steps[: steps.index(named[0])])
    keys = _awaited(named or steps)
    others = [
        old
        for old in thread.failures
        if old.command != command and _open_steps(old)[-1:] != keys[-1:]
    ]
    is_secret = is_edited_out or call.prints_secrets or prints_secrets(call.subject)
    output = "" if is_secret else excerpt(cleaned(without_variables(output)), OUTPUT_LENGTH)
    failure = Failure(command, output, turn=thread.turn_count, open_steps=keys)
    thread.failures = [*others, failure][-MOST_FAILURES:]


def note_success(thread: Thread, command: str, output: str) -> None:
    # What `head` cut off may have told of a failure.
    if (head := _HEAD.search(command)) and output.count("\n") + 1 >= int(head[1] or 10):
        return
    steps = _working_steps(command)
    is_work = not all(map(only_looks, steps))
    # It is cleaned later, unless it is a copy that a person has edited out.
    line = Raw(command) if EDITED_OUT not in command else ""
    for failure in thread.failures if line and is_work else ():
        if not (failure.passed_later or set(_awaited(steps)) <= set(_open_steps(failure))):
            failure.repairs = [*failure.repairs, line][-MOST_REPAIRS:]
    _note_passing(thread, steps)
    if is_work:
        thread.last_passed = line


def _note_passing(thread: Thread, steps: list[str]) -> None:
    if not (failing := [failure for failure in thread.failures if not failure.passed_later]):
        return
    keys = {key for step in steps for job in jobs_of(step) for key in _shown_by(job)}
    keys |= {"merge" for step in steps if _CONCLUDES.match(step)}
    for failure in failing:
        if not (before := _open_steps(failure)):
            continue
        failure.open_steps = [ways for ways in before if keys.isdisjoint(ways.split())]
        if not failure.open_steps:
            failure.passed_later, failure.fixed_in_turn = True, thread.turn_count


def _open_steps(failure: Failure) -> list[str]:
    """Release 0.2 noted none."""
    return failure.open_steps or _awaited(_working_steps(failure.command))


def _working_steps(command: str) -> list[str]:
    steps = [step[:LINE_LENGTH] for step in steps_of(command)]
    return [step for step in steps if not only_looks(step)] or steps


def _awaited(steps: list[str]) -> list[str]:
    return [_ways_to_pass(job) for step in steps for job in jobs_of(step)]


@lru_cache(256)
def _ways_to_pass(job: Job) -> str:
    """The keys of all that would show this job to pass."""
    kind = purpose_of(job.task) if job.target or job.names else ""
    stand_in = "merge" if _MERGES.match(job.task) else kind
    return " ".join([stand_in, *sorted(map(_key, job.covered_by()))])


def _shown_by(job: Job) -> list[str]:
    """`make test` stands in for any chosen test, but `mypy` is not the whole of linting."""
    purpose = "" if job.target or job.names else purpose_of(f"{job.task} {job.options}".strip())
    return [_key(job), purpose if purpose in job.task else ""]


def _key(job: Job) -> str:
    return short_key(ascii(job))
