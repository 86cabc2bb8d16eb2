"""The keys under `settings.vault` in `host.json`."""

import os
import re
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, StringConstraints, field_validator

from crystal_host import HostError
from crystal_host.home.repository import is_below_any

DEFAULT_BUDGET, MIN_BUDGET = 9000, 1000

_VARIABLE = re.compile(r"\$[A-Za-z_]\w*|\$\{\w+\}|%[A-Za-z_]\w*%")

NamespaceName = Annotated[str, StringConstraints(True, min_length=1, max_length=100)]


class Keys(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True)


class Features(Keys):
    visibility: bool = True
    receipts: bool = False
    companion: bool = False


class Companion(Keys):
    max_chars: int = Field(default=3000, ge=1, le=200_000)


class Briefing(Keys):
    max_chars: int = Field(default=DEFAULT_BUDGET, ge=MIN_BUDGET, le=200_000)


class Capture(Keys):
    enabled: bool = False
    history: bool = False
    """Also keep each session's whole conversation, on this machine."""

    keep_days: int = Field(default=90, ge=1, le=36_500)
    exclude: list[Annotated[str, StringConstraints(min_length=1)]] = []
    """Folders in and below which no session is captured."""

    share: bool = False
    """Keep sessions in the vault itself, and so wherever the vault goes."""

    def excludes(self, path: Path | str) -> bool:
        return is_below_any(path, self.excluded_folders())

    def excluded_folders(self) -> list[str]:
        """A relative entry of `exclude` starts at the user's own folder."""
        return [str(Path.home() / os.path.expanduser(entry)) for entry in self.exclude]


class Endpoint(Keys):
    """An OpenAI-compatible server, for `synthesize` in clients that offer no sampling."""

    url: str = Field(pattern=r"^https?://\S+$")
    model: str = Field(min_length=1)
    api_key_env: str | None = None
    timeout_seconds: float = Field(default=60, gt=0)


class Settings(Keys):
    """The model of `settings.vault`."""

    path: str | None = None
    database: str | None = Field(default=None, min_length=1, repr=False)
    """A libpq URL or connection string. With it, records are kept in PostgreSQL."""

    default_namespace: NamespaceName | None = None
    redact_secrets: bool = True
    features: Features = Features()
    companion: Companion = Companion()
    briefing: Briefing = Briefing()
    capture: Capture = Capture()
    semantic: bool = True
    semantic_model: str = Field(default="Xenova/all-MiniLM-L6-v2", min_length=1)
    synthesize: Endpoint | None = None

    @field_validator("path")
    @classmethod
    def _not_blank(cls, path: str | None) -> str | None:
        if path is not None and (not path.strip() or "\0" in path):
            raise ValueError("must name a folder")
        return path

    def root(self, home: Path, data_dir: Path) -> Path:
        """The vault's folder, with any links followed."""
        return self.folder(home, data_dir).resolve()

    def folder(self, home: Path, data_dir: Path) -> Path:
        """A relative path starts at the home, never where we were launched."""
        if self.path is None:
            return data_dir / "records"
        literal = home / os.path.expanduser(self.path.strip())
        # Release 0.1 expanded no variables, and may have put a vault in a folder named `$HOME`.
        if not _VARIABLE.search(self.path) or literal.is_dir():
            return literal
        expanded = os.path.expandvars(self.path.strip())
        for variable in _VARIABLE.findall(expanded):
            raise HostError(
                f"settings.vault.path names {variable}, which is not set here. Some clients pass "
                "on few variables, so write the path out, or start it with ~."
            )
        return home / os.path.expanduser(expanded)
