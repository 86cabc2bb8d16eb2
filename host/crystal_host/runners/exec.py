"""The `exec` runner: Crystal Code's protocol for tools that are programs."""

import base64
import errno
import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future, wait
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import IO, Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from crystal_host.api.context import Context, LoadedSet, Tool
from crystal_host.api.manifest import Manifest, ManifestKeys, ToolName, Word, check_tool_name
from crystal_host.api.values import Check, Image, Result
from crystal_host.call.approval import is_credential, resolve
from crystal_host.errors import HostError, ToolError, describe
from crystal_host.home.config import lowered
from crystal_host.home.places import Places
from crystal_host.util.deadline import POLL_SECONDS, Deadline
from crystal_host.util.files import parse_object
from crystal_host.util.schemas import SchemaValidator
from crystal_host.util.validation import parse_settings
from crystal_host.util.workers import process_tree, spawn

MAX_IMAGES = 8
MAX_IMAGE_BYTES = 20 * 1024 * 1024
MAX_CONTENT_BYTES = 4 * 1024 * 1024

_SIGNATURES = {
    "image/png": rb"\x89PNG\r\n\x1a\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"(?s)RIFF....WEBP",
}

Finished = subprocess.CompletedProcess[bytes]

_SHORTHAND_KEYS = ("description", "schema", "argv", "pathArguments", "output")
_LAUNCHER = re.compile(
    r"(?i)((?P<takes_inline_code>python[\d.]*w?|py|(ba|da|z)?sh)|uvx?|pipx|node|tsx|p?npx|bunx?"
    r"|deno|java|ruby|php|perl|pwsh|powershell)(\.exe|\.cmd)?"
)


class _SetKeys(ManifestKeys):
    command: list[Word] = Field(default_factory=list)
    stdin: bool = True
    tools: Annotated[list[dict[str, Any]], Field(min_length=1)] | None = None


class _ToolKeys(ManifestKeys):
    name: ToolName
    description: Word
    input_schema: dict[str, Any] = Field(alias="schema")
    command: list[Word] = Field(default_factory=list)
    argv: dict[str, Word] = Field(default_factory=dict)
    output: Annotated[Literal["text", "content"], BeforeValidator(lowered)] = "text"


class _Content(ManifestKeys):
    text: str = ""
    images: list[dict[str, Any]] = Field(default_factory=list)


def load(manifest: Manifest) -> LoadedSet:
    path = manifest.path
    keys = parse_settings(_SetKeys, manifest.raw, path)
    if keys.tools is None:
        try:
            check_tool_name(path.parent.name)
        except ValueError as error:
            raise HostError(
                f"{path}: without 'tools', the folder's name is the tool's, and {error}. "
                "Rename the folder."
            ) from None
        entries = [manifest.raw | {"name": path.parent.name, "command": None}]
    else:
        entries = keys.tools
        for key in _SHORTHAND_KEYS:
            if manifest.raw.get(key) is not None:
                raise HostError(f"{path}: '{key}' cannot stand beside 'tools'. Move it to a tool.")
    tools: dict[str, ExecTool] = {}
    for number, entry in enumerate(entries):
        at = ("tools", number) if keys.tools else ()
        own = parse_settings(_ToolKeys, entry, path, at)
        if own.name in tools:
            raise HostError(f"{path}: two tools are named '{own.name}'. Rename one.")
        command = keys.command + own.command
        rules = manifest.rules(entry, at)
        tools[own.name] = ExecTool(
            own.name, own.description, rules, own, path.parent, command, keys.stdin
        )
    if not any(tool.command for tool in tools.values()):
        raise HostError(f"{path}: command is required, for the set or for its tools.")
    return LoadedSet(list(tools.values()), checks=partial(_checks, path, list(tools.values())))


def _checks(path: Path, tools: list["ExecTool"]) -> Iterator[Check]:
    for fault, fix in dict.fromkeys(filter(None, (tool.obstacle() for tool in tools))):
        message = f"{path.parent.name}: {fault}"
        yield Check("Tool sets", "warning", message, f"{fix}, or correct the command in {path}.")


