"""The files, links, names and tasks that a Markdown text refers to."""

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple
from urllib.parse import unquote

from crystal_agents.instructions import IMPORT
from crystal_records.staleness.task_runners import PACKAGE_MANAGERS, TASK_FILES

Kind = Literal["path", "link", "name", "task", "value", "evidence"]

MAX_LINE_CHARS = 5000

_SILENCER = re.compile(r"(?:<!--|#) *crystal-check: *ignore")
_FENCE = re.compile(r"[ \t>]*(`{3,}+|~{3,}+) *+(\w*+)[^`]*")
_SHELLS = {"", "sh", "bash", "zsh", "shell", "console", "text", "txt", "powershell"}
_ITEM = re.compile(r"\s*(?:[-*+] |\d+[.)] |\|)")
_STARTS_BLOCK = re.compile(rf"{_ITEM.pattern}|\s*(?:[#>]|$)")
_SENTENCE_END = re.compile(r"(?<!e\.g)(?<!i\.e)[.!?](?=\s+[A-Z*`])")
_SPAN = re.compile(r"`([^`]{1,300})`")
_LINK = re.compile(
    r"\]\((?:mdc:)?([^\s()<>]{1,300})(?: \"[^\"]{0,200}\")?\)"
    r"|^ *\[[^\]^]{1,100}\]: +([^\s<>]{1,300})$"
    f"|{IMPORT.pattern}"
)
# Web frameworks name routes `app/(shop)/[id]/page.tsx`. Only history tells those from placeholders.
_PATH = re.compile(r"(?!-|.{300})[\w.@+-]+(?:/[\w.@+-]+|/[\[($][\w.\[\])-]+)*/?")
_PLACE_IN_FILE = re.compile(r"(?::\d|::|#).*")
_NAME = re.compile(
    r"(?:[A-Za-z_]\w*(?:\.|::))*([A-Za-z_]\w{4,80})(?:\(.*\))?(?: ?= ?\S+)?", re.ASCII
)
_COMPOUND = re.compile(r"[a-z][A-Z]|[A-Za-z0-9]_[A-Za-z0-9]")
_TASK = re.compile(
    rf"(?:^|&&|;) *(?:\$ )?(?:[A-Z_]+=\S{{0,99}} ){{0,5}}({'|'.join(TASK_FILES)}) (run )?"
    r"([A-Za-z][\w:.-]*\w)(?=$|[ ;])"
)
_PLACEHOLDER = re.compile(
    r"(?i:(?<![a-z])(?:foo|bar|baz|xxx*|xyz|my|your|some|new|name|path/to|yyyy\w*|nnn*)(?![a-z]))"
    r"|\b(?:[Mm]y|Your|Foo|Xxx)[A-Z]|Name(?:Here|\.|/)|[a-z][XY](?![a-z])|\.\.\.|\b[A-Z]\b|/[\[($]"
)
# A sentence about what has gone is right to name it.
_ABSENT = re.compile(
    r"(?i)\b(?:removed|deleted|retired|renamed|replace[ds]|former(?:ly)?|previously|legacy|old"
    r"|deprecated|no longer|used to|gone|there is no|(?:not|n't) exist)\b"
)
# The rest of the sentence after one of these claims nothing.
_EXAMPLE = re.compile(
    r"(?i)(?<![\w`./-])(?:e\.g|examples?|such as|like|for instance"
    r"|instead of|rather than|not)[ .,:*]"
)
# With one of these, a sentence may name what is yet to be made, or what is elsewhere.
_UNSURE = re.compile(
    r"(?i)\b(?:examples?|if|optional\w*|creat\w+|add|generat\w+|writes?|written|outputs?|produces?"
    r"|saved?|planned|future|will|would|never|no|not|don't|avoid|upstream|repo|branch(?:es)?)\b|→|->"
)


class Reference(NamedTuple):
    line: int
    kind: Kind
    name: str
    """A task's name has its runner before it: `make test`."""

    sentence: str
    is_firm: bool
    """Whether the text plainly says that it exists. If not, only history can show that it did."""

    @property
    def is_path(self) -> bool:
        return self.kind in ("path", "link")


