"""Which remote and branch a vault syncs with, and the steps that use the network."""

import os
import re

from crystal_host import HostError
from crystal_records.sync.git import GitFailed, shown
from crystal_records.sync.repository import Repository

NO_REMOTE = "The vault has no git remote. Run `crystal-host vault sync --remote URL` once."


def checked_url(url: str) -> str:
    url = url.strip()
    if not url or url.startswith("-") or not url.isprintable():
        raise HostError("--remote needs a git URL or the path of a bare repository.")
    # Git would resolve a relative path against the vault, not the user's working directory.
    is_path = os.path.exists(url) or ":" not in url
    return os.path.abspath(os.path.expanduser(url)) if is_path else url


class GitRemote:
    def __init__(self, repository: Repository, url: str | None) -> None:
        self._repository, self._git = repository, repository.git
        git, self._key = self._git, f"branch.{repository.branch}"
        names = git("remote").split()
        tracked = git.ask("config", f"{self._key}.remote")
        self.name = tracked if tracked in names else names[0] if len(names) == 1 else "origin"
        upstream = git.ask("config", f"{self._key}.merge") if tracked == self.name else ""
        self.branch = upstream.removeprefix("refs/heads/")
        self._is_new = not git("for-each-ref", "--count=1", f"refs/remotes/{self.name}/")
        known = git.ask("config", f"remote.{self.name}.url")
        if not (url or known):
            raise HostError(NO_REMOTE)
        if url and url != known:
            if known and not self._is_new:
                raise HostError(
                    f"{repository.top} already syncs with {shown(known)}. To change that, run "
                    f"`git remote set-url {self.name} URL` there."
                )
            git("remote", "set-url" if known else "add", "--", self.name, url)
        self.shown = shown(url or known)
        if repository.prefix and self.branch not in ("", repository.branch):
            raise HostError(
                f"The branch {repository.branch} tracks {self.branch}, so a sync would publish it "
                "there. Switch branch, or push this one under its own name with `git push -u`."
            )

    def has_synced(self) -> bool:
        return self._git.ask("config", f"remote.{self.name}.crystalSynced") == self.shown

    def note_synced(self) -> None:
        if not self.has_synced():
            self._git("config", "--", f"remote.{self.name}.crystalSynced", self.shown)

    def fetch(self) -> str:
        """The commit at the tip of the remote's branch, or "" if it has no such branch yet."""
        try:
            listing = self._git("ls-remote", "--symref", "--", self.name, "HEAD", "refs/heads/*")
            branches = re.findall(r"^\w+\trefs/heads/(.+)$", listing, re.MULTILINE)
            if not self.branch:
                default = re.findall(r"^ref: refs/heads/(.+)\tHEAD$", listing, re.MULTILINE)
                self._choose_branch(default, branches)
            if self.branch not in branches:
                return ""
            copy = f"refs/remotes/{self.name}/{self.branch}"
            flags = ("-q", "--no-tags", "--no-recurse-submodules", "--no-write-fetch-head")
            self._git("fetch", *flags, "--", self.name, f"+refs/heads/{self.branch}:{copy}")
        except GitFailed as error:
            raise HostError(
                f"Could not fetch from {self.shown}. Your changes are committed here; check the "
                f"network, the URL and your git credentials, then sync again. {error}"
            ) from None
        return self._repository.resolve(copy)

    def push(self, commit: str) -> None:
        target = f"{commit}:refs/heads/{self._target}"
        self._git("push", "-q", "--no-follow-tags", "--", self.name, target)
        if not self.branch:
            self._track(self._target)

    @property
    def _target(self) -> str:
        return self.branch or self._repository.branch

    def _choose_branch(self, default: list[str], branches: list[str]) -> None:
        own = self._repository.branch
        # On its first sync, a vault that is its own repository adopts the remote's main branch.
        # Otherwise, only a remote branch with the same name as the local one is chosen.
        joining = self._is_new and not self._repository.prefix
        wanted = [*default, "main", "master", own, *branches] if joining else [own]
        if found := [name for name in wanted if name in branches]:
            self._track(found[0])

    def _track(self, branch: str) -> None:
        self.branch = branch
        self._git("config", "--", f"{self._key}.remote", self.name)
        self._git("config", "--", f"{self._key}.merge", f"refs/heads/{branch}")