@dataclass
class ExecTool(Tool):
    keys: _ToolKeys
    directory: Path
    command: list[str]
    sends_stdin: bool

    def schema(self) -> dict[str, Any]:
        return self.keys.input_schema

    def validate(self, arguments: dict[str, Any]) -> dict[str, Any]:
        return self._validator.validate(arguments)

    def run(self, arguments: dict[str, Any], context: Context) -> Result:

        flags = [
            part
            for name, flag in self.keys.argv.items()
            if name in arguments
            for value in _flag_values(flag, arguments[name])
            for part in (flag, value)
        ]
        as_content = self.keys.output == "content"
        avoids_workspace = not context.trusted and _finds_code_in_cwd(self.command)
        words = self.command[1:]
        # A last "." is the folder to work on, unless it is what to run, as in `node .`.
        operands = [word for word in words if not word.startswith("-") and word != "run"]
        if avoids_workspace and len(operands) > 1 and words[-1] == ".":
            words[-1] = str(context.workspace)
        finished = _run_process(
            [*_launch(self._executable()), *words, *flags],
            cwd=self.directory if avoids_workspace else context.workspace,
            env=self._environment(context),
            stdin=json.dumps(arguments, ensure_ascii=False).encode() if self.sends_stdin else b"",
            # A character takes at most four bytes. One character more reveals a cut.
            keep_bytes=MAX_CONTENT_BYTES if as_content else 4 * (context.max_output_chars + 1),
            deadline=context.deadline,
        )
        places = context.host.places
        result = _content_result(finished, places) if as_content else _text_result(finished)
        if avoids_workspace and result.is_error:
            advice = (
                f"It started in {self.directory}, because the workspace is not trusted. If it must "
                "start there, the user can run `crystal-host trust`."
            )
            return replace(result, text=f"{result.text}\n{advice}")
        return result

    def obstacle(self) -> tuple[str, str] | None:
        """Why the program would not start, and what to do, as far as looking can tell."""
        try:
            program = self._executable()
        except ToolError as error:
            return str(error), "Name a program"
        if not (found := shutil.which(_launch(program)[0])):
            if os.path.isfile(program):
                return f"the program '{program}' is not executable.", "Run `chmod +x` on it"
            return f"the program '{program}' was not found.", "Install it"
        if (needed := _interpreter(found)) and not shutil.which(needed):
            return f"the program '{needed}', which runs {found}, was not found.", "Install it"
        words = [*_launch(program), *self.command[1:]]
        script = words[1] if words[1:] and _LAUNCHER.fullmatch(Path(words[0]).name) else ""
        if os.path.isabs(script) and not os.path.exists(script):
            return f"the script '{script}' was not found.", "Put it back"
        return None

    @cached_property
    def _validator(self) -> SchemaValidator:
        return SchemaValidator(self.name, self.schema(), "Correct its $ref in tools.json.")

    def _executable(self) -> str:
        if not self.command:
            raise ToolError(f"Tool '{self.name}' has no command. Give it one in tools.json.")
        first = self.command[0]
        if os.path.isabs(first):
            return first
        local = Path(os.path.normpath(self.directory / first))
        if "/" not in first and os.sep not in first:
            return str(local) if local.is_file() else first
        if not local.is_relative_to(self.directory):
            raise ToolError("Executable path must stay inside the tool set directory.")
        return str(local)

    def _environment(self, context: Context) -> dict[str, str]:
        environment = os.environ | {
            "CRYSTAL_WORKSPACE": str(context.workspace),
            "CRYSTAL_SESSION": context.session_id,
            "CRYSTAL_APPROVAL": context.approval,
            "CRYSTAL_TOOL_DATA": str(context.data_dir),
            "CRYSTAL_PROJECT_DATA": str(context.project_data_dir or ""),
        }
        if not context.trusted and "-c" in self.command:
            # `python -c` would import the workspace's modules before Python's own.
            environment["PYTHONSAFEPATH"] = "1"
        project = context.host.places.project
        if project and self.directory.is_relative_to(project):
            # A bytecode cache would change the folder, and so end its trust.
            environment["PYTHONDONTWRITEBYTECODE"] = "1"
        return environment


def _finds_code_in_cwd(command: list[str]) -> bool:
    """True of `python -m clock` or `npx clock`, and not of a launcher given a full path."""
    if not (command and (launcher := _LAUNCHER.fullmatch(Path(command[0]).name))):
        return False
    for word in command[1:]:
        if launcher["takes_inline_code"] and re.fullmatch(r"-[A-Za-z]*c", word):
            return False
        if not word.startswith("-"):
            return not os.path.isabs(word)
    return True


def _interpreter(program: str) -> str:
    """The program that a script's first line names, if any."""
    with suppress(OSError), open(program, "rb") as file:
        if named := re.match(rb"#! *(?:/usr/bin/env +(?=\w+\s))?(\S+)", file.readline(200)):
            return os.fsdecode(named[1])
    return ""


def _launch(program: str) -> list[str]:
    """Windows does not run a script by its first line, so a Python script gets our Python."""
    is_script = sys.platform == "win32" and program.lower().endswith(".py")
    return [sys.executable, program] if is_script else [program]


