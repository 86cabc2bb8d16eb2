"""Reads Cursor's chats: the editor's from its database, and the CLI's from their transcripts.

The database also holds the person's login, so every query names the keys that it wants.
"""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from crystal_agents import events
from crystal_agents.clients.cursor import database_file, slug
from crystal_agents.events import Event, Transcript, Unreadable
from crystal_agents.json_lines import records_in_file
from crystal_agents.readers import command_events, lines_added, outcomes, path_in, refusal
from crystal_agents.reading import Record, json_object, prose, table, tables, text, time_at, time_of
from crystal_agents.settings import dig, first_text, small_file
from crystal_agents.shell_edits import shell_edits
from crystal_agents.whole_sessions import Query, WholeReader, database, named_by_content

_ROW = "SELECT value FROM cursorDiskKV WHERE key = ?"
# A row gets a new number whenever it is written, and the index of keys alone can tell.
_VERSION = """
    SELECT max(rowid) FROM cursorDiskKV
    WHERE key > 'bubbleId:' || ?1 || ':' AND key < 'bubbleId:' || ?1 || ';'
"""
_SHELLS = ("run_terminal_cmd", "run_terminal_command_v2")
_TIMES = ("createdAt", "lastUpdatedAt", "conversationCheckpointLastUpdatedAt")


def sessions_in(file: Path, name: str) -> Iterator[Transcript]:
    with database(file) as query:
        for chat, head in _heads(query).items():
            is_wanted = name in ("", chat) and re.fullmatch(r"[\w-]+", chat)
            if is_wanted and (version := query(_VERSION, chat)[0][0]):
                folder = first_text(dig(head, ("workspaceIdentifier", "uri"), dict), "fsPath")
                times = filter(None, (time_at(head.get(key)) for key in _TIMES))
                modified = max((time.timestamp() for time in times), default=0)
                parent = first_text(dig(head, ["subagentInfo"], dict), "parentComposerId")
                yield Transcript("cursor", file / chat, version, modified, folder, chat, parent)


def _heads(query: Query) -> dict[str, Record]:
    """The list of chats. Newer releases keep it in a table of its own."""
    heads = []
    for (value,) in query("SELECT value FROM ItemTable WHERE key = 'composer.composerHeaders'"):
        heads += tables(json_object(value), "allComposers")
    if query("SELECT 1 FROM sqlite_master WHERE name = 'composerHeaders'"):
        for chat, value in query("SELECT composerId, value FROM composerHeaders"):
            heads.append(json_object(value) | {"composerId": chat})
    return {first_text(head, "composerId"): head for head in heads}


def header(path: Path) -> tuple[str, str, str]:
    project = Path(str(path).rpartition("agent-transcripts")[0])
    trusted = text(json_object(small_file(project / ".workspace-trusted")), "workspacePath")
    top = f"{project.name[:1]}:\\" if os.name == "nt" else "/"
    folders = [trusted] if trusted else list(_folders_named(project.name, Path(top)))
    # The editor writes transcripts too. They say less, so each is passed over as a subagent's is.
    parent = ""
    with suppress(OSError, Unreadable):
        parent = next((chat.session for chat in sessions_in(database_file(), path.stem)), "")
    return folders[0] if len(folders) == 1 else "", path.stem, parent


def _folders_named(name: str, below: Path) -> Iterator[str]:
    """A project's name does not tell a hyphen from a slash, so the disk has to."""
    with suppress(OSError):
        for folder in below.iterdir():
            if slug(folder) == name.lower() and folder.is_dir():
                yield str(folder)
            elif name.lower().startswith(f"{slug(folder)}-") and slug(folder) != slug(below):
                yield from _folders_named(name, folder)


