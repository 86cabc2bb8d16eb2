"""`tools add`, `tools accept` and `tools remove`."""

import json
import os
import re
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import starmap
from pathlib import Path
from typing import Any, NamedTuple

import click

from crystal_host import (
    Deadline,
    Host,
    HostError,
    Manifest,
    atomic_write,
    check_set_name,
    echo,
    locked,
    parse_settings,
    pass_host,
    read_json,
    warn,
)
from crystal_mcp.loading import manifest_problems, unknown_path_arguments, usable
from crystal_mcp.pins import (
    PINS_FILE,
    Json,
    Pins,
    arguments_of,
    change_lines,
    compare,
    json_lines,
    pins_of,
    pins_text,
    quoted,
    visible,
)
from crystal_mcp.secrets import Secrets, passing_on, variables_named
from crystal_mcp.server_set import MANIFEST_FILE, PATH_LIKE, ServerKeys, ServerSet, is_code

_WITH_DEFAULT = re.compile(r"\$\{(\w+):-([^}]*)\}")
_INPUT = re.compile(r"\$\{input:([A-Za-z_][\w.-]*)\}")

project_option = click.option(
    "--project", is_flag=True, help="The workspace's set of that name, not the one in force."
)


@click.command()
@click.argument("name")
@click.argument("command", nargs=-1)
@click.option("--url", help="The server's Streamable HTTP endpoint.")
@click.option("--from", "client", metavar="CLIENT", help="Copy this client's entry named NAME.")
@click.option("--env", multiple=True, metavar="NAME[=VALUE]", help="A variable for the command.")
@click.option("--header", multiple=True, metavar="'NAME: VALUE'", help="A header for the URL.")
@click.option("--cwd", metavar="FOLDER", help="Where it starts. Default: a trusted workspace.")
@click.option("--prefix", help="Put this before the name of each tool.")
@click.option("--tool", multiple=True, metavar="NAME", help="Offer only the tools named so.")
@click.option("--path-argument", multiple=True, metavar="NAME", help="An argument to fence.")
@click.option("--project", is_flag=True, help="Add it to the workspace, not to the home.")
@click.option("--yes", is_flag=True, help="Start an entry from the repository without asking.")
@pass_host
def add(
    host: Host, name: str, client: str | None, project: bool, yes: bool, **options: Any
) -> None:
    """Add an MCP server as a set: NAME -- COMMAND ..., NAME --url URL or NAME --from CLIENT."""
    directory = _new_directory(host, name, project)
    workspace = host.places.workspace
    if sum(map(bool, (options["command"], options["url"], client))) != 1:
        raise HostError("Name the server in one way: `-- COMMAND ...`, --url or --from.")
    copied = _with_plain_variables(host.client_server(client, name)) if client else {}
    typed_in = workspace if client else Path.cwd()
    entry = _anchored(_entry(copied, options), typed_in, directory, workspace if project else None)
    secrets = Secrets(name, parse_settings(ServerKeys, entry))
    raw = {key: value for key, value in (entry | secrets.address).items() if value}
    manifest = parse_settings(Manifest, {**raw, "path": directory / MANIFEST_FILE, "raw": raw})
    server_set = ServerSet(manifest, host.places.home)
    if copied.get("scope") == "project":
        echo(f"This entry is from {copied['file']}, which may have come with the repository:")
        for line in json_lines(raw):
            echo(f"  {visible(line)}")
        if not yes:
            _confirm("Connect to this server?")

    with secrets.exported():
        pins, faults = _ask_server(host, server_set)
    _check_choices(server_set, pins, faults)
    _check_names(host, server_set, pins)
    _save(host, server_set, pins)

    _show_tools(server_set, offered := usable(server_set, pins))
    echo(f"\nAdded '{name}' with {len(offered)} tool(s), in {directory}.")
    _show_advice(server_set, pins, faults)
    _say_what_to_export(server_set, secrets)
    if project and not host.trust.current():
        echo("It starts once you have reviewed the workspace and run `crystal-host trust`.")
    if client:
        echo(f"Remove '{name}' from {client}'s own settings, or it will have each tool twice.")


