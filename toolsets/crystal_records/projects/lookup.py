"""Finding the caller's project, and claiming its namespace at the first save."""

import json
import shutil
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict
from functools import cached_property
from pathlib import Path

from crystal_host import (
    Context,
    HostError,
    atomic_write,
    fingerprints,
    folder_name,
    parse_settings,
    read_json,
    repository_name,
    short_hash,
)
from crystal_records.backend import Backend
from crystal_records.model.names import folder_of
from crystal_records.model.reach import SESSIONS_PREFIX, RepoNames, project_namespace
from crystal_records.model.record import USER_NAMESPACE, Record
from crystal_records.projects import claims
from crystal_records.projects.authorship import Authorship, samples
from crystal_records.projects.claims import DEFAULT, Project, Tally
from crystal_records.settings import Keys, NamespaceName
from crystal_records.staleness.checkout import Checkout
from crystal_records.storage.opening import has_session_store, session_store

INDEX_SECONDS = 0.5


class _WorkspaceKeys(Keys, defer_build=True):
    default_namespace: NamespaceName | None = None


class Projects:
    """One call's view. `folder` stands in for the workspace."""

    def __init__(self, context: Context, backend: Backend, folder: Path | None = None) -> None:
        self._context, self._backend = context, backend
        self._folder, self._remote = folder or context.workspace, context.caller.remote
        self._has_seen_all = False

    def default_namespace(self) -> str:
        """The namespace that a call means when it names none."""
        context, remote = self._context, self._remote
        if context.trusted and context.project_data_dir:
            file = context.project_data_dir / "vault.json"
            if own := parse_settings(_WorkspaceKeys, read_json(file), file).default_namespace:
                return own
        # A remote caller's own repo wins over the server's setting. A token that is limited to some
        # repos never gets that setting, which could reveal the name of another repo.
        configured = context.settings.default_namespace
        has_repo = remote and self.name and not _is_of_a_folder(self.name)
        if configured and not (has_repo or (remote and remote.repos)):
            return str(configured)
        return self.own.namespace

    @cached_property
    def name(self) -> str | None:
        return self._context.repository if self._remote else repository_name(self._folder)

    @cached_property
    def fingerprints(self) -> list[str]:
        if not self._remote:
            return fingerprints(self._context.host.places, self._folder)
        return list(self._remote.fingerprints)

    @cached_property
    def own(self) -> Project:
        if self.name and self.fingerprints:
            return self.chosen({}) if self._remote else self._cached()
        name = self.name if self._remote else self._folder_name()
        return Project(project_namespace(name) if name else DEFAULT)

    def of_repo(self, repo: str) -> str | None:
        """The namespace that a name, `owner/name` or a path stands for."""
        owner, _, name = repo.strip("/").rpartition("/")
        if name == self.name and (not owner or repo.startswith("/")):
            return self.own.namespace
        return self.of_remote(repo) or (project_namespace(name) if name else None)

    def of_remote(self, repo: str) -> str | None:
        """The namespace of the known repository whose URL ends in this `owner/name`."""
        owner, ending = repo.strip("/").rpartition("/")[0], f"/{repo.strip('/')}".lower()
        if owner not in ("", "project") and not (self._remote and self._remote.repos):
            claimed = [(claim.namespace, list(claim.fingerprints)) for claim in self.claims()]
            for namespace, theirs in [(self.own.namespace, self.fingerprints), *claimed]:
                if any(url.endswith(ending) for url in claims.values(theirs, "url")):
                    return namespace
        return None

    def also_in(self, namespace: str) -> list[str]:
        """The further namespaces that a read of this one looks in."""
        name = namespace.removeprefix(SESSIONS_PREFIX)
        if not name.startswith(claims.PREFIX):
            return []
        others = self.own.also_in if name == self.own.namespace else []
        if _is_of_a_folder(name) and (self._remote or not self.fingerprints):
            # Release 0.2 kept the records of every folder outside git in one namespace.
            others = [DEFAULT]
        return [namespace.removesuffix(name) + other for other in others]

    def is_about_us(self, record: Record) -> bool:
        return self.repo_names().are_in(record)

    def repo_names(self) -> RepoNames:
        own = self.own
        names = claims.values([*self.fingerprints, *own.fingerprints], "name")
        names += [name.removeprefix(claims.PREFIX) for name in (own.namespace, *own.also_in)]
        # A server's namespaces are not this home's. It has looked at its own claims already.
        of_others = [] if self._context.caller.server else list(own.of_others)
        return RepoNames([name.casefold() for name in names], of_others)

    def saves_about_us(self, namespace: str, default: str, old: Record | None) -> bool:
        """Whether a record that is being saved in this namespace is about this repository."""
        if namespace == USER_NAMESPACE:
            return False
        if old and old.text("git_repo"):
            return self.is_about_us(old)
        return namespace in (default, self.name, self.own.namespace, *self.own.also_in)

    def claims(self) -> list[claims.Claim]:
        return claims.read_claims(self._backend)

    def claim(self, namespace: str, tallies: Mapping[str, Tally] | None = None) -> str:
        """While the vault is locked, claim our namespace if this is it. Returns where to save.

        That is another namespace if a namesake has claimed this one a moment ago.
        """
        if tallies is None and not self.needs_claim(namespace):
            return namespace
        self._backend.lock("claims")
        project = self.chosen((tallies or {}) if self._remote else self.tallies())
        if project.needs_claim:
            self._backend.commit(
                [claims.new_claim(project.namespace, project.fingerprints, project.is_unproven)]
            )
        project.needs_claim = False
        self.own = project
        return project.namespace

    def needs_claim(self, namespace: str) -> bool:
        is_project = namespace.startswith(claims.PREFIX)
        return is_project and self.own.needs_claim and namespace == self.own.namespace

    def chosen(self, tallies: Mapping[str, Tally]) -> Project:
        known = self.claims()
        project = claims.choose(self.name or "", self.fingerprints, known, tallies)
        if not self._remote:
            return project
        if self._remote.repos:
            # A limited token could send others to its own namespace, by claiming their repository.
            return Project(project.namespace, fingerprints=project.fingerprints)
        # An agent tells a server one name, so it stays where its records are until they are moved.
        own = claims.worth_claiming(self.fingerprints)
        claimed = [c.namespace for c in known if claims.are_related(c.fingerprints, own)]
        earlier = [*claimed, *project.also_in]
        if earlier and project.namespace not in [*claimed, *tallies]:
            return Project(earlier[0], fingerprints=own, needs_claim=not claimed)
        return project

    def tallies(self) -> dict[str, Tally]:
        """What the records say about the namespaces that this repository may have written to."""
        if not ((checkout := Checkout.holding(self._folder)) and self._may_use_index()):
            return {}
        backends, known = self.backends(), self.claims()
        namesakes = self.namesakes()
        sampled = samples(backends, namesakes, {claim.namespace for claim in known})
        judged = Authorship(self._context, checkout, known).tallies(sampled)
        tallies = {name: tally for name, tally in judged.items() if tally.ours or name in namesakes}
        # The folder may have been used before `git init`.
        before_git = project_namespace(self._folder_name())
        names = {name for backend in backends for name in backend.ask(lambda i: i.namespaces())}
        if names & {before_git, SESSIONS_PREFIX + before_git}:
            tallies[before_git] = Tally(ours=1)
        return tallies

    def namesakes(self) -> list[str]:
        """The namespaces of its names, and one that may be its own under another name."""
        names = [*map(project_namespace, claims.values(self.fingerprints, "name"))]
        return list(filter(None, dict.fromkeys([*names, self.chosen({}).in_doubt])))

    def backends(self) -> list[Backend]:
        """The stores that may hold a project's records: the vault, and this machine's sessions."""
        context = self._context
        return [self._backend, *([session_store(context)] if has_session_store(context) else [])]

    def forget_cached(self) -> None:
        """After records have arrived or moved, every checkout must look at them again."""
        shutil.rmtree(self._cache, ignore_errors=True)
        self.__dict__.pop("own", None)

    def _may_use_index(self) -> bool:
        """Wait for a large first index only if its answer could change where a save goes."""
        if self._backend.is_partial or self._backend.catch_up(INDEX_SECONDS):
            self._has_seen_all = not self._backend.is_partial
            return True
        unsure = self.chosen({})
        has_records = self._backend.exists(folder_of(unsure.namespace))
        self._has_seen_all = unsure.needs_claim and has_records
        return self._has_seen_all

    def _cached(self) -> Project:
        """Reading every claim, and asking git about records, would slow each call."""
        backend = self._backend
        asked = [backend.place_of(), self.name, self.fingerprints]
        file = self._cache / f"{short_hash(ascii(asked))}.json"
        has_namesake = backend.exists(folder_of(project_namespace(self.name or "")))
        stamp = short_hash(ascii([sorted(backend.stamps(claims.FOLDER).items()), has_namesake]))
        with suppress(OSError, HostError, KeyError, TypeError):
            cached = read_json(file)
            return Project(**cached.get(stamp) or cached[stamp + self._last_fetch()])
        project = self.chosen(self.tallies())
        if project.in_doubt:
            # A pull may bring the commits that show whose those records are.
            stamp += self._last_fetch()
        if self._has_seen_all:
            with suppress(OSError):
                atomic_write(file, json.dumps({stamp: asdict(project)}).encode())
        return project

    def _last_fetch(self) -> str:
        with suppress(OSError):
            return str((self._folder / ".git" / "FETCH_HEAD").stat().st_mtime_ns)
        return "never"

    @property
    def _cache(self) -> Path:
        return self._context.host.places.home / "cache/projects"

    def _folder_name(self) -> str:
        return folder_name(self._context.host.places, self._folder)


def _is_of_a_folder(name: str) -> bool:
    """`folder_name` gives names such as `notes@3f2a9c`, which no repository has."""
    return "@" in name
