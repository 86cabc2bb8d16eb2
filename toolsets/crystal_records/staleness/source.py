"""One file of the checkout. It is read once in a process, and again when its stamp changes."""

import hashlib
import os
import re
import struct
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property, lru_cache
from itertools import islice, pairwise
from pathlib import Path

from crystal_host.util import git
from crystal_host.util.stamps import Stamp
from crystal_host.util.text import decode_text
from crystal_records.light import lazy_pattern
from crystal_records.staleness.checkout import MAX_FILE_BYTES, SECONDS, Checkout, stamp

KEYWORDS = "def|class|function|func|fn|fun|struct|enum|trait|interface|type|module"
MAX_CHARS = 30_000
SKETCH_DIGITS = 24

WORD = lazy_pattern(r"\d+\.\d+|\w+")
_TOKEN = lazy_pattern(rf"{WORD.pattern}|[<>!=]=|&&|\|\||[<>+*/-]")
_WORD_EDGE = lazy_pattern(r"\b")
_MODIFIERS = r"(?:[a-z]+(?:\(crate\))? ){0,4}"
# How a definition begins, the surest first. § stands for its name.
_OPENINGS = (
    rf"[ \t]*{_MODIFIERS}(?:{KEYWORDS})\*? (?:\([^()\n]*\) )?§",
    rf"[ \t]*{_MODIFIERS}(?:const|static|final|#define) (?:\w+ )?§",
    # An assignment at the top of a file or a class, or a key in a file of settings.
    r"""(?: {0,4}|\t)(?:export )?(?:let |var )?"?§"?(?::[^=\n]+)? = """,
    r"""§[:=]|[ \t]*["']§["']:""",
    # A method or function without a keyword, as in Java, C and TypeScript.
    r"[ \t]*(?!return|if|else|new|await)(?:[\w<>\[\],*&:]+ ){0,6}\*?§\([^;()]*\)[^;(){}=]*\{",
)
# Where a function's type hints stand, and one of them. Only a parser could be sure.
_HINTED = lazy_pattern(r"\bdef \w+\([^;]{0,2000}?:\n|\n +[\w.]+: [^=\n]{1,200} =")
_HINT = lazy_pattern(r"""(?::|->) [\w.|"' ]+(?:\[[^:=>]*\][\w.|"' ]*)?""")
# An unknown escape would make the parser print a warning.
_ESCAPE = lazy_pattern(r"\\[^\n]")

_PYTHON = {".py", ".pyi"}
_HASH_COMMENTS = {*_PYTHON, ".rb", ".sh", ".toml", ".yaml", ".yml", ".cfg", ".ini", ".ex", ".pl"}
_PROSE = {".md", ".rst", ".txt", ".adoc", ".html"}

_STRING = r""""(?:[^"\\\n]|\\.){0,999}"|'(?:[^'\\\n]|\\.){0,999}'"""

_LONG_STRING = r'''"""[\s\S]*?(?:"""|\Z)|\'\'\'[\s\S]*?(?:\'\'\'|\Z)'''
_HASH_STYLE = rf"(?P<comment>#.*|\n[ \t]*r?(?:{_LONG_STRING}))|{_LONG_STRING}|{_STRING}"
_SLASH_STYLE = rf"(?P<comment>(?<!:)//.*|/\*[\s\S]*?(?:\*/|\Z))|`[^`]{{0,999}}`|{_STRING}"


