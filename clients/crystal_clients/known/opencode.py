"""OpenCode. Its hooks are JavaScript modules, so it has none of ours."""

from collections.abc import Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path

from crystal_clients.client import ENTRY, Client, Files, Http
from crystal_clients.files.document import Document
from crystal_clients.folders import xdg_config
from crystal_clients.rules import Rules, Settings, Verdict, dig
from crystal_host import HostError, Tool

_ACTIONS: dict[str, Verdict] = {"allow": "allow", "ask": "ask", "deny": "deny"}


def _files(folder: Path) -> Files:
    """It reads both files. We stay in the one that has our entry, else take the one that wins."""
    plain, commented = folder / "opencode.json", folder / "opencode.jsonc"
    if commented.exists() and (_has_entry(commented) or not _has_entry(plain)):
        return Files(commented, rules=commented, other_rules=(plain,))
    return Files(plain, rules=plain, other_rules=(commented,))


def _has_entry(path: Path) -> bool:
    with suppress(HostError, OSError):
        return ENTRY in dig(Document(path).value, ["mcp"], dict)
    return False


def _verdict(files: Sequence[Settings], tool: Tool) -> Verdict | None:
    """The last rule that matches decides."""
    verdict = None
    for settings in files:
        switches = dig(settings, ["tools"], dict)
        rules = [(pattern, "allow" if on else "deny") for pattern, on in switches.items()]
        if isinstance(everything := settings.get("permission"), str):
            rules.append(("*", everything))
        rules += dig(settings, ["permission"], dict).items()
        for pattern, action in rules:
            if fnmatchcase(f"{ENTRY}_{tool.name}", pattern):
                # A rule may be a table by argument, where an MCP call matches only "*".
                word = action.get("*") if isinstance(action, dict) else action
                verdict = _ACTIONS.get(str(word), verdict)
    return verdict


def _add(document: Document, tool: str) -> None:
    document.get(["permission"], dict)
    document.put(["permission", f"{ENTRY}_{tool}"], "allow")


def _remove(document: Document, tool: str) -> None:
    if dig(document.value, ["permission"], dict).get(f"{ENTRY}_{tool}") == "allow":
        document.remove(["permission", f"{ENTRY}_{tool}"])


CLIENT = Client(
    "opencode",
    program="opencode",
    folder=lambda: xdg_config() / "opencode",
    user=_files,
    project=_files,
    servers_key="mcp",
    stdio_keys={"type": "local"},
    command_is_list=True,
    http=Http({"type": "remote", "oauth": False}, variable="{env:%s}"),
    rules=Rules(
        _verdict,
        _add,
        _remove,
        default=lambda tool: "allow",
        how_to_ask=f'To be asked, put "{ENTRY}_*": "ask" first in its "permission" setting.',
    ),
)
