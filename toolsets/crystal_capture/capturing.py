"""Bringing the records of sessions up to date with the clients' transcripts."""

import copy
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

from crystal_agents.events import Transcript
from crystal_agents.transcripts import transcript_at
from crystal_capture.consent import is_excluded
from crystal_capture.forgetting import CaptureState, expiry_cutoff
from crystal_capture.summarising import read_on
from crystal_capture.thread import FIRST_TURNS, Failure, PlanStep, Progress, Thread
from crystal_host import Context, Deadline, ToolError, one_line
from crystal_records import Value, Vault
from crystal_records.sessions import body
from crystal_records.sessions.edited_out import Dumped, with_text, without_repeats, without_text
from crystal_records.sessions.session import CLOCK_MARGIN, TITLE_CHARS, Session, record_id
from crystal_records.sessions.state import Bookmark, Offered
from crystal_records.sessions.store import Sessions

# After this long, the checkout may be on another branch or commit than the session was.
RECENT = timedelta(minutes=30)


class Capture:
    def __init__(self, context: Context) -> None:
        self._context = context
        self.vault, self.state = Vault(context), CaptureState(context)
        self.sessions = Sessions(self.vault)
        self.saved: list[Session] = []

    def thread_of(self, transcript: Transcript, deadline: Deadline) -> Thread | None:
        """Capture what is new in the transcript. None if its session is not to be kept."""
        bookmark = self.state.bookmark(transcript.path)
        if is_excluded(self._context, transcript.folder):
            return None
        if self.state.is_forgotten(bookmark.record_id):
            return None
        if bookmark.is_at_end(transcript.size, transcript.modified):
            unchanged = Progress.load(bookmark.progress)
            return unchanged.thread if unchanged else None
        latest = self._latest_bookmark(transcript, bookmark)
        before, progress = self._read_on(transcript, bookmark, latest, deadline)
        with self.state.locked():
            current = self.state.bookmark(transcript.path)
            if (now_latest := self._latest_bookmark(transcript, current)) != latest:
                # Another process captured it meanwhile, so go on from where that one stopped.
                before, progress = self._read_on(transcript, current, now_latest, deadline)
            old = now_latest._replace(transcript=current.transcript)
            return self._keep(transcript, old, before, progress)

    def read_again(self, transcript: Transcript, deadline: Deadline) -> None:
        """Go on with a second reading. It replaces the first once whole, but never a hand edit."""
        bookmark = self.state.bookmark(transcript.path)
        is_at_end = bookmark.is_at_end(transcript.size, transcript.modified)
        if not (bookmark.progress and bookmark.needs_second_reading and is_at_end):
            return
        if is_excluded(self._context, transcript.folder):
            return
        latest = self._latest_bookmark(transcript, bookmark)
        if not (latest.needs_second_reading or self._is_edited(bookmark)):
            # Another file of this session has been read again, so this one adds to that.
            self.state.drop(bookmark)
            self.thread_of(transcript, deadline)
            return
        second = Progress.load(bookmark.progress.get("second_reading"))
        if not self._is_edited(bookmark):
            second = self._read(transcript, second, deadline, may_skip=False)
        with self.state.locked():
            if self.state.bookmark(transcript.path) != bookmark:
                return
            if not second or self._is_edited(bookmark):
                note: Dumped = {"is_whole": True, "second_reading": None}
            elif not second.caught_up:
                note = {"second_reading": second.dump()}
            else:
                self._keep(transcript, bookmark, None, second)
                return
            self.state.keep(bookmark._replace(progress=bookmark.progress | note))

    def _is_edited(self, bookmark: Bookmark) -> bool:
        if not bookmark.record_path:
            return False
        session = self.sessions.get(bookmark.record_id)
        return session.is_edited if session else self.sessions.has_file(bookmark.record_path)

    def _latest_bookmark(self, transcript: Transcript, own: Bookmark) -> Bookmark:
        """A session's thread is with whichever of its files was captured last."""
        key = own.record_id or record_id(transcript.client, transcript.session)
        latest = self.state.latest_bookmark(key)
        return latest if latest and latest.progress and latest.record_path else own

    def _read_on(
        self, transcript: Transcript, own: Bookmark, latest: Bookmark, deadline: Deadline
    ) -> tuple[Progress | None, Progress]:
        """The session's progress before this transcript's new lines, and after them."""
        before = self._progress_at(latest)
        if not before or latest == own:
            return before, self._read(transcript, before, deadline)
        start = copy.deepcopy(before)
        start.begin_anew()
        newer = transcript_at(transcript.client, latest.transcript)
        if place := Progress.load(own.progress):
            start.cursor, start.is_repeating = place.cursor, False
        elif newer and newer.modified > transcript.modified and not self._is_edited(latest):
            # The newer file was found first, but its turns belong after this one's.
            older = self._read(transcript, None, deadline)
            cursor = older.cursor
            older.begin_anew()
            if (both := self._read(newer, older, deadline)).caught_up:
                return before, replace(both, cursor=cursor)
        return before, self._read(transcript, start, deadline)

    def _read(
        self, source: Transcript, start: Progress | None, deadline: Deadline, may_skip: bool = True
    ) -> Progress:
        excluded = self._context.settings.capture.excluded_folders()
        return read_on(source._replace(excluded=excluded), start, deadline, may_skip=may_skip)

    def _progress_at(self, bookmark: Bookmark) -> Progress | None:
        progress, path = Progress.load(bookmark.progress), bookmark.record_path
        if not (progress and path):
            return progress
        if session := self.sessions.get(bookmark.record_id):
            return Progress.load(with_text(progress.dump(), session))
        if self.sessions.has_file(path):
            raise ToolError(f"The session record {path} cannot be used. Mend it or delete it.")
        return None

    def _keep(
        self, transcript: Transcript, old: Bookmark, before: Progress | None, progress: Progress
    ) -> Thread | None:
        if before:
            progress = Progress.load(without_repeats(progress.dump(), before.dump())) or progress
        thread = progress.thread
        key = record_id(thread.client, thread.session_id) if thread.session_id else old.record_id
        path = old.record_path if key == old.record_id else ""
        bookmark = old._replace(record_id=key, record_path=path)
        if bookmark.record_path and self.sessions.is_deleted(key, bookmark.record_path):
            self.state.mark_forgotten(key)
        if self.state.is_forgotten(key):
            self.state.forget_text(bookmark)
            self.state.erase_traces()
            return None
        now = self.state.now_at_least()
        if not thread.last_active or thread.last_active > now + CLOCK_MARGIN:
            thread.last_active = min(now, datetime.fromtimestamp(transcript.modified, UTC))
        size = transcript.size if progress.caught_up else 0
        bookmark = bookmark._replace(size=size, modified=transcript.modified)
        is_expired = thread.last_active < expiry_cutoff(self._context) and not path
        if is_expired and progress.caught_up:
            self.state.keep(bookmark._replace(progress=None))
            return None
        has_news = not (before and before.thread == thread and path)
        if has_news and thread.session_id and (thread.turns or path) and not is_expired:
            session = self.sessions.save(
                self.vault.namespace(),
                thread.started or thread.last_active,
                fields_of(thread) | self._known_here(thread, thread.last_active),
                parts_of(thread),
                parts_of(before.thread) if before else {},
            )
            self.saved.append(session)
            bookmark = bookmark._replace(record_path=session.record.path)
        dumped = without_text(progress.dump()) if bookmark.record_path else progress.dump()
        self.state.keep(bookmark._replace(progress=dumped))
        return thread

    def _known_here(self, thread: Thread, last_active: datetime) -> dict[str, Value]:
        """The fields that a transcript may lack. One that is not known keeps its earlier value."""
        branch, commit, checkout = thread.branch, thread.commit, self.vault.checkout
        is_recent = datetime.now(UTC) - last_active < RECENT
        own = checkout.holding(Path(thread.folder)) if checkout else None
        is_on_branch = own and branch in ("", own.branch)
        if own and is_on_branch and is_recent:
            branch, commit = own.branch, own.commit
        offered = Offered(self._context.host.places.home, thread.session_id).ids()
        fields: dict[str, Value] = {"branch": branch, "commit": commit, "offered": offered}
        if own and thread.changed_files and not thread.last_commit:
            # Whatever follows this commit was made after the session stopped.
            fields["last_commit"] = own.commit if is_on_branch else own.tip(branch)
        return {name: value for name, value in fields.items() if value}


