"""The `adopt` command with its report, and the step of `setup` that does the same."""

import itertools
import time
from collections import Counter, defaultdict
from contextlib import nullcontext
from pathlib import Path

import click

from crystal_agents.events import Transcript
from crystal_agents.transcripts import transcripts_in
from crystal_capture.adopting.adoption import Adopted, Adoption
from crystal_capture.adopting.sources import find_sources, real
from crystal_capture.commands import caught_up
from crystal_capture.consent import context_of, is_active, is_excluded, is_on
from crystal_capture.event_handlers import capture_workspace
from crystal_capture.forgetting import DAY_SECONDS
from crystal_history.keeping import Indexer
from crystal_history.lessons import Lessons
from crystal_host import Context, Deadline, Host, HostError, SetupStep, echo, pass_host, redact
from crystal_records import Vault
from crystal_records.long_work import progress_bar
from crystal_records.model.adopted import file_of
from crystal_records.staleness.checkout import Checkout

MAX_NAMES_IN_PLAN = 8

_OUTCOMES = {
    "new": "new",
    "updated": "updated",
    "unchanged": "unchanged",
    "retired": "retired",
    "forgotten": "forgotten earlier",
    "edited": "kept as edited",
}


@click.command()
@click.option("--dry-run", is_flag=True, help="Show the list, and import nothing.")
@pass_host
def adopt(host: Host, dry_run: bool) -> None:
    """Import this workspace's instructions, ADRs, client memory and recent sessions."""
    if not _is_project(host):
        raise HostError(
            f"{host.places.workspace} is no project. Run this in one, or name it with --workspace."
        )
    text, is_whole = _adopt(host, dry_run)
    echo(text)
    if not is_whole:
        raise click.exceptions.Exit(1)


def setup_steps(host: Host) -> list[SetupStep]:
    if not (is_active(host) and _is_project(host)):
        return []
    workspace, context = host.places.workspace, context_of(host)
    sources = find_sources(workspace, Checkout.holding(workspace), []).sources
    names = list(map(redact, sources))[:MAX_NAMES_IN_PLAN]
    if more := len(sources) - len(names):
        names.append(f"{more} more file(s)")
    if count := len(_recent_transcripts(context)):
        names.append(f"{count} recent session(s) if capture is on")
    if not names:
        return []
    plan = f"Adopt what {workspace} already knows: {', '.join(names)}."
    if not context.trusted and any(source.form != "memory" for source in sources.values()):
        plan += " The repository's own files wait until you run `crystal-host trust`."
    return [SetupStep(plan, lambda: _adopt(host, dry_run=False)[0], name="adopt")]


def _adopt(host: Host, dry_run: bool) -> tuple[str, bool]:
    """The report, and whether no file had to be skipped."""
    vault = Vault(context_of(host))
    vault.catch_up(None)
    adoption = Adoption(vault, asked=True)
    adoption.run(dry_run)
    lines = [*_source_lines(adoption), *_adopt_sessions(vault.context, dry_run)]
    heading = "Found in {}:" if lines else "Nothing to adopt was found in {}."
    lines = [heading.format(host.places.workspace), *lines]
    lines += _summary(adoption, vault.namespace(), dry_run)
    if dry_run:
        lines.append("This was a dry run; nothing changed.")
    return redact("\n".join(lines)), not adoption.skipped


def _is_project(host: Host) -> bool:
    """The home folder holds the clients' settings for every project, which are no project's."""
    return not real(Path.home()).is_relative_to(host.places.workspace)


def _recent_transcripts(context: Context) -> list[Transcript]:
    since = time.time() - context.settings.capture.keep_days * DAY_SECONDS
    found = transcripts_in(context.workspace, since)
    return [transcript for transcript in found if not is_excluded(context, transcript.folder)]


