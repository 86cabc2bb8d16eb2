"""Telling a session, unasked, of the memories that bear on a prompt or on a file."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from crystal_host import Context, locked, one_line
from crystal_records import Record, briefing_lines, record_lines
from crystal_records.fence import fenced, inert_lines
from crystal_records.model.adopted import is_loaded_by
from crystal_records.model.record import SESSION_TYPE, USER_NAMESPACE
from crystal_records.sessions.offered import Offered
from crystal_session import summary
from crystal_session.repo_view import RepoView
from crystal_session.selection import CHORE, LESSONS
from crystal_session.strong_matches import strong_matches

MAX_AT_ONCE, MAX_IN_SESSION = 3, 20
TEXT_CHARS = 500
MAX_NAMING = 100

FOR_PROMPT = "crystal-host: these saved memories may bear on this request."
FOR_FILES = "crystal-host: these saved memories cite a file that you just used."


class Teller:
    def __init__(self, call: Context, room: int, subagent: str, transcript: str) -> None:
        """`room` is in bytes, which no client's measure of a text exceeds."""
        self._call, self._room = call, room
        # A subagent has a context of its own, so what it is told is still news to its parent.
        self._offered = Offered(call.host, f"{call.session_id}/{subagent}".removesuffix("/"))
        self._transcript = Path(transcript) if transcript and not subagent else None
        self._view = RepoView(call, None, None)
        self._view.vault.glance(min(call.deadline.remaining() / 2, 2))
        self._where = self._view.current(
            also_in=[USER_NAMESPACE],
            not_kinds=["task", "handoff", "receipt"],
            not_types=[summary.TYPE, CHORE, SESSION_TYPE],
        )

    def about_prompt(self, prompt: str) -> str:
        # Loading the model would take a hook's own process longer than a prompt should wait.
        hits = strong_matches(self._view.vault, self._where, prompt, self._call.host.serving)
        passages = {hit.record.id: hit.passage for hit in hits}

        def excerpt(record: Record) -> str:
            return record.content if len(record.content) <= TEXT_CHARS else passages[record.id]

        return self._told(FOR_PROMPT, [hit.record for hit in hits], excerpt)

    def about_files(self, files: Sequence[str]) -> str:
        vault = self._view.vault
        root = Path(
            os.path.realpath(vault.checkout.root if vault.checkout else self._call.workspace)
        )
        real = (Path(os.path.realpath(file)) for file in files)
        paths = {path.relative_to(root).as_posix() for path in real if path.is_relative_to(root)}
        # A user-wide memory's `README.md` is not this repo's.
        where = replace(self._where, types=LESSONS, also_in=())
        naming = vault.naming(where, sorted(paths), MAX_NAMING)
        citing = [record for record in naming if paths.intersection(record.files)]
        citing.sort(key=lambda record: (record.importance, record.order), reverse=True)
        return self._told(FOR_FILES, citing, lambda record: record.content)

    def _told(self, head: str, records: list[Record], excerpt: Callable[[Record], str]) -> str:
        if not (news := self._view.vault.checked(self._news(records))):
            return ""
        # A client runs the hooks of parallel tool calls at once.
        with locked(self._call.host.places.state / "offered.lock", self._call.deadline):
            news = self._news(news)
            while news and len((text := self._text(head, news, excerpt)).encode()) > self._room:
                news.pop()
            if not news:
                return ""
            self._offered.add(record.id for record in news)
        return text

    def _news(self, records: list[Record]) -> list[Record]:
        """The first few that the model does not have, as far as the session's limit allows."""
        known, offered = self._offered.in_context(), set(self._offered.ids())
        records = [record for record in records if known.isdisjoint((record.id, record.code))]
        seen = self._offered.in_transcript(self._transcript, [record.id for record in records])
        news = []
        for record in records:
            is_known = record.id in seen or is_loaded_by(record, self._call.client)
            if not is_known and len(offered | {record.id}) <= MAX_IN_SESSION:
                offered.add(record.id)
                news.append(record)
        return news[:MAX_AT_ONCE]

    def _text(self, head: str, records: list[Record], excerpt: Callable[[Record], str]) -> str:
        entries = (
            f"{briefing_lines.memory_title(record, with_type=True)}\n"
            f"{one_line(excerpt(record)[: 4 * TEXT_CHARS], TEXT_CHARS)}"
            for record in records
        )
        lines = [line for entry in entries for line in inert_lines(entry)]
        more = "Use recall with a code for full content." if self._call.listed("recall") else ""
        parts = (head, fenced("\n".join(lines)), record_lines.stale_advice(records), more)
        return "\n".join(filter(None, parts))
