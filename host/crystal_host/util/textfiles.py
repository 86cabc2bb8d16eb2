"""Reading files as people save them, and editing JSON ones."""

import codecs
import json
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from crystal_host.errors import HostError
from crystal_host.util.durable import atomic_write
from crystal_host.util.locks import locked

MAX_FILE_BYTES = 1024 * 1024
MAX_DEPTH = 64

# UTF-32 comes first because its little-endian mark starts with UTF-16's.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)


def decode_text(data: bytes) -> tuple[str, bytes, str]:
    """Return the text, its byte order mark and its encoding, which together give `data` back."""
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return data[len(mark) :].decode(encoding), mark, encoding
    if len(data) % 2 == 0 and data[:2].count(0) == 1:
        encoding = "utf-16-le" if data[0] else "utf-16-be"
        return data.decode(encoding), b"", encoding
    return data.decode(), b"", "utf-8"


def read_text(path: Path, max_bytes: int = MAX_FILE_BYTES) -> str:
    """Read a UTF-8 or UTF-16 file, without its byte order mark and with LF line ends."""
    status = path.stat()
    if not stat.S_ISREG(status.st_mode):
        raise HostError(f"{path} is not a regular file. Replace it with one.")
    if status.st_size > max_bytes:
        raise HostError(f"{path} is larger than {max_bytes:,} bytes. Shorten it.")
    try:
        text, _, _ = decode_text(path.read_bytes())
    except UnicodeDecodeError:
        raise HostError(f"{path} is not valid UTF-8. Save it as UTF-8.") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def too_deep(value: Any, levels: int = MAX_DEPTH) -> bool:
    """Whether a JSON-like value nests more than `levels` containers."""
    if not isinstance(value, dict | list):
        return False
    items = value.values() if isinstance(value, dict) else value
    return levels == 0 or any(too_deep(item, levels - 1) for item in items)


def parse_object(text: str, source: object) -> dict[str, Any]:
    """Parse a JSON object; errors name `source`."""
    nested = HostError(f"{source} nests more than {MAX_DEPTH} levels deep. Flatten it.")
    try:
        value = json.loads(text)
    except RecursionError:
        raise nested from None
    except ValueError as error:
        raise HostError(
            f"{source} is not valid JSON: {error}. "
            "JSON needs double quotes and allows no comments or trailing commas."
        ) from None
    if not isinstance(value, dict):
        raise HostError(f"{source} must hold a JSON object, written {{...}}.")
    if too_deep(value):
        raise nested
    return value


def read_json(path: Path) -> dict[str, Any]:
    """Read a JSON object. A missing or empty file is an empty object."""
    try:
        text = read_text(path)
    except (FileNotFoundError, NotADirectoryError):
        return {}
    return parse_object(text, path) if text.strip() else {}


@contextmanager
def update_json(path: Path, lock: Path | None = None) -> Iterator[dict[str, Any]]:
    """Yield a file's JSON object, and write it back if it changed. Holds `lock` if given."""
    if lock:
        with locked(lock), update_json(path) as value:
            yield value
        return
    value = read_json(path)
    before = json.dumps(value)
    yield value
    if json.dumps(value) != before:
        # Dotfile managers link settings into place: write through the link.
        target = path.resolve()
        mode = stat.S_IMODE(target.stat().st_mode) if target.exists() else 0o600
        text = json.dumps(value, indent=2, ensure_ascii=False) + "\n"
        atomic_write(target, text.encode(errors="backslashreplace"), mode=mode)
