"""Loading sets through their runners, once for each version of their files."""

import importlib
import sys
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path

from crystal_host.api.manifest import Manifest
from crystal_host.api.tools import LoadedSet
from crystal_host.errors import HostError, describe
from crystal_host.sets.discovery import ToolSet, code_stamps
from crystal_host.sets.import_path import ImportPath, caused_by_import
from crystal_host.sets.plugins import Plugins
from crystal_host.util.deadline import Deadline
from crystal_host.util.stamps import Stamps
from crystal_host.util.worker import run_until

LOAD_SECONDS = 10


class Loader:
    def __init__(self, plugins: Plugins) -> None:
        self._plugins = plugins
        self._loaded: dict[Path, tuple[Stamps, ToolSet]] = {}
        self._import_path = ImportPath()

    def load(self, tool_set: ToolSet) -> ToolSet:
        """An active set with its tools, or marked broken. Other sets are returned as they are."""
        if tool_set.state != "active" or (manifest := tool_set.manifest) is None:
            return tool_set
        installed = tool_set.source == "installed"
        stamps = () if installed else code_stamps(tool_set.directory)
        known = self._loaded.get(tool_set.directory)
        # The manifest was read before the stamps were taken, and may have changed in between.
        if known and known[0] == stamps and known[1].manifest == manifest:
            return known[1]
        try:
            with redirect_stdout(sys.stderr):
                # Installed code may be slow on its first import, while it is being compiled.
                limit = Deadline(None if installed else LOAD_SECONDS)
                tool_set = replace(tool_set, loaded=run_until(limit, lambda: self._run(manifest)))
        except Exception as error:
            tool_set = replace(
                tool_set,
                state="broken",
                reason=describe(error),
                lacks_module=caused_by_import(error),
            )
            if tool_set.lacks_module:
                self._import_path.mark()
        self._loaded[tool_set.directory] = stamps, tool_set
        return tool_set

    def forget_failed_imports(self) -> bool:
        """Have the sets that lacked a module load afresh, if it may be there now. True if so."""
        failed = [folder for folder, (_, known) in self._loaded.items() if known.lacks_module]
        if not (failed and self._import_path.worth_retrying()):
            return False
        importlib.invalidate_caches()
        for folder in failed:
            del self._loaded[folder]
        return True

    def _run(self, manifest: Manifest) -> LoadedSet:
        answers: list[LoadedSet] = self._plugins.hook.crystal_load_set(manifest=manifest)
        if not answers:
            raise HostError(
                f"the runner '{manifest.runner}' is not supported. "
                f'Set "runner" in {manifest.path} to "exec" or "python".'
            )
        return answers[0]
