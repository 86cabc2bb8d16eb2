"""TOML, changed so that other settings and comments stay as they are."""

import re
import tomllib
from typing import Any

import tomlkit
from tomlkit.items import InlineTable, Table

_GONE = "crystal-host-removes-this-header"


def loads(text: str) -> dict[str, Any]:
    """Raises ValueError."""
    # As text, a `nan` equals itself.
    return tomllib.loads(text, parse_float=str)


def rewrite(text: str, wanted: dict[str, Any]) -> str:
    """Change `text` so that it holds `wanted`."""
    crlf = 0 < text.count("\r\n") == text.count("\n")
    if crlf:
        return rewrite(text.replace("\r\n", "\n"), wanted).replace("\n", "\r\n")
    old = loads(text)
    # A new table goes last if it can: elsewhere it might part a comment from its table.
    gap = "" if not text else "\n" if text.endswith("\n") else "\n\n"
    appended = text + gap + tomlkit.dumps(_added(old, wanted))
    try:
        if loads(appended) == wanted:
            return appended
    except ValueError:
        pass
    document = tomlkit.parse(text)
    _update(document, old, wanted)
    header = rf"(?m)(?:^\r?\n)?^.*# {_GONE}(?:(#.*\n?)|\r?\n?)"
    return re.sub(header, r"\1", document.as_string())


def _added(old: dict[str, Any], new: dict[str, Any]) -> dict[str, Any]:
    return {
        key: _added(old[key], value) if key in old else value
        for key, value in new.items()
        if key not in old or (isinstance(value, dict) and value != old[key])
    }


def _update(table: Any, old: dict[str, Any], new: dict[str, Any]) -> None:
    for key in old.keys() - new.keys():
        _remove(table, key)
    for key, value in new.items():
        if key in old and value == old[key]:
            continue
        if isinstance(value, dict) and isinstance(old.get(key), dict):
            _update(table[key], old[key], value)
        elif isinstance(value, dict) and isinstance(table, InlineTable):
            inline = tomlkit.inline_table()
            inline.update(value)
            table[key] = inline
        else:
            table[key] = value


def _remove(table: Any, key: str) -> None:
    # tomlkit files the comments above a table under the one before, and would delete them
    # with it. So a table is emptied, and its header is marked to be cut from the text.
    child = table[key]
    parts = getattr(child, "_tables", [child])  # A table may be written in several places.
    if isinstance(table, InlineTable) or not all(isinstance(part, Table) for part in parts):
        del table[key]
        return
    for part in parts:
        for name in list(part):
            _remove(part, name)
        part.comment(_GONE + part.trivia.comment)