def _adopt_sessions(context: Context, dry_run: bool) -> list[str]:
    """Capture the recent sessions if capture is on. Returns their line in the report, if any."""
    if is_excluded(context, context.workspace):
        return ["  sessions: not read. Take this folder out of settings.vault.capture.exclude."]
    if not (recent := _recent_transcripts(context)):
        return []
    if not is_on(context):
        outcome = (
            "not imported, as capture is off. `crystal-host install CLIENT --capture` turns it on"
        )
    elif dry_run:
        outcome = "would be captured"
    else:
        outcome = f"{_capture(context, recent)} new or updated"
        if (history := caught_up(context)).is_kept:
            outcome += f", kept whole\n{_learnt(Lessons(history))}"
    return [f"  {len(recent)} recent session(s): {outcome}"]


def _capture(context: Context, recent: list[Transcript]) -> int:
    """One reading of a transcript serves its summary and the history. Returns how many changed."""
    history, done = caught_up(context), itertools.count(1)
    files = Counter(transcript.session for transcript in recent)
    opening = history.index() if history.is_kept else nullcontext()
    with opening as index, progress_bar("Reading sessions") as progress:

        def keep_whole(transcript: Transcript) -> None:
            # A session's files come newest first, and the history needs them in order.
            if index and transcript.events and files[transcript.session] == 1:
                Indexer(history, index).add_captured(transcript)
            progress(next(done), len(recent))

        return len(capture_workspace(context, Deadline(), keep_whole))


def _learnt(lessons: Lessons) -> str:
    lessons.leave_for_briefing()
    # Most of the weaker proposals are not worth a person's time.
    proposed = [one for one in lessons.proposed() if one.is_strong or one.kind == "fix"]
    counts = Counter(lesson.kind for lesson in proposed)
    found = (
        f"  Learnt from them: {counts['fix']} fix(es), {counts['command']} command(s) "
        f"and {counts['rule']} proposed rule(s)."
    )
    return f"{found} `crystal-host lessons list` shows them." if counts else found


def _source_lines(adoption: Adoption) -> list[str]:
    """A line for each source, with what becomes of its records."""
    by_file: defaultdict[str, list[Adopted]] = defaultdict(list)
    for result in adoption.results:
        for name in dict.fromkeys(map(file_of, result.places)):
            by_file[name].append(result)
    lines = []
    for name in dict.fromkeys([*adoption.search.sources, *by_file]):
        source, results = adoption.search.sources.get(name), by_file[name]
        own = [result for result in results if file_of(result.places[0]) == name]
        others = Counter(file_of(result.places[0]) for result in results if result not in own)
        said = [_counts(own), *(f"{count} the same as in {at}" for at, count in others.items())]
        if reason := adoption.skipped.get(name):
            said.append(f"skipped: {reason}")
        elif source and source.form != "memory" and not adoption.trusted:
            said.append("not imported, as the workspace is not trusted")
        mark = " (personal)" if source and source.is_personal else ""
        lines.append(f"  {name}{mark}: {', '.join(filter(None, said)) or 'no text of its own'}")
    return lines


def _summary(adoption: Adoption, namespace: str, dry_run: bool) -> list[str]:
    lines = []
    if counts := _counts(adoption.results):
        lines.append(f"Records in {namespace}{' would be' if dry_run else ''}: {counts}.")
    if edited := [result.path for result in adoption.results if result.outcome == "edited"]:
        lines.append(
            "These records were edited, and their source has changed or gone. To take the "
            "source's text, remove the record's adopted_digest line and adopt again:"
        )
        lines += [f"  {path}" for path in edited]
    sources = adoption.search.sources.values()
    waiting = [source for source in sources if source.form != "memory"]
    if waiting and not adoption.trusted:
        is_all_shared = not any(source.is_personal for source in waiting)
        origin = "came with the repository" if is_all_shared else "are in the workspace"
        lines.append(
            f"{len(waiting)} file(s) {origin}, so they wait until you trust it. "
            "Read them, then run `crystal-host trust` and `crystal-host adopt`."
        )
    if any(source.is_personal for source in sources):
        lines.append("Records of personal files are synced only with `vault sync --personal`.")
    return lines


def _counts(results: list[Adopted]) -> str:
    counts = Counter[str](result.outcome for result in results)
    return ", ".join(f"{counts[key]} {said}" for key, said in _OUTCOMES.items() if counts[key])
