"""The host: one home, one workspace, and the tools that they give."""

import logging
import threading
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from crystal_host.api.caller import Caller
from crystal_host.api.context import Context
from crystal_host.api.manifest import MANIFEST_FILE
from crystal_host.api.tools import Result
from crystal_host.call import activity
from crystal_host.call.pipeline import Call, why_unavailable
from crystal_host.errors import HostError, describe
from crystal_host.home.config import Config
from crystal_host.home.grants import Grants
from crystal_host.home.places import Places
from crystal_host.home.trust import Trust
from crystal_host.hooks import CallRecord
from crystal_host.runners import exec as exec_runner
from crystal_host.runners import python as python_runner
from crystal_host.sets.catalog import Catalog, HostedTool
from crystal_host.sets.discovery import code_stamps, discover, read_set
from crystal_host.sets.loader import Loader
from crystal_host.sets.open_resources import OpenResources
from crystal_host.sets.plugins import Plugins
from crystal_host.util.stamps import stamps
from crystal_host.util.textfiles import read_json
from crystal_host.util.validation import parse

if TYPE_CHECKING:
    from crystal_host.home.tokens import Tokens

SHUTDOWN_SECONDS = 2

log = logging.getLogger(__name__)


class Host:
    """Loads tool sets and runs calls. It is safe to share between threads."""

    def __init__(self, home: Path | None = None, workspace: Path | None = None) -> None:
        self.places = Places.find(home, workspace)
        self.plugins = Plugins(built_in=[activity, exec_runner, python_runner])
        self.resources = OpenResources()
        self.grants = Grants(self.places)
        self.serving = False
        """Whether this host outlives a single command, so that background work pays off."""

        self._installed = [
            read_set(name, "installed", directory)
            for name, directory in self.plugins.set_directories()
        ]
        self.trust = Trust(self.places, self._files_needing_trust())
        self._loader = Loader(self.plugins, self.places.home)
        self._only: Collection[str] | None = None
        self._reloading = threading.RLock()
        self._catalog: Catalog | None = None
        self._stamps: object = None
        self._ever_trusted = False
        self._calls: dict[Call, Caller] = {}
        self._calls_changed = threading.Condition()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def tools(self, caller: Caller) -> list[HostedTool]:
        """The tools that are listed to this caller."""
        catalog = self.catalog()
        return [hosted for hosted in catalog.tools if self._is_listed(hosted, caller, catalog)]

    def first_listed(self, names: Iterable[str], caller: Caller) -> str | None:
        """The first of these tools that is listed to this caller."""
        catalog = self.catalog()
        found = filter(None, map(catalog.named, names))
        return next((tool.name for tool in found if self._is_listed(tool, caller, catalog)), None)

    def call(
        self,
        name: str,
        arguments: Mapping[str, Any],
        caller: Caller,
        within: Context | None = None,
    ) -> Result:
        """Run one call through the pipeline. Any failure of the call comes back as a Result."""
        call = Call(self, name, caller, within)
        with self._calls_changed:
            self._calls[call] = caller
        try:
            return call.run(arguments)
        finally:
            with self._calls_changed:
                del self._calls[call]
                self._calls_changed.notify_all()

    def context(self, data_name: str, caller: Caller | None = None) -> Context:
        """A set's context outside any call, for a plugin's commands."""
        return Context(self, caller or Caller(), self.catalog(), data_name)

    def catalog(self) -> Catalog:
        """The catalog as the files now describe it.

        Bad settings raise an error, unless there are earlier good ones to keep in force.
        """
        with self._reloading:
            now = self._current_stamps()
            retrying = self._loader.forget_failed_imports()
            outdated = self._loader.notice_watched_files()
            if self._catalog is not None and now == self._stamps and not (retrying or outdated):
                return self._catalog
            if self._ever_trusted != (self.trust.recorded() is not None):
                self._ever_trusted = not self._ever_trusted
                now = self._current_stamps()
            self._stamps, previous = now, self._catalog
            try:
                self._catalog = self.load(read_json(self.places.config_file))
            except (HostError, OSError) as error:
                if previous is None:
                    raise
                log.warning("%s The previous settings stay in force.", describe(error))
                self._catalog = self._reload_with(previous)
            self.resources.follow(self._catalog)
            return self._catalog

    def load(self, settings: Mapping[str, Any]) -> Catalog:
        """The catalog that these contents of `host.json` would give."""
        config = parse(Config, settings, self.places.config_file)
        trust = self.trust.current()
        found = discover(self._installed, self.places, config, trust is not None, self._only)
        sets = [self._loader.load(tool_set) for tool_set in found]
        return Catalog(config, self.places.config_file, trust, sets)

    def client_server(self, client: str, name: str) -> Mapping[str, Any]:
        """A server's entry in a client's settings, as `crystal_client_server` gives it."""
        entries: list[Mapping[str, Any]] = self.plugins.hook.crystal_client_server(
            host=self, client=client, name=name
        )
        if not entries:
            raise HostError(f"No installed plugin can read the settings of the client '{client}'.")
        return entries[0]

    def tokens(self) -> "Tokens":
        """The tokens in a plugin's store, or else in the home's file.

        A plugin's failure is raised, since falling back on the file could revive revoked tokens.
        """
        from crystal_host.home.tokens import Tokens

        offered = self.plugins.hook.crystal_token_store(host=self)
        return Tokens(self.places, offered[0] if offered else None)

    def given_settings(self, data_name: str) -> Mapping[str, Any]:
        """A set's settings as last read from `host.json`, unchecked, even if the set is off."""
        return (self._catalog or self.catalog()).config.settings.get(data_name, {})

    def recent_calls(self, limit: int) -> list[CallRecord]:
        """The last `limit` calls, oldest first, from a plugin's log or else from the home's."""
        logs = self.plugins.hook.crystal_recent_calls(host=self, limit=limit)
        return list(logs[0]) if logs else activity.recent_calls(self.places, limit)

    def problems(self) -> list[str]:
        """What was skipped while loading, and why."""
        return self.plugins.problems + self.trust.problems() + self.catalog().problems

    def serve(self, only_sets: Collection[str] | None = None) -> None:
        """Make this a server's host, before any other use. `only_sets` limits what it loads."""
        self.serving, self._only = True, only_sets
        known = sorted({tool_set.name for tool_set in self.catalog().sets})
        for name in set(only_sets or ()) - set(known):
            raise HostError(f"Tool set '{name}' was not found. Choose from: {', '.join(known)}.")

    def open_resources(self) -> None:
        """Open the sets' resources ahead of their first call."""
        for tool_set in self.catalog().active.values():
            for resource in tool_set.loaded.resources if tool_set.loaded else ():
                try:
                    self.context(tool_set.data_name).use(resource)
                except (Exception, SystemExit) as error:
                    log.warning(
                        "A resource of '%s' failed to open: %s", tool_set.name, describe(error)
                    )

    def close(self) -> None:
        """Cancel the calls in flight, give them a moment to stop, and close the resources."""
        with self._calls_changed:
            for caller in self._calls.values():
                caller.cancelled.set()
            self._calls_changed.wait_for(lambda: not self._calls, SHUTDOWN_SECONDS)
        self.resources.close()

    def _is_listed(self, hosted: HostedTool, caller: Caller, catalog: Catalog) -> bool:
        context = Context(self, caller, catalog, hosted.tool_set.data_name)
        in_profile = hosted.rules.core or caller.profile == "full"
        return in_profile and not hosted.rules.for_hooks and not why_unavailable(hosted, context)

    def _files_needing_trust(self) -> list[Path]:
        return [
            folder / name
            for tool_set in self._installed
            if tool_set.manifest and (folder := self.places.project_data_dir(tool_set.data_name))
            for name in tool_set.manifest.trusted_files
        ]

    def _current_stamps(self) -> object:
        # The files of a workspace that was never trusted cannot matter, so they are not stamped.
        folders = self.places.overlay("tools", MANIFEST_FILE)
        return (
            stamps([self.places.config_file]),
            [code_stamps(folder) if source == "home" else folder for source, folder in folders],
            self.trust.stamps(with_files=self._ever_trusted),
        )

    def _reload_with(self, previous: Catalog) -> Catalog:
        """Pick up changed sets and trust while `host.json` is unusable."""
        config = previous.config.model_dump(by_alias=True)
        try:
            return self.load(config)
        except HostError:
            # An edited set now rejects its settings, so the old sets stay. The project's
            # do not, because their trust may have lapsed.
            kept = [tool_set for tool_set in previous.sets if tool_set.source != "project"]
            return Catalog(previous.config, self.places.config_file, None, kept)
