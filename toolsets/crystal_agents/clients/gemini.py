"""Gemini CLI: its settings, its memory and where its transcripts are."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Collection, Container, Iterator, Mapping, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TYPE_CHECKING, Any

from crystal_agents.client import ENTRY, Client, Files, Http, Instructions, Shell, Transcripts
from crystal_agents.settings import (
    OffSwitch,
    Rules,
    Settings,
    Verdict,
    deciding_file,
    dig,
    is_within,
    named_by,
    read_settings,
    small_file,
)

if TYPE_CHECKING:
    from crystal_agents.editing import SettingsFile
    from crystal_host import Tool

# At the lowest priority, so that any rule of the person's wins. Plan mode stays read-only.
_OUR_RULE = {
    "mcpName": ENTRY,
    "decision": "allow",
    "priority": 0,
    "modes": ["default", "autoEdit", "yolo"],
}
_DECISIONS: dict[str, Verdict] = {"allow": "allow", "ask_user": "ask", "deny": "deny"}
_SETTING_NAMES: dict[Verdict, str] = {
    "ask": "the `[[rule]]`",
    "deny": "`excludeTools`, `includeTools` or the `[[rule]]`",
}
_CONDITIONS = {"argsPattern", "commandPrefix", "commandRegex", "subagent", "toolAnnotations"}

# Patterns are compiled on first use, since every hook imports this module.
_OUR_HOOK = r"crystal[-_]host\S* hook "
# The report's last lines. That of a command which passed has neither an exit code nor a signal.
_FAILURE = (
    r"\n(Exit Code|Signal): (?!0)-?\w+(?=\n(Signal|Background PIDs|Process Group|</untrusted)|\Z)"
)


def _folder() -> Path:
    return (named_by("GEMINI_CLI_HOME") or Path.home()) / ".gemini"


def _user_files(folder: Path) -> Files:
    settings, ours = folder / "settings.json", folder / "policies" / f"{ENTRY}.toml"
    theirs = sorted(path for path in ours.parent.glob("*.toml") if path != ours)
    return Files(settings, hooks=settings, rules=ours, other_rules=(settings, *theirs))


def _project_files(root: Path) -> Files:
    # Gemini CLI does not read a project's policies, so there is no file for our rules.
    settings = root / ".gemini" / "settings.json"
    return Files(settings, hooks=settings, other_rules=(settings,))


def _verdict(files: Sequence[Settings], tool: Tool) -> Verdict | None:
    """The rule with the highest priority decides. Of equals, we count the strictest."""
    ranked: list[tuple[float, int, Verdict]] = []
    for settings in files:
        server = dig(settings, ("mcpServers", ENTRY), dict)
        left_out = "includeTools" in server and tool.name not in dig(server, ["includeTools"], list)
        if left_out or tool.name in dig(server, ["excludeTools"], list):
            return "deny"
        if server.get("trust") is True:
            ranked.append((200, 0, "allow"))
        for rule in dig(settings, ["rule"], list):
            if isinstance(rule, dict) and (verdict := _rule_verdict(rule, tool.name)):
                priority = rule["priority"] if isinstance(rule.get("priority"), int) else 0
                ranked.append((priority, list(_DECISIONS.values()).index(verdict), verdict))
    return max(ranked)[2] if ranked else None


def _rule_verdict(rule: dict[str, Any], tool: str) -> Verdict | None:
    names = dig(rule, ["toolName"], list) or [rule.get("toolName", "*")]
    prefix = f"mcp_{rule['mcpName']}_" if "mcpName" in rule else ""
    if not any(fnmatchcase(f"mcp_{ENTRY}_{tool}", f"{prefix}{name}") for name in names):
        return None
    verdict = _DECISIONS.get(str(rule.get("decision")))
    modes = dig(rule, ["modes"], list) or ["default"]
    if "default" not in modes or "interactive" in rule or _CONDITIONS & set(rule):
        # A rule for only some calls leaves room for ours, as long as it outranks ours.
        return None if verdict == "allow" or rule.get("priority") else verdict
    return verdict


def _add(file: SettingsFile, tool: str) -> None:
    rules = file.get(["rule"], list) or []
    file.put(["rule"], [*rules, {"toolName": tool, **_OUR_RULE}])


def _remove(file: SettingsFile, tool: str) -> None:
    rules = dig(file.value, ["rule"], list)
    if (ours := {"toolName": tool, **_OUR_RULE}) in rules:
        file.put_list(["rule"], [rule for rule in rules if rule != ours])


def _server_names(settings: Settings, key: str) -> list[str]:
    return [str(name).strip().lower() for name in dig(settings, ("mcp", key), list)]


def _off_switches(files: Mapping[Path, Settings], workspace: Path) -> Iterator[OffSwitch]:
    enablement = _folder() / "mcp-server-enablement.json"
    if dig(read_settings(enablement), [ENTRY], dict).get("enabled") is False:
        yield OffSwitch("server", "enabled", enablement, f"Run `gemini mcp enable {ENTRY}`.")
    for path, settings in files.items():
        disabled = map(str, dig(settings, ("hooksConfig", "disabled"), list))
        if any(re.search(_OUR_HOOK, command) for command in disabled):
            yield OffSwitch("hook", "hooksConfig.disabled", path, "Remove ours from that list.")
        if (allowed := _server_names(settings, "allowed")) and ENTRY not in allowed:
            yield OffSwitch("server", "mcp.allowed", path, f'Add "{ENTRY}" to that list.')
        if ENTRY in _server_names(settings, "excluded"):
            yield OffSwitch("server", "mcp.excluded", path, f'Remove "{ENTRY}" from that list.')
    if deciding := deciding_file(files, ("hooksConfig", "enabled"), False):
        yield OffSwitch("hook", "hooksConfig.enabled", deciding, "Set it to true.")
    trust = named_by("GEMINI_CLI_TRUSTED_FOLDERS_PATH") or _folder() / "trustedFolders.json"
    # The settings of a folder that is not trusted are not read.
    user = read_settings(_folder() / "settings.json")
    is_asked = dig(user, ("security", "folderTrust"), dict).get("enabled") is not False
    if is_asked and _is_distrusted(read_settings(trust), workspace):
        yield OffSwitch("server", "DO_NOT_TRUST", trust, "Trust this folder with `/permissions`.")


def _is_distrusted(levels: Settings, workspace: Path) -> bool:
    """The rule for the nearest folder decides, and of two for one folder, the stricter."""
    rules = []
    for name, level in levels.items():
        folder = os.path.dirname(name) if level == "TRUST_PARENT" else name
        if "\0" not in folder and workspace.is_relative_to(real := os.path.realpath(folder)):
            rules.append((len(real), level == "DO_NOT_TRUST"))
    is_overruled = os.environ.get("GEMINI_CLI_TRUST_WORKSPACE") == "true"
    return max(rules, default=(0, False))[1] and not is_overruled


def _loads_agents_md(workspace: Path, beside: Container[str]) -> bool:
    for folder in (workspace / ".gemini", _folder()):
        with suppress(ValueError, RecursionError, KeyError, TypeError):
            settings = json.loads(small_file(folder / "settings.json"))
            return "AGENTS.md" in settings["context"]["fileName"]
    return False


def _memory_folder(workspace: Path, main_checkout: Path) -> Path | None:
    with suppress(ValueError, RecursionError, KeyError, TypeError):
        name: str = json.loads(small_file(_folder() / "projects.json"))["projects"][str(workspace)]
        return _folder() / "tmp" / name / "memory"
    return None


def project_root(project: Path) -> str:
    return small_file(project / ".project_root").decode("utf-8-sig", "replace").strip()


def _candidates(folders: Collection[Path]) -> Iterator[Path]:
    for marker in (_folder() / "tmp").glob("*/.project_root"):
        if is_within(project_root(marker.parent), folders):
            yield from marker.parent.glob("chats/session-*.jsonl")


def shell_result(report: str) -> tuple[str, bool]:
    """The output in the shell tool's report, and whether the command failed."""
    output = report.partition("Output: ")[2]
    if failure := re.search(_FAILURE, output):
        output = output[: failure.start()].removesuffix("(empty)")
    return output, bool(failure)