def _flag_values(flag: str, value: Any) -> list[str]:
    if isinstance(value, list):
        if not all(isinstance(item, str) for item in value):
            raise ToolError(f"Argument for '{flag}' arrays must contain strings.")
        return value
    if value is None or isinstance(value, dict):
        raise ToolError(
            f"Argument for '{flag}' must be a string, number, boolean, or string array."
        )
    return [str(value)]


def _run_process(
    argv: Sequence[str],
    *,
    cwd: Path,
    env: Mapping[str, str],
    stdin: bytes,
    keep_bytes: int,
    deadline: Deadline,
) -> Finished:
    """Run to the end, keeping just over `keep_bytes` of each stream and draining the rest."""
    pipe = subprocess.PIPE
    try:
        process = subprocess.Popen(
            argv, 0, cwd=cwd, env=env, stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True
        )
    except (OSError, ValueError) as error:
        fix = ". Make it executable, as with `chmod +x`." if type(error) is PermissionError else ""
        raise ToolError(f"The external process failed to start: {describe(error)}{fix}") from None
    assert process.stdin and process.stdout and process.stderr
    with process_tree(process.pid) as kill:
        stdout = spawn(partial(_drain, process.stdout, keep_bytes))
        stderr = spawn(partial(_drain, process.stderr, keep_bytes))
        feeding = spawn(partial(_feed, process.stdin, stdin))
        steps: list[Future[Any]] = [feeding, stdout, stderr, spawn(process.wait)]
        try:
            while wait(steps, POLL_SECONDS).not_done:
                deadline.check()
        except BaseException:
            kill()
            raise
    for step in steps:
        if failure := step.exception():
            raise ToolError(f"The external process stdin or output failed: {describe(failure)}")
    return Finished(argv, process.returncode, stdout.result(), stderr.result())


def _feed(stream: IO[bytes], data: bytes) -> None:
    try:
        with stream:
            rest = memoryview(data)
            while rest:
                rest = rest[stream.write(rest) :]
    except OSError as error:
        # A program is free not to read its input. Windows reports that as EINVAL.
        if error.errno not in (errno.EPIPE, errno.EINVAL):
            raise


def _drain(stream: IO[bytes], limit: int) -> bytes:
    kept = bytearray()
    with stream:
        while chunk := stream.read(65536):
            if len(kept) <= limit:
                kept += chunk
    return bytes(kept)


def _text_result(finished: Finished) -> Result:
    text = _joined(_decoded(finished.stdout), _decoded(finished.stderr))
    return Result(f"exit {finished.returncode}\n{text}", is_error=finished.returncode != 0)


def _content_result(finished: Finished, places: Places) -> Result:
    if len(finished.stdout) > MAX_CONTENT_BYTES:
        raise ToolError("Tool output exceeds the output limit.")
    stdout = _decoded(finished.stdout)
    try:
        content = parse_settings(_Content, parse_object(stdout.strip(), "stdout"))
    except HostError:
        if finished.returncode != 0:
            return _text_result(finished)
        raise ToolError(f"Tool output is not valid content JSON.\n{stdout[:2000]}") from None
    text, images = _joined(content.text, _decoded(finished.stderr)), content.images
    if finished.returncode != 0:
        return Result(f"exit {finished.returncode}\n{text}", is_error=True)
    if len(images) > MAX_IMAGES:
        raise ToolError(f"A tool can return at most {MAX_IMAGES} images.")
    return Result(text, images=[_image(image, places) for image in images])


def _image(image: dict[str, Any], places: Places) -> Image:
    match image.get("base64"), image.get("path"):
        case str(encoded), None:
            try:
                data = base64.b64decode("".join(encoded.split()), validate=True)
            except ValueError:
                raise ToolError("An image's base64 is not valid.") from None
        case None, str(path):
            data = _read_image(path, places)
        case _:
            raise ToolError("An image must set exactly one of base64 or path.")
    mime_type = str(image.get("mimeType")).strip().lower()
    if mime_type not in _SIGNATURES:
        raise ToolError(f"An image's mimeType must be one of {', '.join(_SIGNATURES)}.")
    if not re.match(_SIGNATURES[mime_type], data):
        raise ToolError("Image bytes do not match mimeType.")
    return Image(mime_type, data)


def _read_image(given: str, places: Places) -> bytes:
    path = resolve(given, places)
    if is_credential(given, path, places):
        raise ToolError("Reading credential paths is not allowed.")
    if not path.is_relative_to(places.workspace) or not path.is_file():
        raise ToolError("An image path must name a regular file inside the workspace.")
    if path.stat().st_size > MAX_IMAGE_BYTES:
        raise ToolError("The image file exceeds the 20 MiB host limit.")
    return path.read_bytes()


def _decoded(output: bytes) -> str:
    return output.decode("utf-8-sig", "replace")


def _joined(*parts: str) -> str:
    return "\n".join(filter(None, parts))
