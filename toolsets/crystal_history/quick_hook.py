"""Answering `crystal-host hook` at a prompt, a file or a command, without loading the host.

It reads the host's snapshot and the index, and writes only to the session's state. Whenever the
host might answer otherwise, or has work to do, this returns and the host runs in the same process.
"""

import _thread
import gc
import os
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from functools import cache, partial
from pathlib import Path

from crystal_agents.cleaning import without_private
from crystal_agents.client import EVENTS
from crystal_agents.hook_input import (
    GIVE_UP_SECONDS,
    RESUMED_AFTER_SECONDS,
    UNNAMED_CLIENT,
    HookInput,
    hook_format_of,
    json_on_stdin,
    parse_hook_input,
)
from crystal_history import suggestions
from crystal_history.snapshot import Key, Past, Search, has_quick_path, load_snapshot
from crystal_host.home.repository import git_root, is_below_any
from crystal_host.util.text import well_formed
from crystal_records.model.reach import RepoNames
from crystal_records.model.record import Record
from crystal_records.model.where import Where
from crystal_records.search import candidates
from crystal_records.sessions.state import Offered, State, is_reminder_due
from crystal_records.storage.folder.queries import Reader, SqliteIndex


class NeedsHost(Exception):
    """Only the full host can answer."""


def answer_if_possible(arguments: Sequence[str]) -> None:
    """End the process with the hook's answer, or return. `arguments` are those after `hook`."""
    # The process ends in a moment, so collecting garbage would only cost time.
    gc.disable()
    handed_over = _thread.allocate_lock()
    handed_over.acquire()
    _thread.start_new_thread(_give_up_unless, (handed_over,))
    try:
        answer = _answer(arguments)
    except Exception:
        # The host also mends or reports whatever went wrong here, such as a damaged index.
        handed_over.release()
        return
    with suppress(OSError):
        if answer:
            print(answer, flush=True)
    os._exit(0)


def _give_up_unless(handed_over: _thread.LockType) -> None:
    if not handed_over.acquire(timeout=GIVE_UP_SECONDS):
        os._exit(0)


def _answer(arguments: Sequence[str]) -> str:
    event, options = arguments[0], _options(arguments[1:])
    if event not in EVENTS:
        raise NeedsHost
    given = parse_hook_input(options["--client"], event, json_on_stdin())
    if not given.events:
        return ""
    if not (has_quick_path(given) and given.session):
        raise NeedsHost
    home = Path(os.path.realpath(os.path.expanduser(options["--home"])))
    folder = (given.folder or Path.cwd()).resolve()
    key = Key(home, git_root(folder) or folder, given.client, options["--profile"])
    if not (snapshot := load_snapshot(key)):
        raise NeedsHost
    if given.failure:
        return given.answer(_known_fix(key, snapshot.past, given)) if snapshot.past else ""
    may_be_start = "session-start" in given.events
    is_captured = snapshot.captures and "prompt" in given.events
    if may_be_start or is_captured:
        state = State(home)
        # Handing over undoes the note, so the host still sees a session that starts.
        with state.transaction():
            if may_be_start and not state.note_activity(given.session, RESUMED_AFTER_SECONDS):
                raise NeedsHost
            if is_captured and _capture_has_work(state, given):
                raise NeedsHost
    return given.answer(_suggest(key, snapshot.search, given)) if snapshot.search else ""


def _options(words: Sequence[str]) -> dict[str, str]:
    """Those that `install` writes for a local home, read without click."""
    home = os.environ.get("CRYSTAL_HOME", "").strip()
    known = {"--client": UNNAMED_CLIENT, "--profile": "full", "--home": home}
    options = known | dict(zip(words[::2], words[1::2], strict=True))
    if options.keys() != known.keys() or not options["--home"].strip():
        raise NeedsHost
    return options


