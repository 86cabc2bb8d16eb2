"""What capture does at each event of a client's session, and before a briefing."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from crystal_agents.events import Transcript
from crystal_agents.hook_input import hook_format_of
from crystal_agents.transcripts import Candidate, transcript_at, transcript_folders, transcripts_in
from crystal_capture.carrying_on import beside_briefing, own_thread, where_work_stopped
from crystal_capture.consent import has_own_transcript, is_excluded, is_on
from crystal_capture.forgetting import CaptureState, is_tidying_due, tidy_if_due
from crystal_capture.sharing import send_changed, withdraw_deleted
from crystal_host import (
    ClientEvent,
    Context,
    Deadline,
    HostError,
    Section,
    describe,
    fingerprints,
    short_hash,
)
from crystal_records import Vault
from crystal_records.projects.claims import are_related
from crystal_records.sessions import presence
from crystal_records.sessions.session import Session
from crystal_records.sessions.state import Presence, is_reminder_due
from crystal_records.sessions.store import Sessions
from crystal_records.staleness.checkout import stamp

if TYPE_CHECKING:
    from crystal_capture.thread import Thread


MAX_READING_SECONDS = 3
UNHURRIED_SECONDS = 10

REMINDER = (
    "crystal-host: this session has done much work and saved nothing. If it made a decision, or "
    "found a fix or a pitfall that other agents should know, call remember when it suits. "
    "Otherwise ignore this."
)

log = logging.getLogger(__name__)


def on_session_start(context: Context, event: ClientEvent) -> str:
    texts = []
    if _is_captured(context, event):
        if event.transcript and event.transcript.exists():
            presence.note_process(context)
        else:
            # Looking for the process is slow, and nothing can be at work before the first prompt.
            presence.note(context, Presence())
        if event.after_compaction and _capture(context, event):
            texts.append(own_thread(context, event))
    if context.caller.server:
        # A server's briefing cannot hold the sessions that are kept only here.
        section = briefing_section(context, Vault(context).namespace())
        texts.append(beside_briefing(section, event) if section.items else "")
    return "\n\n".join(filter(None, texts))


def on_prompt(context: Context, event: ClientEvent) -> str | None:
    if not _is_captured(context, event):
        return None
    noted = before = presence.known_process(context) or presence.note_process(context)
    if not (thread := _capture(context, event)):
        return None
    send_changed(context)
    texts = []
    has_compacted = thread.compactions > noted.compactions_answered
    if has_compacted and not hook_format_of(context.client).hook_after_compaction:
        texts.append(own_thread(context, event))
        noted = noted._replace(compactions_answered=thread.compactions)
    is_due = is_reminder_due(noted, thread.changed_files, thread.actions_since_save)
    if is_due and context.listed("remember"):
        texts.append(REMINDER)
        noted = noted._replace(was_reminded=True)
    if noted != before:
        presence.note(context, noted)
    return "\n\n".join(filter(None, texts))


def on_before_compaction(context: Context, event: ClientEvent) -> None:
    if _is_captured(context, event):
        _capture(context, event)


def on_turn_end(context: Context, event: ClientEvent) -> None:
    if _is_captured(context, event):
        _capture(context, event, may_read_again=True)
        _index_history(context)
        send_changed(context)
        tidy_if_due(context)
        if context.caller.server:
            for failure in withdraw_deleted(context):
                log.warning("A forgotten session is still on the server. %s", failure)


HANDLERS: dict[str, Callable[[Context, ClientEvent], str | None]] = {
    "session-start": on_session_start,
    "prompt": on_prompt,
    "before-compaction": on_before_compaction,
    "turn-end": on_turn_end,
}


def briefing_section(context: Context, namespace: str) -> Section:
    try:
        deadline = _share_of_time(context)
        has_news = capture_workspace(context, deadline) or not deadline.remaining()
        is_unhurried = context.deadline.remaining() > UNHURRIED_SECONDS
        if has_news or (context.host.serving if is_unhurried else is_tidying_due(context)):
            _index_history(context, may_wait=is_unhurried and bool(deadline.remaining()))
        if is_unhurried:
            tidy_if_due(context)
    except (HostError, OSError) as error:
        log.warning("Sessions were not captured: %s", describe(error))
    return where_work_stopped(context, namespace)


def lesson_sections(context: Context, namespace: str) -> list[Section]:
    if not (is_on(context) and context.settings.capture.history):
        return []
    from crystal_history.checks import briefing_sections
    from crystal_history.history import History

    history = History(context)
    try:
        return briefing_sections(history) if namespace in history.own_namespaces else []
    except (HostError, OSError) as error:
        log.warning("The briefing has no lessons: %s", describe(error))
        return []


def capture_workspace(
    context: Context, deadline: Deadline, then: Callable[[Transcript], None] | None = None
) -> list[Session]:
    """Capture every client's sessions here, newest first. Returns those that had changed.

    `context` has the vault's data. What the deadline cuts off is captured the next time.
    `then` is called with each transcript, which holds its events if it was read from the start.
    """
    if not is_on(context):
        return []
    vault, state = Vault(context), CaptureState(context)
    top = vault.checkout.root if vault.checkout else context.workspace
    place = short_hash(f"{top} {transcript_folders()} {context.settings.capture}")
    # Files are told by their stamps, and not by the time of the last sweep, which may be wrong.
    swept, stamps = state.swept(place), dict[Path, int]()

    def has_changed(found: Candidate) -> bool:
        if found.listed:
            stamps[found.path] = int(short_hash(ascii(found.listed)), 16)
        else:
            stamps[found.path] = hash(stamp(found.path) or 0)
        return stamps[found.path] not in swept

    saved: dict[str, Session] = {}
    since = Sessions(vault).kept_since.timestamp()
    for found in transcripts_in(top, since, has_changed):
        transcript = found._replace(events=[]) if then else found
        try:
            saved |= {one.id: one for one in _news_in(transcript, context, state, deadline)}
        except (HostError, OSError) as error:
            del stamps[transcript.path]
            log.warning("%s was not captured: %s", transcript.path, describe(error))
        if then:
            then(transcript)
        if not deadline.remaining():
            stamps.pop(transcript.path, None)
            break
    if not (done := set(stamps.values())) <= swept:
        state.note_swept(place, done if deadline.remaining() else done | swept)
    return list(saved.values())


def is_of_project(context: Context, transcript: Transcript) -> bool:
    """A folder below the workspace may be another project, with its own namespace."""
    places, folder = context.host.places, Path(transcript.folder)
    if own := Vault(context).projects.fingerprints:
        # A worktree that has been deleted has no fingerprints.
        return are_related(own, fingerprints(places, folder)) or not folder.exists()
    return folder.resolve() == context.workspace


def _news_in(
    transcript: Transcript, context: Context, state: CaptureState, deadline: Deadline
) -> list[Session]:
    is_ours = is_of_project(context, transcript)
    bookmark = state.bookmark(transcript.path)
    is_at_end = bookmark.is_at_end(transcript.size, transcript.modified)
    if not is_ours or (is_at_end and not bookmark.needs_second_reading):
        return []
    # Usually the session's own hooks have captured it all, and nothing of this need be loaded.
    from crystal_capture.capturing import Capture

    capture = Capture(context)
    capture.thread_of(transcript, deadline)
    capture.read_again(transcript, deadline)
    return capture.saved


def _index_history(context: Context, may_wait: bool = True) -> None:
    """A server indexes for a moment. The rest, and the lessons, are left to another process."""
    if is_on(context) and context.settings.capture.history:
        from crystal_history import keeping
        from crystal_history.history import History

        if may_wait and context.host.serving:
            moment = Deadline(keeping.INLINE_SECONDS, parent=context.deadline)
            keeping.catch_up(History(context), moment)
        keeping.start_indexer(context)


def _is_captured(context: Context, event: ClientEvent) -> bool:
    is_wanted = has_own_transcript(event) and is_on(context)
    return is_wanted and not is_excluded(context, context.workspace)


def _capture(context: Context, event: ClientEvent, may_read_again: bool = False) -> "Thread | None":
    from crystal_capture.capturing import Capture

    if not (transcript := transcript_at(context.client, event.transcript or "")):
        return None
    capture = Capture(context)
    if context.settings.capture.share:
        capture.vault.glance(_share_of_time(context).remaining())
    deadline = _share_of_time(context)
    thread = capture.thread_of(transcript, deadline)
    if may_read_again:
        capture.read_again(transcript, deadline)
    return thread


def _share_of_time(context: Context) -> Deadline:
    seconds = min(context.deadline.remaining() / 3, MAX_READING_SECONDS)
    return Deadline(seconds, parent=context.deadline)
