"""Errors for requests that cannot be parsed, with the id that the client is waiting on."""

import json
import re
from typing import Any

from crystal_host.util.textfiles import too_deep

WireMessage = dict[str, Any]
RequestId = int | str

PARSE_ERROR, INVALID_REQUEST = -32700, -32600

# The SDK's parser gives up just past this, and does not say why. Python's own limit varies.
MAX_NESTING = 200

_STRING = r'"(?:[^"\\]++|\\.)*+"'
_ID = rf"\s*:\s*(-?\d{{1,18}}|{_STRING})\s*"
_TOKEN = re.compile(rf'{_STRING}|["\[\]{{}}]', re.DOTALL)
_ID_VALUE = re.compile(_ID + r"(?=[,}]|$)")
_ID_AT_END = re.compile(rf'"id"{_ID}(?:,\s*"\w+"\s*:\s*{_STRING}\s*)*}}\s*$')
_SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]")
_END_CHARS = 1000


def refusal(text: str) -> WireMessage | None:
    """The error for a request that is not usable JSON. None if it is usable, or has no id."""
    fault = _fault(text)
    if fault is None or (request_id := _id_of(text)) is None:
        return None
    message = f"The request is not valid JSON: {fault}. Correct it and send it again."
    return _error(request_id, PARSE_ERROR, message)


def oversized(start: bytes, end: bytes, limit: int) -> WireMessage:
    """The error for a request of which only the two ends were kept."""
    request_id = _id_of(start[:_END_CHARS].decode("utf-8-sig", "replace"), whole=False)
    if request_id is None:
        request_id = _id_at_end(end[-_END_CHARS:].decode(errors="replace"))
    message = f"The request exceeds {limit >> 20} MiB. Send less at once."
    return _error(request_id, INVALID_REQUEST, message)


def _fault(text: str) -> str | None:
    try:
        message = json.loads(text)
        if text.count("[") + text.count("{") > MAX_NESTING and too_deep(message, MAX_NESTING):
            return "it is nested too deeply"
        text.encode()
        if _SURROGATE_ESCAPE.search(text):
            json.dumps(message, ensure_ascii=False).encode()
    except json.JSONDecodeError as error:
        return f"{error.msg.removesuffix(' at')} at character {error.pos}"
    except UnicodeError:
        return "it holds half of a surrogate pair, or bytes that are not UTF-8"
    except (ValueError, RecursionError):
        return "it is nested too deeply, or a number in it is too long"
    return None


def _id_of(text: str, whole: bool = True) -> RequestId | None:
    """The outermost `id`. One among a tool's arguments could belong to another request."""
    depth, request_id = 0, None
    quotes_pair_up = True
    for token in _TOKEN.finditer(text):
        word = token[0]
        depth += (word in ("{", "[")) - (word in ("}", "]"))
        if word == '"':
            quotes_pair_up = False
            break
        if depth == 1 and word in ('"result"', '"error"'):
            return None  # This answers a request of ours, and its id is not the client's.
        if depth == 1 and word == '"id"' and (value := _ID_VALUE.match(text, token.end())):
            request_id = _decoded(value[1])
    # After a stray quote or a raw line break, only the end of the text can still be read.
    if request_id is None and whole and not (quotes_pair_up and text.lstrip().startswith("{")):
        return _id_at_end(text[-_END_CHARS:])
    return request_id


def _id_at_end(text: str) -> RequestId | None:
    found = _ID_AT_END.search(text)
    return _decoded(found[1]) if found else None


def _decoded(literal: str) -> RequestId | None:
    try:
        request_id: RequestId = json.loads(literal, strict=False)
    except ValueError:
        return None
    return request_id


def _error(request_id: RequestId | None, code: int, message: str) -> WireMessage:
    return {"jsonrpc": "2.0", "id": request_id, "error": {"code": code, "message": message}}