class Reader(WholeReader):
    def records(self) -> Iterator[tuple[str, Record]]:
        if self.source.path.suffix == ".jsonl":
            return named_by_content(records_in_file(self.source.path))
        return self._bubbles()

    def _bubbles(self) -> Iterator[tuple[str, Record]]:
        with database(self.source.path.parent) as query:

            def row(key: str) -> Record:
                return next((json_object(value) for (value,) in query(_ROW, key)), {})

            chat = row(f"composerData:{self.source.session}")
            keys = [text(one, "bubbleId") for one in tables(chat, "fullConversationHeadersOnly")]
            rows = [(key, row(f"bubbleId:{self.source.session}:{key}")) for key in keys]
        # The others hold only the model's thoughts.
        bubbles = [(key, one) for key, one in rows if one.get("text") or "toolFormerData" in one]
        for place, (key, bubble) in enumerate(bubbles, 1):
            if place < len(bubbles):
                yield key, bubble | {"ends_turn": bubbles[place][1].get("type") == 1}
            elif chat.get("status") != "generating" or bubble.get("type") == 1 or key != keys[-1]:
                yield key, bubble | {"ends_turn": chat.get("status") == "completed"}
            else:
                yield key, bubble | {"ends_turn": False, "text": ""}  # It may still grow.

    def events_in(self, record: Record) -> Iterator[Event]:
        return self._bubble(record) if "ends_turn" in record else self._line(record)

    def _bubble(self, bubble: Record) -> Iterator[Event]:
        created, words = bubble.get("createdAt"), text(bubble, "text")
        self.time = time_at(created) or time_of(str(created))
        yield events.Activity()
        if bubble.get("type") == 1:
            yield self.request(words)
            return
        if bubble.get("type") != 2:
            raise Unreadable("an unknown kind of message")
        if words:
            yield events.Message(role="agent", text=words)
        yield from self._call(table(bubble, "toolFormerData"))
        yield events.TurnState(ending="answered" if words and bubble["ends_turn"] else "mid-turn")

    def _call(self, call: Record) -> Iterator[Event]:
        tool, call_id, status = text(call, "name"), text(call, "toolCallId"), call.get("status")
        arguments = json_object(call.get("rawArgs")) | json_object(call.get("params"))
        result, more = json_object(call.get("result")), json_object(call.get("additionalData"))
        command = first_text(arguments, "command")
        if tool and (call.get("userDecision") == "rejected" or result.get("rejected")):
            yield refusal(tool, arguments)
        elif tool in _SHELLS and status not in ("completed", "error"):
            yield events.CallStarted(call_id=call_id, kind="command", subject=command)
            return
        elif tool in _SHELLS:
            code = result.get("exitCodeV2") or result.get("exitCode")
            failed = bool(code) or "error" in (status, more.get("status"))
            folder = os.path.join(self.source.folder, text(arguments, "cwd"))
            yield from command_events(call_id, command, text(result, "output"), failed, folder)
        elif status == "completed" and tool in ("edit_file", "edit_file_v2"):
            diff = tables(table(more, "precomputedDiff"), "lines")
            new = "\n".join(text(line, "content") for line in diff if line.get("type") == "added")
            yield events.Edit(path=path_in(arguments), added_lines=lines_added("", new))
        elif status == "completed":
            yield from outcomes(tool, arguments)
        if tool in _SHELLS:
            yield events.CallEnded(call_id=call_id)

    def _line(self, line: Record) -> Iterator[Event]:
        """A transcript has neither times nor results."""
        role, message = text(line, "role"), table(line, "message")
        words = prose(message, "content").replace("[REDACTED]", "").strip()
        yield events.Activity()
        if role == "user":
            query = words.partition("<user_query>")[2].rpartition("</user_query>")[0]
            if query or not words.startswith("<") or words.startswith("<private"):
                yield self.request(query.strip() or words)
        elif role == "assistant":
            if words:
                yield events.Message(role="agent", text=words)
            calls = [block for block in dig(message, ["content"], list) if _is_call(block)]
            for call in calls:
                arguments = json_object(call.get("input")) or {"input": call.get("input")}
                if call.get("name") == "Shell":
                    command = text(arguments, "command")
                    yield from shell_edits(command, self.source.folder, failed=False)
                yield from outcomes(text(call, "name"), arguments)
            yield events.TurnState(ending="mid-turn" if calls else "answered")
        elif line.get("type") != "turn_ended":
            raise Unreadable(f"an unknown record '{role or text(line, 'type')}'")
        elif line.get("status") != "success":
            yield events.TurnState(ending="interrupted" if "abort" in str(line) else "error")


def _is_call(block: object) -> bool:
    return isinstance(block, dict) and block.get("type") == "tool_use"
