"""The files that a shell command changed, where it plainly names them. Nothing is run."""

import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from crystal_agents.events import Edit

_MAY_WRITE = re.compile(r">(?!&| ?/dev/)|\b(?:sed|perl|tee|mv|cp|rm|touch) ")
_HEREDOC = re.compile(r"""(?<!<)<<-? ?\\?(['"]?)([A-Za-z_][\w-]{0,60})\1""")
_QUOTED = r"""'[^']*+'|"(?>(?:[^"\\]++|\\.)*)"|\\."""
_TOKEN = re.compile(
    rf"""(?s)#[^\n]*|[\d&]?>>?&?|<+|[;&|()\n]|(?>(?:{_QUOTED}|[^\s'"\\;&|<>()]++)+)"""
)
_SEPARATORS = (";", "&", "|", "(", ")", "\n")
_PREFIXES = ("sudo", "git", "then", "do", "else", "{")
_COMPUTED = re.compile(r"[$`*?{\n]|^~|^\d*$")
_UNKNOWN_FOLDER, _LONGEST_PATH = "$PWD", 1000
_SCRATCH = ("/dev/", "/tmp/", "/private/tmp/", "/var/folders/", "/var/tmp/")


class _Step(NamedTuple):
    words: list[str]
    targets: list[str]
    """Where its output is redirected."""
    lines: list[str]
    """Its here-document, or that of the step which is piped to it."""


def shell_edits(command: str, folder: str, *, failed: bool) -> Iterator[Edit]:
    """`folder` is where it began. Of one that failed, only here-documents count as written."""
    if not _MAY_WRITE.search(command):
        return
    start = os.path.join(folder, "")
    for step in _steps(command):
        if step.words[:1] == ["cd"]:
            target = step.words[1] if step.words[1:] else "~"
            folder = os.path.join(folder, target)
            if target.startswith(("~", "-")) or len(folder) > _LONGEST_PATH:
                folder = _UNKNOWN_FOLDER
        elif step.lines or not failed:
            for edit in _edits(step):
                names = [edit.path, edit.moved_to] if edit.moved_to else [edit.path]
                joined = [os.path.join(folder, name) for name in names]
                paths = list(map(os.path.normpath, joined))
                # A file that is moved in from a scratch folder is simply a changed one.
                kept = [path for path in paths if not _is_scratch(path, start)]
                if kept and not any(map(_COMPUTED.search, names + joined)):
                    edit.path, edit.moved_to = kept[0], "".join(kept[1:])
                    yield edit


def _is_scratch(path: str, workspace: str) -> bool:
    return "/.git/" in path or (path.startswith(_SCRATCH) and not path.startswith(workspace))


def _steps(command: str) -> Iterator[_Step]:
    script, documents = _without_heredocs(command)
    tokens = iter([*_TOKEN.findall(script.replace("\\\n", " ")), ";"])
    step = _Step([], [], [])
    for token in tokens:
        if token in _SEPARATORS:
            yield step
            step = _Step([], [], list(_printed(step)) if token == "|" else [])
        elif token.startswith("<"):
            step.lines.extend(documents.get(next(tokens, ""), ()))
        elif re.fullmatch(r"[\d&]?>>?&?", token):
            target = next(tokens, "")
            if not token.endswith("&") and target not in _SEPARATORS:
                step.targets.append(_unquoted(target))
        elif not token.startswith("#") and (step.words or token not in _PREFIXES):
            step.words.append(_unquoted(token))


def _without_heredocs(command: str) -> tuple[str, dict[str, list[str]]]:
    """Each gives way to a name, under which its lines are returned."""
    script: list[str] = []
    documents: dict[str, list[str]] = {}
    lines = iter(command.split("\n"))
    for line in lines:
        if not (opening := _HEREDOC.search(line)):
            script.append(line)
            continue
        name = f"document{len(documents)}"
        script.append(f"{line[: opening.start()]}<<{name}{line[opening.end() :]}")
        documents[name] = []
        for inner in lines:
            if inner.strip() == opening[2]:
                break
            documents[name].append(inner)
    return "\n".join(script), documents


def _unquoted(word: str) -> str:
    return re.sub(_QUOTED, lambda part: part[0] if part[0][0] == "\\" else part[0][1:-1], word)


def _printed(step: _Step) -> list[str]:
    if step.words[:1] in (["echo"], ["printf"]):
        return " ".join(step.words[1:]).splitlines()
    return step.lines if step.words[:1] in (["cat"], ["tee"]) else []


def _edits(step: _Step) -> Iterator[Edit]:
    program, *arguments = step.words or [""]
    if program in ("[[", "if", "while"):
        return  # There, ">" may compare.
    options = [word for word in arguments if word.startswith("-")]
    files = [word for word in arguments if word and not word.startswith("-")]
    for target in step.targets + (files if program == "tee" else []):
        yield Edit(path=target, added_lines=_printed(step))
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