def references_in(text: str) -> list[Reference]:
    found: dict[tuple[int, str], Reference] = {}
    lines, lead_in = text.split("\n"), ""
    for number, block, is_code in _blocks(text):
        for sentence in [block] if is_code else _SENTENCE_END.split(block):
            prose = block.partition("#")[2] if is_code else _LINK.sub(" ", _SPAN.sub(" ", sentence))
            is_sure = not _UNSURE.search(f"{lead_in} {prose}")
            claim = "" if _ABSENT.search(prose) else _EXAMPLE.split(sentence)[0]
            for line, part in enumerate(claim.split("\n"), number):
                for kind, name, is_plain in _in_code(part) if is_code else _in_prose(part):
                    is_firm = is_plain and (is_sure or kind == "link")
                    is_firm = is_firm and not _PLACEHOLDER.search(name)
                    found.setdefault((line, name), Reference(line, kind, name, claim, is_firm))
            number += sentence.count("\n")
        # A heading or a paragraph says what the list or the code under it is.
        if not (is_code or _ITEM.match(block)):
            lead_in = prose if block.startswith("#") or block.rstrip("* ").endswith(":") else ""
    return [item for item in found.values() if not _SILENCER.search(lines[item.line - 1])]


def _blocks(text: str) -> Iterator[tuple[int, str, bool]]:
    """Each paragraph, list item, table row and line of shell code, with its line's number."""
    fence, is_shell, follows_silencer, in_comment = "", False, False, False
    # The first line of what a comment silences, while that lasts.
    silenced = ""
    held: list[str] = []
    for number, line in enumerate([*text.split("\n"), ""], 1):
        line = line[:MAX_LINE_CHARS]
        mark = _FENCE.fullmatch(line)
        opens_comment = line.lstrip().startswith("<!--")
        if held and (mark or opens_comment or _STARTS_BLOCK.match(line) or len(held) > 50):
            if not silenced:
                yield number - len(held), "\n".join(held), False
            held = []
        if line.strip() and not (held or fence or opens_comment or in_comment):
            if not _is_part_of(line, silenced):
                silenced = line if follows_silencer else ""
            follows_silencer = False
        if fence:
            if mark and mark[1].startswith(fence) and not mark[2]:
                fence = ""
            elif is_shell and not silenced:
                yield number, line, True
        elif opens_comment or in_comment:
            in_comment = "-->" not in line
            follows_silencer |= bool(_SILENCER.search(line))
        elif mark:
            fence, is_shell = mark[1], mark[2].lower() in _SHELLS
        elif line.strip():
            held.append(line)


def _is_part_of(line: str, first: str) -> bool:
    """Whether it is a row of the table, or is nested in the list item, that starts with `first`."""
    if first.lstrip().startswith("|"):
        return line.lstrip().startswith("|")
    is_deeper = len(line) - len(line.lstrip()) > len(first) - len(first.lstrip())
    return is_deeper and bool(_ITEM.match(first))


def _in_prose(line: str) -> Iterator[tuple[Kind, str, bool]]:
    for groups in _LINK.findall(_SPAN.sub("", line)):
        target = unquote(re.split(r"[#?]", "".join(groups))[0])
        if re.fullmatch(r"[\w./@+ -]+", target):
            yield "link", target, "." in target or target.endswith("/")
    # The label of a link is checked through its target, which may be another project's.
    line = re.sub(r"\[[^\[\]]{0,300}\]\([^()]{0,300}\)", " ", line)
    for span in _SPAN.findall(line):
        if path := _as_path(span):
            # In "`a.sh` in `other/`", the path starts from a place that may not be here.
            yield "path", path, f"`{span}` in " not in line
        name = _NAME.fullmatch(span)
        if name and _COMPOUND.search(name[1]):
            yield "name", name[1], True
        elif " " in span:
            yield from _in_code(span)
    for word in _SPAN.sub(" ", line).split():
        if "/" in word and (path := _as_path(word.strip("*()\"',;:").rstrip("."))):
            yield "path", path, False


def _in_code(line: str) -> Iterator[tuple[Kind, str, bool]]:
    code = line.partition("#")[0].strip()
    for runner, run, task in _TASK.findall(code):
        # Without `run`, the word may be one of the runner's own commands, or a program.
        is_task = bool(run) or ":" in task or runner not in (*PACKAGE_MANAGERS, "mise", "rake")
        yield "task", f"{runner} {run}{task}", is_task
    for word in code.split():
        if path := _as_path(word):
            yield "path", path, False


def _as_path(word: str) -> str:
    path = _PLACE_IN_FILE.sub("", word)
    return path if _PATH.fullmatch(path) and re.search(r"\w/|\.[A-Za-z]", path) else ""
