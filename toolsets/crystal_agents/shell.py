"""Splitting a shell command into its simple commands. Nothing is run or expanded."""

import re
import sys
from functools import lru_cache
from typing import NamedTuple

# Patterns are compiled on first use, since hooks import this module.
_QUOTED = r"""'[^']*+'|"(?>(?:[^"\\]++|\\[\s\S])*)"|\\."""
_BRACKETS = rf"""\((?>(?:{_QUOTED}|[^'"\\()]++|\([^()]*+\))*)\)"""
# What `$(...)` runs is a part of its word.
_WORD = rf"""(?>(?:{_QUOTED}|[$<>]{_BRACKETS}|[^\s'"\\;&|<>()$]++|\$)+)"""
_TOKEN = (
    rf"#.*|(?P<arrow>(?:[\d&]?>>?|<+)(?!\()&?)[ \t]*(?P<file>{_WORD})?"
    rf"|(?P<operator>[;&|()\n])(?:(?<=\|)&)?|(?P<word>{_WORD})"
)
_HEREDOC = r"""(?<!<)<<-? ?\\?(['"]?)(\w[\w-]{0,60})\1"""
_KEYWORDS = frozenset(("if", "then", "elif", "else", "while", "until", "do", "time", "!", "{"))


class SimpleCommand(NamedTuple):
    after: str
    """The operator that leads to it, such as `&&` or `|`. Empty for the first."""

    words: list[str]
    """As they were typed, without redirections."""

    targets: list[str]
    """The files that its output is sent to."""

    document: list[str]
    """The lines of its here-document."""

    @property
    def text(self) -> str:
        return " ".join(" ".join(self.words).split())


@lru_cache(256)
def simple_commands(command: str) -> list[SimpleCommand]:
    script, documents = _without_heredocs(command)
    found, current = [], SimpleCommand("", [], [], [])
    for token in re.finditer(_TOKEN, re.sub(r"\\\r?\n", " ", script) + "\n"):
        arrow, file, operator, word = token.groups("")
        if word and (current.words or word not in _KEYWORDS):
            current.words.append(word)
        elif arrow == "<<":
            current.document.extend(documents.get(file, ()))
        elif file and arrow.endswith(">"):
            current.targets.append(unquoted(file))
        elif operator and (current.words or current.targets):
            found.append(current)
            current = SimpleCommand(operator.strip("()"), [], [], [])
        elif operator in (";", "&", "|") or (operator == "\n" and found and not current.after):
            current = current._replace(after=current.after + operator)
    return found


def unquoted(word: str) -> str:
    return re.sub(_QUOTED, lambda part: part[0] if part[0][0] == "\\" else part[0][1:-1], word)


def native_path(word: str) -> str:
    """On Windows, most clients run commands in Git Bash, which writes `C:/work` as `/c/work`."""
    return re.sub(r"^/([a-zA-Z])(?:/|$)", r"\1:/", word) if sys.platform == "win32" else word


def _without_heredocs(command: str) -> tuple[str, dict[str, list[str]]]:
    """Each gives way to a number, under which its lines are returned."""
    script: list[str] = []
    documents: dict[str, list[str]] = {}
    lines = command.split("\n")
    present, rest = set(map(str.strip, lines)), iter(lines)
    for line in rest:
        opening = re.search(_HEREDOC, line)
        # `1 << n` opens none, but a command that was cut short may lack its `EOF`.
        if opening and (opening[2] in present or opening[2].isupper()):
            number = str(len(documents))
            line = f"{line[: opening.start()]}<<{number}{line[opening.end() :]}"
            documents[number] = []
            for inner in rest:
                if inner.strip() == opening[2]:
                    break
                documents[number].append(inner)
        script.append(line)
    return "\n".join(script), documents
