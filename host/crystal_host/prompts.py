"""The text that a model is given before its first call: instructions and prompt attachments.

An attachment is a folder of guidance, with one text for each catalog.
"""

import os
import platform
import re
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path
from typing import Annotated

from pydantic import ConfigDict, Field, StringConstraints

from crystal_host.api.context import Host, State
from crystal_host.api.manifest import Manifest, ManifestKeys
from crystal_host.api.values import Caller
from crystal_host.errors import HostError, describe, suggest
from crystal_host.home.places import Source, folders_with
from crystal_host.home.repository import git_root
from crystal_host.sets.loading import UNTRUSTED
from crystal_host.util.files import read_json
from crystal_host.util.text import one_line, read_text
from crystal_host.util.validation import parse_settings

PROMPT_FILE = "prompt.json"

# Only the first two are served; the rest make a folder valid in Crystal Code.
_MODES = ("work", "plan", "review", "agents/general", "agents/work", "agents/plan")

CLIENT_LIMIT = 4_000

PLACEHOLDER = re.compile(r"\{\{ *([A-Za-z_]{1,32}) *\}\}")
_TOOL = re.compile(r"\{\{ *tool +([\w|-]{1,300}) *\}\}")
# Crystal Code fills these from its model and its own prompt, which a server never sees.
_UNKNOWABLE = (
    *("provider", "model", "model_line", "model_info"),
    *("skills", "instructions", "instructions_section"),
)


class _Keys(ManifestKeys):
    model_config = ConfigDict(defer_build=True)

    name: Annotated[str, StringConstraints(True, min_length=1, max_length=80)] | None = None
    description: Annotated[str, StringConstraints(True, max_length=280)] = ""
    enabled: bool = False
    order: Annotated[int, Field(ge=0)] | None = None


@dataclass(frozen=True)
class Attachment:
    name: str
    source: Source
    directory: Path
    state: State
    reason: str = ""
    title: str = ""
    description: str = ""
    order: int | None = None
    prompts: dict[str, str] = field(default_factory=dict)

    @property
    def usable(self) -> bool:
        return self.state in ("active", "disabled")


def instructions(host: Host, caller: Caller, attached: Collection[str] = ()) -> str:
    """The headline, what the active sets say of themselves, and the attachments that are on."""
    said = (_with_tools(manifest.instructions, host, caller) for manifest in _manifests(host))
    introduction = "\n".join(filter(None, [_headline(host, caller), *said]))
    attachments = switched_on(find_attachments(host), attached)
    prompts = [render(attachment, host, caller) for attachment in attachments]
    return "\n\n\n".join(filter(None, [introduction, *prompts]))


def length_warning(text: str) -> str | None:
    if len(text) <= CLIENT_LIMIT:
        return None
    return (
        f"The server's instructions are {len(text):,} characters, and some clients cut them at "
        f"about {CLIENT_LIMIT:,}. Shorten or disable a prompt attachment."
    )


def render(attachment: Attachment, host: Host, caller: Caller) -> str:
    """An attachment's text for the caller's catalog, with its placeholders filled."""
    text = _with_tools(attachment.prompts.get(caller.catalog, ""), host, caller)
    values = _values(host, caller) if "{{" in text else {}
    return PLACEHOLDER.sub(lambda found: values.get(found[1].lower(), found[0]), text)


def find_attachments(host: Host) -> list[Attachment]:
    """Every attachment, in the order in which enabled ones are sent."""
    catalog = host.catalog()
    folders: list[tuple[Source, Path]] = [
        ("installed", folder) for folder in folders_with(_shipped(), PROMPT_FILE)
    ]
    folders += host.places.overlay("prompt-attachments", PROMPT_FILE, "work.md", "plan.md")
    found = []
    for source, folder in folders:
        if source == "project" and catalog.trust is None:
            found.append(Attachment(folder.name, source, folder, "untrusted", UNTRUSTED))
            continue
        attachment = _read(source, folder)
        order = catalog.config.enabled_attachments.get(attachment.name)
        if source == "installed" and attachment.usable and order is not None:
            attachment = replace(attachment, state="active", order=order)
        found.append(attachment)
    # Unlike a tool set, a broken copy leaves the earlier one in force.
    winners = {attachment.name: attachment for attachment in found if attachment.usable}
    for number, attachment in enumerate(found):
        if attachment.usable and (winner := winners[attachment.name]) is not attachment:
            reason = f"replaced by {winner.directory}"
            found[number] = replace(attachment, state="shadowed", reason=reason)
    return sorted(found, key=lambda item: (item.order is None, item.order or 0, item.name))