def _capture_has_work(state: State, given: HookInput) -> bool:
    """Whether capture would note or say anything at this prompt."""
    if given.subagent or not given.transcript:
        return False
    presence = state.presence(given.client, given.session)
    if not presence or presence.pid != os.getppid():
        return True
    if not given.transcript.exists():
        # Only a reader can tell whether a session in a shared file has changed.
        return given.transcript.parent.is_file()
    bookmark, status = state.bookmark(given.transcript), given.transcript.stat()
    if not bookmark.is_at_end(status.st_size, status.st_mtime):
        return True
    if not bookmark.progress:
        return False
    thread = bookmark.progress["thread"]
    has_compacted = thread["compactions"] > presence.compactions_answered
    if has_compacted and not hook_format_of(given.client).hook_after_compaction:
        return True
    return is_reminder_due(presence, thread["changed_files"], thread["actions_since_save"])


def _suggest(key: Key, search: Search, given: HookInput) -> str:
    prompt = well_formed(suggestions.both_ends(without_private(given.prompt).strip()))
    paths = suggestions.paths_in(key.workspace, given.files)
    if not (paths if given.files else prompt):
        return ""
    if not (records := _bearing_on(search, prompt, paths)):
        return ""
    session = suggestions.Suggestions(
        key.home,
        given.client,
        given.session,
        given.subagent,
        given.transcript,
        hook_format_of(given.client).context_room,
        search.has_recall,
    )
    head = suggestions.FOR_FILES if paths else suggestions.FOR_PROMPT
    return session.tell(head, records, partial(_checked, key, search))


def _bearing_on(search: Search, prompt: str, paths: list[str]) -> list[Record]:
    with closing(Reader(search.vault, search.index_folder)) as reader:
        if not reader.is_complete():
            raise NeedsHost
        index = SqliteIndex(reader)
        if paths:
            where = Where(**search.file_filter)
            naming = candidates.naming(index, where, paths, suggestions.MAX_NAMING)
            records = suggestions.citing(naming, paths)
        else:
            from crystal_records.search.ranking import rank

            hits = rank(index, Where(**search.prompt_filter), prompt, suggestions.MAX_AT_ONCE)
            records = suggestions.strong_matches(hits, prompt)
        # A hand edit may have made one of them private.
        if not reader.agrees_with_files(index.loaded):
            raise NeedsHost
    return records


def _known_fix(key: Key, past: Past, given: HookInput) -> str:
    # Most hooks follow no failure.
    from crystal_history.fixes import Fixes
    from crystal_history.index import index_file, open_index

    kept_since = max(time.time() - past.keep_days * 86400, 0)
    oldest = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(kept_since))
    where, stack = Where(**past.summary_filter), ExitStack()

    @cache
    def reader_of(root: str, index_folder: str) -> Reader:
        reader = stack.enter_context(closing(Reader(root, index_folder)))
        if not reader.is_complete():
            raise NeedsHost
        return reader

    @cache
    def summary_of(record_id: str) -> Record | None:
        for store in past.stores:
            index = SqliteIndex(reader := reader_of(*store))
            for summary in index.listed(where.but(id=record_id), "newest", 1, 0):
                if not reader.agrees_with_files(index.loaded):
                    raise NeedsHost
                is_excluded = is_below_any(summary.text("folder"), past.excluded)
                return None if is_excluded or summary.text("last_active") < oldest else summary
        return None

    with stack, open_index(index_file(key.home)) as index:
        fixes = Fixes(index, Path(past.folder), past.namespaces, summary_of, key.workspace)
        return fixes.tell(given.failure, Offered(key.home, given.session, given.subagent))


def _checked(key: Key, search: Search, records: list[Record]) -> list[Record]:
    # Most hooks have nothing to say.
    from crystal_records.staleness.checkout import Checkout
    from crystal_records.staleness.marks import all_checked

    checkout = Checkout.holding(key.workspace)
    records = all_checked(checkout, records, RepoNames(*search.repo_names).are_in)
    if checkout and any("adopted_from" in record.fields for record in records):
        from crystal_records.staleness.dead_claims import HOOK_SECONDS, DeadClaims

        return list(map(DeadClaims(checkout, key.home, HOOK_SECONDS, {}).marked, records))
    return records
