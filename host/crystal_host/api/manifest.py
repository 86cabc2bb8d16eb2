"""The part of `tools.json` that every runner shares."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StringConstraints,
    field_validator,
    model_validator,
)
from pydantic.alias_generators import to_camel

from crystal_host.errors import HostError
from crystal_host.home.config import lowered
from crystal_host.util.files import read_json
from crystal_host.util.validation import Location, parse_settings

MANIFEST_FILE = "tools.json"
MAX_TIMEOUT_SECONDS = 4_294_967

CatalogName = Literal["plan", "work"]
Profile = Literal["core", "full"]


def check_set_name(name: str) -> str:
    """Return the name, or raise a ValueError that states the rule."""
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9._-]{0,63}", name):
        raise ValueError("must be a letter, then up to 63 letters, digits, '.', '_' or '-'")
    return name


def check_tool_name(name: str) -> str:
    """Return the name, or raise a ValueError that states the rule."""
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{0,63}", name):
        raise ValueError("must be a letter, then up to 63 letters, digits, '_' or '-'")
    return name


Word = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
ToolName = Annotated[Word, AfterValidator(check_tool_name)]


class ManifestKeys(BaseModel):
    """Crystal Code's reading rules: exact types, unknown keys ignored, null the same as absent."""

    model_config = ConfigDict(alias_generator=to_camel, strict=True, frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _drop_nulls(cls, keys: Any) -> Any:
        if not isinstance(keys, dict):
            return keys
        never_null = ("timeoutSeconds", "output")
        return {key: value for key, value in keys.items() if value is not None or key in never_null}


class ToolRules(ManifestKeys):
    """What a manifest says about one tool, whatever runs it."""

    catalogs: list[Annotated[CatalogName, BeforeValidator(lowered)]] = Field(
        ["plan", "work"], min_length=1
    )
    approval: Annotated[Literal["inherit", "always"], BeforeValidator(lowered)] = "inherit"
    path_arguments: list[Word] = []
    aliases: list[ToolName] = []
    read_only: bool = False
    destructive: bool = True
    idempotent: bool = False
    open_world: bool = True
    """Whether it may reach anything beyond this machine's own data."""

    removes: bool = False
    """Whether its job is to remove things. `install --allow` leaves such a tool its prompt."""

    core: bool = True
    """Whether the `core` profile lists it. Only an installed set's tools can be left out."""

    keeps_to_repos: bool = False
    """Whether it shows and changes nothing outside `Remote.repos`, so such a token may use it."""

    for_hooks: bool = False
    """Installed sets only: it is listed to nobody, and no remote caller may call it."""

    over_http: bool = False
    """With `for_hooks`: remote callers may call it after all, for the hooks of their clients."""


class Manifest(ManifestKeys):
    """A set's `tools.json`. A runner finds its own keys in `raw`."""

    path: Path
    raw: dict[str, Any]
    runner: Annotated[Word, BeforeValidator(lowered)]
    enabled: bool = True
    timeout_seconds: int | None = 120
    data_of: Annotated[Word, AfterValidator(check_set_name)] | None = None
    headline: list[str] = []
    instructions: str = ""
    trusted_files: list[Word] = []

    @field_validator("timeout_seconds", mode="plain")
    @classmethod
    def _check_timeout(cls, value: Any) -> int | None:
        if lowered(value) == "unlimited":
            return None
        if type(value) is not int or not 1 <= value <= MAX_TIMEOUT_SECONDS:
            raise ValueError(f'must be an integer from 1 to {MAX_TIMEOUT_SECONDS}, or "unlimited"')
        return value

    @classmethod
    def read(cls, directory: Path) -> Self:
        path = directory / MANIFEST_FILE
        if not path.exists():
            raise HostError(f"{path} does not exist. Restore it, or remove the set.")
        raw = read_json(path)
        manifest = parse_settings(cls, {**raw, "path": path, "raw": raw}, path)
        manifest.rules({})
        return manifest

    def rules(self, entry: Mapping[str, Any], at: Location = ()) -> ToolRules:
        """The rules of the tool described by `entry`, over the set's defaults."""
        shared = ("catalogs", "approval", "openWorld", "core", "keepsToRepos")
        defaults = {key: self.raw.get(key) for key in shared}
        own = {key: value for key, value in entry.items() if value is not None}
        return parse_settings(ToolRules, defaults | own, self.path, at)