def _shell_outcome(given: Mapping[str, Any]) -> tuple[str, bool]:
    return shell_result(str(dig(given, ["tool_response"], dict).get("llmContent", "")))


CLIENT = Client(
    "gemini",
    program="gemini",
    folder=_folder,
    user=_user_files,
    project=_project_files,
    bare_variables=True,
    # It fills in variables as it loads settings, before it filters token-like names.
    http=Http({"type": "http"}),
    # SessionStart's context goes in front of a `-p` prompt, and `--resume` then drops them both.
    # PreCompress is of no use, since it fires before every request to the model.
    events={
        "session-start": "BeforeAgent",
        "prompt": "BeforeAgent",
        "file-touch": "AfterTool",
        "command-done": "AfterTool",
        "turn-end": "AfterAgent",
    },
    file_tools="^(read_file|replace|write_file)$",
    shell=Shell("^run_shell_command$", _shell_outcome),
    own_tools=f"mcp_{ENTRY}_",
    hook_keys={"timeout": 10_000},
    powershell=True,
    rules=Rules(_verdict, _add, _remove, _SETTING_NAMES),
    off_switches=_off_switches,
    hook_after_compaction=False,
    instructions=Instructions(
        ["GEMINI.md"],
        follows_imports=True,
        loads_agents_md=_loads_agents_md,
        memory_folder=_memory_folder,
        memory_index="projects.json",
    ),
    transcripts=Transcripts(_candidates),
    note="Gemini CLI starts servers only in folders that you trust.",
)