def skipped(attachments: list[Attachment]) -> list[str]:
    return [
        f"Prompt attachment '{attachment.name}' was skipped: {attachment.reason}"
        for attachment in attachments
        if attachment.state in ("broken", "untrusted")
    ]


def usable_attachment(attachments: list[Attachment], name: str) -> Attachment:
    """The attachment of this name. A HostError says why there is none."""
    named = [attachment for attachment in attachments if attachment.name == name]
    for attachment in named:
        if attachment.usable:
            return attachment
    hint = suggest(name, (attachment.name for attachment in attachments))
    missing = f"Prompt attachment '{name}' was not found.{hint}"
    raise HostError(" ".join(skipped(named)) or missing)


def switched_on(attachments: list[Attachment], also: Collection[str]) -> list[Attachment]:
    return [
        attachment
        for attachment in attachments
        if attachment.state == "active" or (attachment.usable and attachment.name in also)
    ]


def _shipped() -> Path:
    packaged = Path(__file__).parent / "prompt-attachments"
    # An editable install runs from the checkout, where the folder is at the top.
    return packaged if packaged.is_dir() else packaged.parents[2] / packaged.name


def _read(source: Source, folder: Path) -> Attachment:
    try:
        if len(folder.name) > 64 or not re.fullmatch(r"[a-z0-9]+(-[a-z0-9]+)*", folder.name):
            raise HostError(
                "its name must be lowercase words joined by hyphens, 64 characters at most."
            )
        if not (folder / PROMPT_FILE).exists():
            raise HostError(f"{folder / PROMPT_FILE} does not exist. Create it, holding {{}}.")
        keys = parse_settings(_Keys, read_json(folder / PROMPT_FILE), folder / PROMPT_FILE)
        prompts = {mode: text for mode in _MODES if (text := _prompt(folder / mode))}
        if not prompts:
            raise HostError(f"it has no prompt text. Add work.md or plan.md to {folder}.")
    except (HostError, OSError) as error:
        return Attachment(folder.name, source, folder, "broken", describe(error))
    state: State = "active" if keys.enabled else "disabled"
    named = Attachment(folder.name, source, folder, state, title=keys.name or folder.name)
    return replace(named, description=keys.description, order=keys.order, prompts=prompts)


def _prompt(stem: Path) -> str:
    files = {path.name.lower(): path for path in stem.parent.glob("*")}
    paths = (files.get(stem.name + suffix) for suffix in (".md", ".txt"))
    return next((text for path in paths if path and (text := read_text(path).lstrip())), "")


def _headline(host: Host, caller: Caller) -> str:
    """The first line of the instructions, which is all that some clients show their model."""
    sentences = (sentence for manifest in _manifests(host) for sentence in manifest.headline)
    return one_line(_with_tools("\n".join(sentences), host, caller))


def _manifests(host: Host) -> list[Manifest]:
    return [tool_set.manifest for tool_set in host.catalog().active.values() if tool_set.manifest]


def _with_tools(text: str, host: Host, caller: Caller) -> str:
    """Fill each `{{tool A|B}}` with the first that is listed. If none is, leave its line out."""
    lines = []
    for line in text.split("\n"):
        parts = _TOOL.split(line)
        names = [host.first_listed(choice.split("|"), caller) or "" for choice in parts[1::2]]
        if all(names):
            parts[1::2] = names
            lines.append("".join(parts))
    return "\n".join(lines)


def _values(host: Host, caller: Caller) -> dict[str, str]:
    workspace, now = host.places.workspace, datetime.now().astimezone()
    values = dict.fromkeys(_UNKNOWABLE, "") | {
        "workspace": str(workspace),
        "is_git_repo": "yes" if os.path.exists(workspace / ".git") else "no",
        "git_root": str(git_root(workspace) or ""),
        "platform": platform.system().lower().replace("darwin", "macos"),
        "os": f"{platform.system()} {platform.release()}",
        "architecture": platform.machine(),
        "date": f"{now:%Y-%m-%d}",
        "time": f"{now:%H:%M %z}",
        "mode": caller.catalog,
        "product_name": "crystal-host",
        "session_id": caller.session_id,
        "approval": caller.approval or host.catalog().config.approval,
    }
    if caller.remote:
        values |= dict.fromkeys(("workspace", "is_git_repo", "git_root"), "")
    blocks = {
        "env": ("workspace", "is_git_repo", "platform", "os", "architecture"),
        "clock": ("date", "time"),
        "session": ("session_id", "mode", "approval"),
        "directories": ("workspace", "git_root"),
    }
    return values | {
        block: "\n".join(f"{name}: {values[name]}" for name in names)
        for block, names in blocks.items()
    }
