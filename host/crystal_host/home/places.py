"""Where things live: the home, the workspace and the folders under each."""

import os
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal, Self

from crystal_host.errors import HostError
from crystal_host.home.repository import git_root

Source = Literal["installed", "home", "project"]


@dataclass(frozen=True)
class Places:
    home: Path
    workspace: Path

    @classmethod
    def find(cls, home: Path | None = None, workspace: Path | None = None) -> Self:
        if home is None:
            named = os.environ.get("CRYSTAL_HOME", "").strip()
            home = Path(named) if named else default_home()
        if workspace is None:
            try:
                workspace = git_root(Path.cwd()) or Path.cwd()
            except FileNotFoundError:
                raise HostError(
                    "The current folder no longer exists. Leave it, or name one with --workspace."
                ) from None
        home, workspace = (_real(os.path.expanduser(path)) for path in (home, workspace))
        if home.exists() and not home.is_dir():
            raise HostError(f"The home {home} is not a folder. Name a folder with --home.")
        if not workspace.is_dir():
            raise HostError(
                f"The workspace {workspace} is not a folder. Name a folder with --workspace."
            )
        return cls(home, workspace)

    @cached_property
    def config_file(self) -> Path:
        return self.home / "host.json"

    @cached_property
    def state(self) -> Path:
        """The host's own files, apart from any that Crystal Code keeps in the same home."""
        return self.home / "host"

    @cached_property
    def lock_file(self) -> Path:
        """Held while changing settings, trust or grants."""
        return self.state / "lock"

    @cached_property
    def project(self) -> Path | None:
        """The workspace's `.crystal` folder, unless it is the home or at the file system's root."""
        folder = self.workspace / ".crystal"
        at_root = self.workspace == self.workspace.parent
        return None if at_root or _real(folder) == self.home else folder

    def data_dir(self, name: str) -> Path:
        return self.home / "data" / "tools" / name

    def project_data_dir(self, name: str) -> Path | None:
        return self.project / "data" / "tools" / name if self.project else None

    def make_data_dirs(self, name: str, project: Path | None) -> None:
        """Create a set's data directories where that is possible."""
        with suppress(OSError):
            if not (data := self.data_dir(name)).is_dir():
                self.home.mkdir(mode=0o700, parents=True, exist_ok=True)
                data.mkdir(mode=0o700, parents=True, exist_ok=True)
        # A cloned repository could link `.crystal` to anywhere.
        with suppress(OSError):
            if project and not project.is_dir() and _real(project).is_relative_to(self.workspace):
                project.mkdir(parents=True, exist_ok=True)

    def overlay(self, kind: str, *markers: str) -> list[tuple[Source, Path]]:
        """The folders in `kind` that hold a marker: the home's, then the workspace's."""
        roots: dict[Source, Path | None] = {"home": self.home, "project": self.project}
        return [
            (source, folder)
            for source, root in roots.items()
            if root
            for folder in folders_with(root / kind, *markers)
        ]


def default_home() -> Path:
    import platformdirs

    return platformdirs.user_data_path("crystal-host", appauthor=False)


def folders_with(parent: Path, *markers: str) -> list[Path]:
    try:
        names = sorted(os.listdir(parent))
    except OSError:
        return []
    folders = (parent / name for name in names)
    return [
        folder for folder in folders if any(os.path.lexists(folder / marker) for marker in markers)
    ]


def _real(path: Path | str) -> Path:
    # Path.resolve raises on a loop of links before Python 3.13.
    return Path(os.path.realpath(path))
