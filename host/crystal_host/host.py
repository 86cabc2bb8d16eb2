"""The host: one home, one workspace, and the tools that they give.

`api/context.py` has its interface, which says what each public method is for.
"""

import logging
import threading
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from crystal_host import hooks, runners
from crystal_host.api import context as api
from crystal_host.api.context import Catalog, Context, HostedTool, Resource, T
from crystal_host.api.manifest import MANIFEST_FILE
from crystal_host.api.plugins import Plugins
from crystal_host.api.values import Caller, CallRecord, Result
from crystal_host.call import activity
from crystal_host.call.pipeline import PipelineCall, why_unavailable
from crystal_host.errors import HostError, describe
from crystal_host.home.config import Config
from crystal_host.home.trust import Grants, Trust
from crystal_host.runners import python
from crystal_host.sets.catalog import LoadedCatalog
from crystal_host.sets.loading import Loader, code_stamps, discover, read_set
from crystal_host.sets.open_resources import OpenResources
from crystal_host.util.files import read_json
from crystal_host.util.stamps import stamps
from crystal_host.util.validation import parse_settings

if TYPE_CHECKING:
    from crystal_host.home.tokens import Tokens

SHUTDOWN_SECONDS = 2

log = logging.getLogger(__name__)


class Host(api.Host):
    """Loads the tool sets, and runs their calls: `host.call(name, arguments, Caller())`."""

    def __init__(self, home: Path | None = None, workspace: Path | None = None) -> None:
        super().__init__(home, workspace)
        self.plugins = Plugins(hooks, built_in=[activity, runners, python])
        self._resources = OpenResources()
        self.grants = Grants(self.places)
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
        self._calls: dict[PipelineCall, Caller] = {}
        self._calls_changed = threading.Condition()

    def tools(self, caller: Caller) -> list[HostedTool]:
        catalog = self.catalog()
        return [hosted for hosted in catalog.tools if self._is_listed(hosted, caller, catalog)]

    def first_listed(self, names: Iterable[str], caller: Caller) -> str | None:
        catalog = self.catalog()
        found = filter(None, map(catalog.named, names))
        return next((tool.name for tool in found if self._is_listed(tool, caller, catalog)), None)

    def call(
        self, name: str, arguments: Mapping[str, Any], caller: Caller, within: Context | None = None
    ) -> Result:
        call = PipelineCall(self, name, caller, within)
        with self._calls_changed:
            self._calls[call] = caller
        try:
            return call.run(arguments)
        finally:
            with self._calls_changed:
                del self._calls[call]
                self._calls_changed.notify_all()

    def context(self, data_name: str, caller: Caller | None = None) -> Context:
        return Context(self, caller or Caller(), self.catalog(), data_name)

    def catalog(self) -> Catalog:
        with self._reloading:
            now = self._current_stamps()
            outdated = self._loader.notice_changes()
            if self._catalog is not None and now == self._stamps and not outdated:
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
            self._resources.follow(self._catalog)
            return self._catalog

    def load(self, settings: Mapping[str, Any]) -> Catalog:
        config = parse_settings(Config, settings, self.places.config_file)
        trust = self.trust.current()
        found = discover(self._installed, self.places, config, trust is not None, self._only)
        sets = [self._loader.load(tool_set) for tool_set in found]
        return LoadedCatalog(config, self.places.config_file, trust, sets)

    def client_server(self, client: str, name: str) -> Mapping[str, Any]:
        entries: list[Mapping[str, Any]] = self.plugins.hook.crystal_client_server(
            host=self, client=client, name=name
        )
        if not entries:
            raise HostError(f"No installed plugin can read the settings of the client '{client}'.")
        return entries[0]

    def tokens(self) -> "Tokens":
        from crystal_host.home.tokens import Tokens

        # A plugin's failure is raised: falling back on the file could revive revoked tokens.
        offered = self.plugins.hook.crystal_token_store(host=self)
        return Tokens(self.places, offered[0] if offered else None)

    def given_settings(self, data_name: str) -> Mapping[str, Any]:
        return (self._catalog or self.catalog()).config.settings.get(data_name, {})

    def recent_calls(self, limit: int) -> list[CallRecord]:
        logs = self.plugins.hook.crystal_recent_calls(host=self, limit=limit)
        return list(logs[0]) if logs else activity.recent_calls(self.places, limit)

    def problems(self) -> list[str]:
        catalog = self.catalog()
        skipped = [
            f"External tool set '{tool_set.name}' was skipped: {tool_set.reason}"
            for tool_set in catalog.sets
            if tool_set.state in ("broken", "untrusted")
        ]
        of_sets = skipped + catalog.problems() + catalog.idle_settings()
        return self.plugins.problems + self.trust.problems() + of_sets

    def serve(self, only_sets: Collection[str] | None = None) -> None:
        self.serving, self._only = True, only_sets
        known = sorted({tool_set.name for tool_set in self.catalog().sets})
        for name in set(only_sets or ()) - set(known):
            raise HostError(f"Tool set '{name}' was not found. Choose from: {', '.join(known)}.")

    def resource(self, resource: Resource[T], context: Context) -> T:
        return self._resources.get(resource, context)

    def open_resources(self) -> None:
        for name, tool_set in self.catalog().active.items():
            for resource in tool_set.loaded.resources:
                try:
                    self.context(tool_set.data_name).use(resource)
                except (Exception, SystemExit) as error:
                    log.warning("A resource of '%s' failed to open: %s", name, describe(error))

    def close(self) -> None:
        with self._calls_changed:
            for caller in self._calls.values():
                caller.cancelled.set()
            self._calls_changed.wait_for(lambda: not self._calls, SHUTDOWN_SECONDS)
        self._resources.close()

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
            return LoadedCatalog(previous.config, self.places.config_file, None, kept)