@click.command()
@click.argument("name")
@project_option
@click.option("--yes", is_flag=True, help="Accept the difference without asking.")
@pass_host
def accept(host: Host, name: str, project: bool, yes: bool) -> None:
    """Show how an MCP server's tools have changed, and accept them."""
    found = _find_server(host, name, project)
    if found.manifest is None:
        raise HostError(f"The server '{name}' was not started: {found.reason}")
    server_set = ServerSet(found.manifest, host.places.home)
    pinned = None
    # Damaged pins are replaced like missing ones: every tool is shown as new.
    with suppress(HostError):
        pinned = server_set.pinned()
    live, faults = _ask_server(host, server_set)
    live |= _added_while_running(server_set, pinned or {}, live)
    changes = compare(pinned or {}, live)
    if changes or pinned is None:
        text = pins_text(live)
        for line in change_lines(pinned or {}, live):
            echo(line)
        if not yes:
            _confirm("Accept these changes?")
        with host.trust.kept():
            atomic_write(server_set.pins_file.resolve(), text, mode=0o644)
        echo(f"Accepted. '{name}' now has {len(usable(server_set, live))} tool(s).")
    else:
        echo(f"The tools of '{name}' are as you accepted them.")
    server_set.last_list_file.unlink(missing_ok=True)
    _show_advice(server_set, live, faults)


@click.command()
@click.argument("name")
@project_option
@pass_host
def remove(host: Host, name: str, project: bool) -> None:
    """Remove an MCP server's set. Any other files in its folder stay."""
    found = _find_server(host, name, project)
    with host.trust.kept():
        if found.directory.is_symlink():
            found.directory.unlink()
        else:
            for file in (MANIFEST_FILE, PINS_FILE):
                (found.directory / file).unlink(missing_ok=True)
            with suppress(OSError):
                found.directory.rmdir()
    if found.manifest:
        with suppress(HostError, OSError):
            ServerSet(found.manifest, host.places.home).last_list_file.unlink()
    kept = f" Your other files in {found.directory} were kept." if found.directory.exists() else ""
    echo(f"Removed '{name}'.{kept}")


# From what was typed, or a client's entry, to the keys of a manifest


def _entry(copied: Json, options: Json) -> Json:
    return {
        "runner": "mcp",
        "command": list(options["command"] or copied.get("command", ())),
        "env": {**copied.get("env", {}), **_parse_env(options["env"])},
        "cwd": options["cwd"] or copied.get("cwd"),
        "url": options["url"] or copied.get("url"),
        "headers": {**copied.get("headers", {}), **_parse_headers(options["header"])},
        "prefix": options["prefix"],
        "only": list(options["tool"]) or None,
        "pathArguments": list(options["path_argument"]),
    }


def _parse_env(options: Sequence[str]) -> dict[str, str]:
    """From `--env NAME=VALUE`, or `--env NAME` for our own variable of that name."""
    env = {}
    for option in options:
        name, equals, value = option.partition("=")
        # The option is not repeated in the message, since it may be a secret.
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
            raise HostError("Write --env as NAME, or as NAME=VALUE.")
        env[name] = value if equals else f"${{{name}}}"
    return env


def _parse_headers(options: Sequence[str]) -> dict[str, str]:
    found = {}
    for option in options:
        if not (header := re.fullmatch(r"([A-Za-z0-9_-]+) *[:=] *(.+)", option.strip())):
            raise HostError("Write --header as 'Name: value', in single quotes.")
        found[header[1]] = header[2]
    return found


def _with_plain_variables(copied: Any) -> Any:
    """A client's entry with `${NAME:-default}` and `${input:id}` in the one form that we fill."""
    if isinstance(copied, Mapping):
        return {key: _with_plain_variables(value) for key, value in copied.items()}
    if isinstance(copied, list):
        return [_with_plain_variables(value) for value in copied]
    text = _WITH_DEFAULT.sub(
        lambda found: f"${{{found[1]}}}" if os.environ.get(found[1]) else found[2], str(copied)
    )
    return _INPUT.sub(lambda found: f"${{{re.sub('[.-]', '_', found[1]).upper()}}}", text)