def fields_of(thread: Thread) -> dict[str, Value]:
    """The frontmatter of a thread's record."""
    request = next((turn.request for turn in thread.turns if turn.request.strip()), "")
    fields: dict[str, Value] = {
        "id": record_id(thread.client, thread.session_id),
        "title": one_line(request, TITLE_CHARS) or f"A {thread.client} session",
        "agent": thread.client,
        "session": thread.session_id,
        "folder": thread.folder,
        "last_active": thread.last_active,
        "ending": thread.ending,
        "last_line": thread.last_line or None,
        "last_commit": thread.last_commit or None,
        "changed_files": [name for name in thread.changed_files if body.EDITED_OUT not in name],
    }
    earlier = thread.changed_files[: thread.earlier_files]
    fields["earlier_files"] = sum(body.EDITED_OUT not in name for name in earlier)
    if body.EDITED_OUT not in thread.unfinished_command:
        fields["unfinished_command"] = thread.unfinished_command
    return fields


def parts_of(thread: Thread) -> body.Parts:
    """The text of a thread's record."""
    parts = {}
    for position, turn in enumerate(thread.turns):
        number = position + 1 + (thread.turns_left_out if position >= FIRST_TURNS else 0)
        if position == FIRST_TURNS and thread.turns_left_out:
            parts[body.LEFT_OUT] = f"{thread.turns_left_out} turn(s) of this long session."
        parts[f"{body.REQUEST} {number}"] = body.quoted(turn.request)
        parts[f"{body.REMARKS} {number}"] = body.quoted("\n".join(turn.remarks))
        parts[f"{body.REPORT} {number}"] = body.quoted(turn.report)
        parts[f"{body.CONCLUSION} {number}"] = body.quoted(turn.conclusion)
        if turn.was_cut_short:
            parts[f"{body.CUT_SHORT} {number}"] = "The next request came before the answer."
    if proposal := thread.proposal:
        status = body.PROPOSAL_STATUSES[proposal.status]
        parts[f"{body.PROPOSAL} {proposal.turn}"] = f"{status}\n\n{body.quoted(proposal.text)}"
    parts[body.CHANGED_FILES] = body.as_code("\n".join(thread.changed_files))
    for number, failure in enumerate(thread.failures, 1):
        parts[f"{body.FAILURE} {number}"] = _failure(failure)
    parts[body.LAST_PASSED] = body.quoted(thread.last_passed)
    parts[body.PLAN] = "\n".join(map(_step, thread.plan))
    return {heading: text for heading, text in parts.items() if text}


def _failure(failure: Failure) -> str:
    outcome = body.PASSED_LATER if failure.passed_later else body.NEVER_PASSED
    fix = f"{body.SEE_FIX}{failure.fixed_in_turn}." if failure.fixed_in_turn else ""
    blocks = (
        body.quoted(failure.command),
        body.as_code(failure.output),
        f"{body.RAN_IN_TURN}{failure.turn}." if failure.turn else "",
        body.EDITS_SINCE if failure.has_edits_since else "",
        "\n".join(body.REPAIR + command for command in failure.repairs),
        outcome,
        fix,
    )
    return "\n\n".join(filter(None, blocks))


def _step(step: PlanStep) -> str:
    box = body.DONE_STEP if step.status == "completed" else body.OPEN_STEP
    mark = body.IN_PROGRESS if step.status == "in_progress" else ""
    return box + one_line(step.text) + mark
