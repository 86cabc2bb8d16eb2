"""The text that reaches the model before its first call."""

import os
import platform
import re
from collections.abc import Collection
from datetime import datetime

from crystal_host.api.caller import Caller
from crystal_host.api.manifest import Manifest
from crystal_host.home.repository import git_root
from crystal_host.host import Host
from crystal_host.prompts.attachments import Attachment, find_attachments, switched_on
from crystal_host.util.text import one_line

CLIENT_LIMIT = 4_000

_PLACEHOLDER = re.compile(r"\{\{ *([A-Za-z_]{1,32}) *\}\}")
_TOOL = re.compile(r"\{\{ *tool +([\w|-]{1,300}) *\}\}")
# Crystal Code fills these from its model and its own prompt, which a server never sees.
_UNKNOWABLE = (
    *("provider", "model", "model_line", "model_info"),
    *("skills", "instructions", "instructions_section"),
)


def instructions(host: Host, caller: Caller, attached: Collection[str] = ()) -> str:
    """The headline, what the active sets say of themselves, and the attachments that are on."""
    said = (_with_tools(manifest.instructions, host, caller) for manifest in _manifests(host))
    introduction = "\n".join(filter(None, [headline(host, caller), *said]))
    prompts = [
        render(attachment, host, caller)
        for attachment in switched_on(find_attachments(host), attached)
    ]
    return "\n\n\n".join(filter(None, [introduction, *prompts]))


def headline(host: Host, caller: Caller) -> str:
    """The first line of the instructions, which is all that some clients show their model."""
    sentences = (sentence for manifest in _manifests(host) for sentence in manifest.headline)
    return one_line(_with_tools("\n".join(sentences), host, caller))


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
    return _PLACEHOLDER.sub(lambda found: values.get(found[1].lower(), found[0]), text)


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
