"""Noticing cheaply that files have changed."""

import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

Stamps = tuple[tuple[object, ...], ...]


def stamps(paths: Iterable[Path]) -> Stamps:
    """A value that differs once any of these files is written, made, removed or replaced."""
    return tuple(_stamp(path) for path in paths)


def _stamp(path: Path) -> tuple[object, ...]:
    try:
        status = path.stat()
    except OSError:
        return (path,)
    return path, status.st_mtime_ns, status.st_ctime_ns, status.st_size, status.st_ino


def files_under(root: Path, skip: Callable[[str], bool] = lambda name: False) -> Iterator[Path]:
    """Every file under `root` in a fixed order, through links but never round a loop."""
    seen: set[str] = set()
    for folder, subfolders, names in os.walk(root, followlinks=True):
        real = os.path.realpath(folder)
        if real in seen:
            subfolders.clear()
            yield Path(folder)
            continue
        seen.add(real)
        subfolders[:] = sorted(name for name in subfolders if not skip(name))
        yield from (Path(folder, name) for name in sorted(names))


def holds_dependencies(folder: str) -> bool:
    return folder.startswith(".") or folder in ("__pycache__", "node_modules", "venv")