class Source:
    def __init__(self, suffix: str, text: str | None) -> None:
        self._suffix = suffix
        self.is_readable = text is not None
        self.text = (text or "").replace("\r\n", "\n").replace("\r", "\n")
        self._definitions: dict[str, str] = {}
        self._tokens: dict[str, list[str]] = {}
        self._sketches: dict[str, str] = {}
        self._skimmed: dict[str, tuple[str, set[str]]] = {}

    @cached_property
    def digest(self) -> str:
        return hashlib.blake2b(self.text.encode(errors="replace"), digest_size=4).hexdigest()

    @cached_property
    def words(self) -> set[str]:
        """The file's words outside comments."""
        return set(WORD.findall(self.code))

    def quotes(self, text: str) -> bool:
        """Whether it holds the text, however that is wrapped or quoted."""
        if text[-1:].isdigit():
            # A port of 80 has not stayed if it is now 8080.
            return bool(re.search(rf"{re.escape(_squashed(text))}(?!\d)", self._squashed))
        return _squashed(text) in self._squashed

    def defines(self, name: str) -> bool:
        """Much quicker than `definition`, which parses what it finds."""
        return bool(self._definition_text(name))

    def definition(self, name: str) -> list[str]:
        """The tokens of the name's definition, or none if it is not defined here."""
        if name not in self._tokens and (found := self._definition_text(name)):
            self._tokens[name] = tokens(found, self._suffix in _PYTHON)
        return self._tokens.get(name, [])

    def sketch(self, name: str) -> str:
        if name not in self._sketches:
            self._sketches[name] = sketch(self.definition(name))
        return self._sketches[name]

    def is_unchanged(self, name: str, old_sketch: str, words: Iterable[str]) -> bool:
        """Whether a Python function has this very sketch and these words, found without parsing.

        False proves nothing: a pattern misses some hints, and the parser respells some literals.
        """
        text = self._definition_text(name)
        if self._suffix not in _PYTHON or len(text) > MAX_CHARS:
            return False
        if name not in self._skimmed:
            text = _ESCAPE.sub(" ", text)
            found = _TOKEN.findall(_HINTED.sub(lambda part: _HINT.sub(" ", part[0]), text))
            # A word after a colon or an arrow may be in a hint that was missed.
            sure_words = {*found}.intersection(WORD.findall(re.sub(r":.*|->.*", "", text)))
            self._skimmed[name] = sketch(found), sure_words
        new_sketch, sure_words = self._skimmed[name]
        return new_sketch == old_sketch and sure_words.issuperset(words)

    def _definition_text(self, name: str) -> str:
        if name not in self._definitions:
            if self._suffix in _PROSE or not all(part in self.text for part in name.split(".")):
                return ""
            self._definitions[name] = find(self.code, name)
        return self._definitions[name]

    @cached_property
    def code(self) -> str:
        """Without comments and docstrings, and with every string on one line."""
        if self._suffix in _PROSE or not self._suffix:
            return self.text
        pattern = _HASH_STYLE if self._suffix in _HASH_COMMENTS else _SLASH_STYLE
        return re.sub(
            pattern, lambda part: "" if part["comment"] else part[0].replace("\n", " "), self.text
        )

    @cached_property
    def _squashed(self) -> str:
        return _squashed(self.text)


def _squashed(text: str) -> str:
    return "".join(text.split()).replace('"', "").replace("'", "")


def read(checkout: Checkout, path: str) -> Source | None:
    """None unless it is a file in the workspace."""
    file = place(checkout, path)
    if file and checkout.revision:
        with suppress(git.NoAnswer):
            return _read_committed(checkout.root, checkout.revision, path)
        return None
    return _read(file, found) if file and (found := stamp(file)) else None


def committed_text(root: Path, until: float, commit: str, path: str) -> str:
    """Decoded as a file on the disk is, so that their digests agree. Its line ends are git's."""
    data = git.run_for_bytes(root, until, "cat-file", "blob", f"{commit}:{path}")
    try:
        return decode_text(data)[0]
    except UnicodeError:
        return data.decode(errors="replace")


@lru_cache(maxsize=32)
def _read_committed(root: Path, commit: str, path: str) -> Source:
    text = committed_text(root, time.monotonic() + SECONDS, commit, path)
    return Source(Path(path).suffix.lower(), text if len(text) <= MAX_FILE_BYTES else None)


@lru_cache(maxsize=128)
def _read(file: Path, found: Stamp) -> Source:
    text = None
    with suppress(OSError, UnicodeError):
        if found[2] <= MAX_FILE_BYTES:
            text = decode_text(file.read_bytes())[0]
    return Source(file.suffix.lower(), text)


def place(checkout: Checkout, path: str) -> Path | None:
    """Where a path from a record leads. None if that is outside the workspace, or in `.git`."""
    if path not in checkout.places:
        checkout.places[path] = _place(checkout, path)
    return checkout.places[path]


