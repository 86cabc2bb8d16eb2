"""Importing a set's own Python files, apart from every other set's."""

import builtins
import codecs
import importlib
import itertools
import re
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import module_from_spec
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

_PREFIX = "crystal_set_"
_numbers = itertools.count(1)
_packages: dict[Path, str] = {}


def import_from_set(directory: Path, name: str) -> ModuleType:
    """Import `name` afresh from the set's directory if it is there, else as an installed module."""
    if not _is_local(directory, name):
        return importlib.import_module(name)
    if _Finder not in sys.meta_path:
        sys.meta_path.insert(0, _Finder)
    if outdated := _packages.get(directory):
        for loaded in [key for key in list(sys.modules) if key.startswith(f"{outdated}.")]:
            sys.modules.pop(loaded, None)
        # A call that is still running the old code may yet import a sibling.
        _add_package(outdated, directory)
    package = _packages[directory] = f"{_PREFIX}{next(_numbers)}"
    _add_package(package, directory)
    importlib.invalidate_caches()
    return importlib.import_module(f"{package}.{name}")


def without_package(message: str) -> str:
    """A message with module names as the set's author wrote them."""
    return re.sub(rf"{_PREFIX}\d+\.", "", message)


def _add_package(package: str, directory: Path) -> None:
    spec = ModuleSpec(package, None, is_package=True)
    spec.submodule_search_locations = [str(directory)]
    sys.modules[package] = module_from_spec(spec)


def _is_local(directory: Path, name: str) -> bool:
    for part in name.split("."):
        directory /= part
        if directory.with_suffix(".py").is_file() or any(directory.glob("*.py")):
            return True
    return False


class _Finder:
    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name.startswith(_PREFIX) and path else None
        if spec and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _SetFileLoader(name, spec.loader.path)
        return spec


class _SetFileLoader(SourceFileLoader):
    def get_code(self, fullname: str) -> CodeType:
        # No bytecode cache: it misses quick edits, and writing one would change a trusted folder.
        source = self.get_data(self.path)
        if source.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            return self.source_to_code(source.decode("utf-16"), self.path)
        return self.source_to_code(source, self.path)

    def exec_module(self, module: ModuleType) -> None:
        package = module.__name__.partition(".")[0]
        directory = Path(sys.modules[package].__path__[0])

        def import_sibling_first(
            name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
        ) -> ModuleType:
            """Make a plain `import helpers` mean this set's helpers."""
            top = name.partition(".")[0]
            if level or top in sys.stdlib_module_names or not _is_local(directory, name):
                return builtins.__import__(name, globals, locals, fromlist, level)
            found = builtins.__import__(f"{package}.{name}", globals, locals, fromlist)
            return found if fromlist else sys.modules[f"{package}.{top}"]

        vars(module)["__builtins__"] = vars(builtins) | {"__import__": import_sibling_first}
        super().exec_module(module)