def _anchored(entry: Json, typed_in: Path, directory: Path, project: Path | None) -> Json:
    """The entry with its relative paths rewritten, so that they do not depend on `typed_in`.

    In a project's set, paths inside the project stay relative, so that they fit every clone.
    """
    if not entry.get("command"):
        return entry
    cwd = typed_in / os.path.expanduser(entry["cwd"]) if entry.get("cwd") else None
    here = cwd or typed_in

    def seen_from(start: Path | None, word: str) -> str:
        path = Path(os.path.normpath(here / word))
        if project and start and path.is_relative_to(project):
            return Path(os.path.relpath(path, start)).as_posix()
        return str(path)

    def argument(position: int, word: str) -> str:
        flag, equals, value = word.partition("=") if word.startswith("-") else ("", "", word)
        runs_this_folder = value == "." and is_code(entry["command"], position)
        if cwd or not (runs_this_folder or _is_relative_path(value, here)):
            return word
        return flag + equals + seen_from(project, value)

    program, *arguments = entry["command"]
    if ("/" in program or os.sep in program) and not program.startswith(("~", "${")):
        program = seen_from(directory, program)
    command = [program, *starmap(argument, enumerate(arguments, 1))]
    return entry | {"command": command, "cwd": cwd and seen_from(directory, ".")}


def _is_relative_path(word: str, here: Path) -> bool:
    """A bare word such as `run` may match a file by chance, and "." means each workspace."""
    looks_like_one = "/" in word or os.sep in word or bool(Path(word).suffix)
    return looks_like_one and not os.path.isabs(word) and os.path.exists(here / word)


# Checking and saving a new set


def _new_directory(host: Host, name: str, project: bool) -> Path:
    try:
        check_set_name(name)
    except ValueError as error:
        raise HostError(f"A set's name {error}.") from None
    root = host.places.project if project else host.places.home
    if root is None:
        raise HostError(f"{host.places.workspace} cannot hold project sets. Leave out --project.")
    for tool_set in host.catalog().sets:
        if tool_set.name.lower() == name.lower() and tool_set.state != "untrusted":
            raise _exists(tool_set.name, tool_set.directory)
    if os.path.lexists(root / "tools" / name / MANIFEST_FILE):
        raise _exists(name, root / "tools" / name)
    return root / "tools" / name


def _exists(name: str, directory: Path) -> HostError:
    return HostError(
        f"The set '{name}' already exists, in {directory}. Pick another name. If that set is an "
        f"MCP server, `crystal-host tools remove {name}` makes room."
    )


def _check_choices(server_set: ServerSet, pins: Pins, faults: dict[str, str]) -> None:
    if unknown := [name for name in server_set.keys.only or () if name not in pins | faults]:
        raise HostError(
            f"The server has no tool {quoted(unknown)}. Use its own names, without a prefix."
        )
    if not pins:
        why = "".join(f" {quoted([name])}: {fault}." for name, fault in list(faults.items())[:3])
        raise HostError(f"The server lists no usable tool, so nothing was added.{why}")
    if unknown := unknown_path_arguments(server_set, pins):
        raise HostError(f"No tool has the argument {quoted(unknown)}. Correct --path-argument.")


def _check_names(host: Host, server_set: ServerSet, pins: Pins) -> None:
    """Refuse a clash: the new set might be the one to win it, and displace a tool in use."""
    owners = {
        name.replace("-", "_"): hosted.tool_set.name
        for hosted in host.catalog().tools
        for name in (hosted.name, *hosted.rules.aliases)
    }
    offered = {name: name.replace("-", "_") for name in map(server_set.offered_name, pins)}
    if clashes := {name: owners[key] for name, key in offered.items() if key in owners}:
        prefix = "another --prefix" if server_set.keys.prefix else "--prefix"
        raise HostError(
            f"Nothing was added: {quoted(clashes)} would clash with the tools of "
            f"{quoted(sorted(set(clashes.values())))}. Give {prefix} to rename the server's tools, "
            "or choose among them with --tool."
        )


def _save(host: Host, server_set: ServerSet, pins: Pins) -> None:
    pinned, manifest = pins_text(pins), server_set.manifest
    text = json.dumps(manifest.raw, indent=2, ensure_ascii=False) + "\n"
    with host.trust.kept(), locked(host.places.lock_file):
        if os.path.lexists(manifest.path):
            raise _exists(server_set.name, server_set.directory)
        server_set.last_list_file.unlink(missing_ok=True)
        # The manifest comes last, since that is what makes the folder a set.
        atomic_write(server_set.pins_file, pinned, mode=0o644)
        atomic_write(manifest.path, text.encode(errors="backslashreplace"), mode=0o644)