def real_name(checkout: Checkout, path: str) -> str:
    """CLAUDE.md is often a link to AGENTS.md. A link that leads nowhere keeps its own name."""
    file = place(checkout, path)
    return file.relative_to(checkout.root).as_posix() if file and os.path.exists(file) else path


def _place(checkout: Checkout, path: str) -> Path | None:
    parts = path.lower().split("/")
    # On Windows, even resolving a path with a drive or a server's name would reach out to it.
    if {"", "..", ".git"} & {*parts} or re.search(r"[\\:\x00-\x1f]", path) or len(path) > 500:
        return None
    with suppress(OSError, ValueError):
        file = Path(os.path.realpath(os.path.join(checkout.root, path)))
        inside = checkout.workspace.parts
        if file.parts[: len(inside)] == inside and ".git" not in file.parts:
            return file
    return None


# Finding a definition in most languages, and telling a rewrite from a touch-up


def find(code: str, name: str) -> str:
    """Every definition of the name in code without comments. `A.b` is the `b` within `A`."""
    # Like `ast` below, this is slow to import, and a hook needs it only once a file has changed.
    import textwrap

    for part in name.split("."):
        code = textwrap.dedent("\n".join(_blocks(code, part)))
    return code


def _blocks(code: str, name: str) -> list[str]:
    if not name or name not in code:
        return []
    # Each line that holds the name, with a mark in its place, so the patterns are compiled once.
    heads: dict[int, str] = {}
    for place in islice(_places(code, name), 500):
        start, end = code.rfind("\n", 0, place) + 1, place + len(name)
        if place - start < 200:
            heads.setdefault(start, f"{code[start:place]}§{code[end : end + 400]}")
    for opening in _OPENINGS:
        if starts := [start for start, head in heads.items() if re.match(opening, head)]:
            return [_block(code[start : start + 10 * MAX_CHARS]) for start in starts[:10]]
    return []


def _places(code: str, name: str) -> Iterator[int]:
    """Where the name stands at the end of a word. A pattern for it would be slow to compile."""
    place = code.find(name)
    while place >= 0:
        if _WORD_EDGE.match(code, place + len(name)):
            yield place
        place = code.find(name, place + 1)


def _block(code: str) -> str:
    """The first line, with the lines that are indented under it or that close its brackets."""
    indent = len(code) - len(code.lstrip(" \t"))
    end = re.search(rf"\n[ \t]{{0,{indent}}}[^\s)\]{{}}]", code)
    return code[: end.start()] if end else code


def tokens(definition: str, is_python: bool) -> list[str]:
    """Its words and operators. Layout, quoting and Python's type hints make no difference."""
    if is_python and len(definition) <= MAX_CHARS:
        with suppress(SyntaxError, ValueError, RecursionError, MemoryError):
            definition = _without_hints(definition)
    return _TOKEN.findall(definition)


def _without_hints(code: str) -> str:
    import ast

    class WithoutHints(ast.NodeTransformer):
        def visit_arg(self, node: ast.arg) -> ast.AST:
            return ast.arg(node.arg)

        def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST:
            return ast.Assign([node.target], node.value, lineno=0) if node.value else node.target

        def generic_visit(self, node: ast.AST) -> ast.AST:
            # Most nodes are parts of an expression, where no hint can stand.
            if isinstance(node, ast.expr):
                return node
            if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
                node.returns = None
            return super().generic_visit(node)

    return ast.unparse(WithoutHints().visit(ast.parse(_ESCAPE.sub(" ", code))))


def sketch(words: list[str]) -> str:
    """A MinHash of neighbouring words: the more two versions share, the more digits agree."""
    pairs = {f"{first} {second}".encode() for first, second in pairwise(["", *words[:5000]])}
    digests = b"".join([hashlib.shake_128(pair).digest(2 * SKETCH_DIGITS) for pair in pairs])
    columns = zip(*struct.iter_unpack(f">{SKETCH_DIGITS}H", digests), strict=True)
    return "".join([f"{least % 16:x}" for least in map(min, columns)])


def likeness(old_sketch: str, new_sketch: str) -> float:
    """Roughly the share of the two versions that is common to both."""
    return sum(old == new for old, new in zip(old_sketch, new_sketch, strict=False)) / SKETCH_DIGITS
