"""The files that a shell command changed, where it plainly names them. Nothing is run."""

import os
import re
from collections.abc import Iterator
from itertools import dropwhile

from crystal_agents.events import Edit
from crystal_agents.shell import native_path, simple_commands, unquoted

_MAY_WRITE = re.compile(r">(?!&| ?/dev/)|\b(?:sed|perl|tee|mv|cp|rm|touch) ")
_COMPUTED = re.compile(r"[$`*?{\n]|^~|^\d*$")
_UNKNOWN_FOLDER, _LONGEST_PATH = "$PWD", 1000
_SCRATCH = ("/dev/", "/tmp/", "/private/tmp/", "/var/folders/", "/var/tmp/")


def shell_edits(command: str, folder: str, *, failed: bool) -> Iterator[Edit]:
    """`folder` is where it began. Of one that failed, only here-documents count as written."""
    if not _MAY_WRITE.search(command):
        return
    start = os.path.join(os.path.normcase(folder), "")
    printed: list[str] = []
    for part in simple_commands(command):
        words = list(map(unquoted, dropwhile(lambda word: word in ("sudo", "git"), part.words)))
        given = (printed if part.after == "|" else []) + part.document
        printed = _printed(words, given)
        if words[:1] == ["cd"]:
            target = words[1] if words[1:] else "~"
            folder = os.path.join(folder, native_path(target))
            if target.startswith(("~", "-")) or len(folder) > _LONGEST_PATH:
                folder = _UNKNOWN_FOLDER
        elif given or not failed:
            for edit in _edits(words, part.targets, printed):
                names = [edit.path, edit.moved_to] if edit.moved_to else [edit.path]
                joined = [os.path.join(folder, native_path(name)) for name in names]
                paths = list(map(os.path.normpath, joined))
                # A file that is moved in from a scratch folder is simply a changed one.
                kept = [path for path in paths if not _is_scratch(path, start)]
                if kept and not any(map(_COMPUTED.search, names + joined)):
                    edit.path, edit.moved_to = kept[0], "".join(kept[1:])
                    yield edit


def _is_scratch(path: str, workspace: str) -> bool:
    as_written = os.path.splitdrive(path)[1].replace(os.sep, "/")
    is_ours = os.path.normcase(path).startswith(workspace)
    return "/.git/" in as_written or (as_written.startswith(_SCRATCH) and not is_ours)


def _printed(words: list[str], given: list[str]) -> list[str]:
    """`given` are the lines on its standard input."""
    if words[:1] in (["echo"], ["printf"]):
        return " ".join(words[1:]).splitlines()
    return given if words[:1] in (["cat"], ["tee"]) else []


def _edits(words: list[str], targets: list[str], printed: list[str]) -> Iterator[Edit]:
    program, *arguments = words or [""]
    if program == "[[":
        return  # There, ">" compares.
    options = [word for word in arguments if word.startswith("-")]
    files = [word for word in arguments if word and not word.startswith("-")]
    for target in targets + (files if program == "tee" else []):
        yield Edit(path=target, added_lines=printed)
    if any(re.fullmatch(r"-[fv]*[rRa][a-z]*|--recursive|--cached", option) for option in options):
        return  # Whole folders, whose files it does not name.
    if program in ("sed", "perl") and any(re.match(r"-[Enp0]*i|--in-place", o) for o in options):
        # The scripts come first: one, or one for each option that asks for one.
        scripts = sum(bool(re.fullmatch(r"-\w*[ef]", option)) for option in options) or 1
        yield from (Edit(path=file, added_lines=[]) for file in files[scripts:])
    elif program in ("rm", "touch"):
        yield from (Edit(path=file, added_lines=[]) for file in files)
    elif program in ("mv", "cp") and len(files) > 1:
        *sources, place = files
        is_folder = len(sources) > 1 or place.endswith(("/", "."))
        for source in sources:
            target = os.path.join(place, os.path.basename(source)) if is_folder else place
            if program == "mv":
                yield Edit(path=source, added_lines=[], moved_to=target)
            else:
                yield Edit(path=target, added_lines=[])
