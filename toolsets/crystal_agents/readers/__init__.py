"""One reader for each client whose transcripts we know. Hooks that read none import none.

Here are the tools that several clients have, under much the same names and arguments.
"""

import re
from collections.abc import Iterator

from crystal_agents import events
from crystal_agents.cleaning import without_blocks
from crystal_agents.events import Event
from crystal_agents.reading import Record, tables, text
from crystal_agents.settings import first_text
from crystal_agents.shell_edits import shell_edits

PATCHED_FILE = r"(?m)^\*\*\* (?:Add|Update|Delete) File: (.+)"

REFERENCED_FILES = "--- Content from referenced files ---"
"""Gemini CLI and Qwen Code append this, and the files that a prompt names."""

MAX_NAME_CHARS = 400
_SAVING_TOOL = r"crystal.*[-_.](remember|create_handoff|save_context|(task|memory)[-_]write)$"
_EDITORS = (
    *("write", "writefile", "edit", "editor", "strreplace", "searchreplace"),
    *("delete", "deletefile"),
)


def is_saving_tool(name: str) -> bool:
    """Whether this is one of our tools that save, under any client's prefix."""
    return bool(re.search(_SAVING_TOOL, name[:MAX_NAME_CHARS]))


def path_in(arguments: Record) -> str:
    return first_text(arguments, "path", "filePath", "file_path", "relativeWorkspacePath")


def refusal(tool: str, arguments: Record, words: str = "") -> Event:
    subject = first_text(arguments, "command") or path_in(arguments) or tool
    return events.Refusal(subject=subject, words=words)


def command_events(
    call_id: str | None, command: str, output: str, failed: bool, folder: str
) -> Iterator[Event]:
    yield events.Command(call_id=call_id, text=command, output=output, failed=failed)
    yield from shell_edits(command, folder, failed=failed)


def outcomes(tool: str, arguments: Record) -> Iterator[Event]:
    """What a call that succeeded did, unless it ran a command."""
    name = tool.lower().replace("_", "")
    if name in _EDITORS:
        yield text_edit(path_in(arguments), arguments)
    elif name == "multiedit":
        for file in tables(arguments, "files") or [arguments]:
            yield from (text_edit(path_in(file), edit) for edit in tables(file, "edits"))
    elif name == "applypatch":
        yield from patch_edits(first_text(arguments, "patchText", "patch", "input"))
    elif name == "todowrite" and not arguments.get("merge"):
        yield todo_list(tables(arguments, "todos"))
    elif is_saving_tool(tool):
        yield events.Save()


def todo_list(todos: list[Record], wording: str = "content") -> Event:
    return events.Plan(steps=[(text(todo, wording), text(todo, "status")) for todo in todos])


def patch_edits(patch: str) -> Iterator[Event]:
    _, *parts = re.split(PATCHED_FILE, patch)
    for file, diff in zip(parts[::2], parts[1::2], strict=True):
        moved_to = diff.partition("\n*** Move to: ")[2].partition("\n")[0]
        yield diff_edit(file.strip(), diff, moved_to.strip())


def diff_edit(file: str, diff: str, moved_to: str) -> Event:
    added = [line[1:] for line in without_blocks(diff).splitlines() if line.startswith("+")]
    return events.Edit(path=file, added_lines=added, moved_to=moved_to)


def text_edit(path: str, change: Record) -> Event:
    old = first_text(change, "old_string", "oldString", "old_text")
    new = first_text(change, "new_string", "newString", "new_text", "content", "contents")
    return events.Edit(path=path, added_lines=lines_added(old, new))


def lines_added(old: object, new: object) -> list[str]:
    """The lines of an edit's new text that its old text lacks. Either may be missing."""
    before = set(old.splitlines()) if isinstance(old, str) else set()
    lines = without_blocks(new).splitlines() if isinstance(new, str) else []
    return [line for line in lines if line not in before]
