"""Importing a set's own Python files, apart from every other set's."""

import builtins
import importlib
import itertools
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
    outdated = _packages.get(directory)
    for loaded in [key for key in list(sys.modules) if key.partition(".")[0] == outdated]:
        del sys.modules[loaded]
    package = _packages[directory] = f"{_PREFIX}{next(_numbers)}"
    spec = ModuleSpec(package, None, is_package=True)
    spec.submodule_search_locations = [str(directory)]
    sys.modules[package] = module_from_spec(spec)
    importlib.invalidate_caches()
    return importlib.import_module(f"{package}.{name}")


def _is_local(directory: Path, name: str) -> bool:
    top = directory / name.partition(".")[0]
    return top.with_suffix(".py").is_file() or any(top.glob("*.py"))


class _Finder:
    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name.startswith(_PREFIX) and path else None
        if spec and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _Loader(name, spec.loader.path)
        return spec


class _Loader(SourceFileLoader):
    def get_code(self, fullname: str) -> CodeType:
        # No bytecode cache: it misses quick edits, and writing one would change a trusted folder.
        return self.source_to_code(self.get_data(self.path), self.path)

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