# Finding a server, and its tools


class FoundServer(NamedTuple):
    directory: Path
    manifest: Manifest | None
    """None if it is damaged, or its workspace is not trusted."""

    reason: str


def _find_server(host: Host, name: str, project: bool) -> FoundServer:
    servers = [
        tool_set
        for tool_set in host.catalog().sets
        if tool_set.source in (("project",) if project else ("home", "project"))
        and _runner(tool_set.directory) == "mcp"
    ]
    if not (named := [tool_set for tool_set in servers if tool_set.name == name]):
        known = ", ".join(sorted({tool_set.name for tool_set in servers}))
        hint = f"Choose from: {known}." if known else "Add one with `crystal-host tools add`."
        raise HostError(f"No MCP server is named '{name}'. {hint}")
    found = min(named, key=lambda tool_set: tool_set.state in ("shadowed", "untrusted"))
    return FoundServer(found.directory, found.manifest, found.reason)


def _runner(directory: Path) -> str:
    with suppress(HostError, OSError):
        return str(read_json(directory / MANIFEST_FILE).get("runner")).strip().lower()
    return ""


def _ask_server(host: Host, server_set: ServerSet) -> tuple[Pins, dict[str, str]]:
    """Connect once. Gives the chosen tools, and what is wrong with those that are unusable."""
    from crystal_mcp.link import list_tools  # The SDK is slow to import.

    address, deadline = server_set.address_in(host), Deadline(server_set.manifest.timeout_seconds)
    listed = list_tools(server_set.name, address, deadline, host.places.workspace)
    return pins_of(tool for tool in listed if server_set.is_chosen(tool["name"]))


def _added_while_running(server_set: ServerSet, pinned: Pins, at_start: Pins) -> Pins:
    """Some servers add tools in the middle of a session, which a new connection never shows."""
    last = server_set.last_list(pinned)
    return {name: last[name] for name in compare(pinned, last).new if name not in at_start}


# Talking to the user


def _confirm(question: str) -> None:
    if not sys.stdin.isatty():
        raise HostError("Nothing was changed. Run this in a terminal, or add --yes.")
    if not click.confirm(question):
        raise HostError("Nothing was changed.")


def _show_tools(server_set: ServerSet, pins: Pins) -> None:
    for name, pin in pins.items():
        echo(visible(f"{server_set.offered_name(name)}({', '.join(arguments_of(pin))})"))
        for line in pin.get("description", "").splitlines():
            echo(f"  | {visible(line)}")


def _show_advice(server_set: ServerSet, pins: Pins, faults: dict[str, str]) -> None:
    for name, fault in faults.items():
        warn(f"The tool {quoted([name])} is left out, because {fault}.")
    for problem in manifest_problems(server_set, pins):
        warn(problem)
    # Only suggested: a `path` may be one in a remote repository, which the fence would rewrite.
    if server_set.keys.command and (unfenced := _unfenced(server_set, pins)):
        line = json.dumps([*server_set.keys.path_arguments, *unfenced])
        warn(
            f"{quoted(unfenced)} may name files here, and the path fence does not check them. "
            f'If they do, put "pathArguments": {line} in {server_set.manifest.path}.'
        )


def _unfenced(server_set: ServerSet, pins: Pins) -> list[str]:
    found = (
        argument
        for name, pin in pins.items()
        for argument in arguments_of(pin)
        if PATH_LIKE.fullmatch(argument)
        and argument not in server_set.rules(name, arguments_of(pin)).path_arguments
    )
    return list(dict.fromkeys(found))


def _say_what_to_export(server_set: ServerSet, secrets: Secrets) -> None:
    for variable, value in secrets.values.items():
        done = " It has that value here." if os.environ.get(variable) == value else ""
        warn(
            f"A secret was not stored: ${{{variable}}} stands in its place. "
            f"Export {variable} where your clients start.{done}"
        )
    if needed := variables_named(server_set.keys):
        warn(passing_on(needed))
