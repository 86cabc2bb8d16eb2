"""Running git: never with a prompt, always with a time limit, and with no secret in an error."""

import os
import re
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from crystal_host import HostError, one_line, redact

SECONDS = 300
# The release that added `fetch --no-write-fetch-head`.
OLDEST = (2, 29)

_SETTINGS = ("-c", "core.fsync=committed", "-c", "http.lowSpeedLimit=1")
_VARIABLES = {
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_ASKPASS": "",
    "SSH_ASKPASS_REQUIRE": "never",
    "GCM_INTERACTIVE": "never",
    "GIT_HTTP_LOW_SPEED_TIME": "60",
    "LC_ALL": "C",
}
# When a git hook starts the sync, these variables point at the hook's repository, not the vault's.
_INHERITED = re.compile(r"GIT_(DIR|WORK_TREE|INDEX_FILE|COMMON_DIR|OBJECT_DIRECTORY|\w+_PATHSPECS)")


class GitFailed(HostError):
    """Git ran and refused. The message is what it said."""


def shown(text: str) -> str:
    """Text without the user, password and query of any URL in it."""
    text = re.sub(r"(?<!\S)((?>\S*?://))\S*@", r"\1", text)
    # On Windows, git names a file URL without its scheme.
    text = re.sub(r"(?<=/)[^\s/:]+:[^\s/]*@", "", text)
    return one_line(redact(re.sub(r"\?[^\s']+", "", text)), 600)


def terminated(items: Iterable[str]) -> bytes:
    return b"".join(os.fsencode(item) + b"\0" for item in items)


class Git:
    def __init__(self, folder: Path, **variables: str) -> None:
        self.folder = folder
        self._variables = variables

    def __call__(self, *arguments: str, data: bytes = b"") -> str:
        return os.fsdecode(self.raw(*arguments, data=data)).removesuffix("\n")

    def ask(self, *arguments: str, data: bytes = b"") -> str:
        """Run a command that fails when it finds nothing, and return "" in that case."""
        with suppress(GitFailed):
            return self(*arguments, data=data)
        return ""

    def raw(self, *arguments: str, data: bytes = b"") -> bytes:
        step = next(word for word in arguments if word != "-c" and "=" not in word)
        kept = {name: value for name, value in os.environ.items() if not _INHERITED.fullmatch(name)}
        # Input comes from a file: with a pipe, git would act on half of it if we were killed.
        with tempfile.TemporaryFile() as source:
            source.write(data)
            source.seek(0)
            try:
                process = subprocess.Popen(
                    ["git", *_SETTINGS, *arguments],
                    cwd=self.folder,
                    env=kept | _VARIABLES | self._variables,
                    stdin=source,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.PIPE,
                    # A new session has no terminal, so ssh cannot prompt for a password.
                    start_new_session=True,
                )
            except OSError as error:
                raise HostError(
                    f"git could not be run: {error.strerror}. Install it and put it on the PATH."
                ) from None
        try:
            output, errors = process.communicate(timeout=SECONDS)
        except subprocess.TimeoutExpired:
            _stop(process)
            raise HostError(
                f"git {step} did not end within {SECONDS} seconds. Sync again."
            ) from None
        except BaseException:
            _stop(process)
            raise
        if process.returncode:
            lines = errors.decode(errors="replace").splitlines()
            said = " ".join(line for line in lines if not line.startswith("hint:"))
            raise GitFailed(f"git {step} said: {shown(said)}")
        return output


def check_version(folder: Path) -> None:
    found = re.search(r"(\d+)\.(\d+)", Git(folder)("version"))
    if found and (int(found[1]), int(found[2])) < OLDEST:
        raise HostError(
            f"Sync needs git {OLDEST[0]}.{OLDEST[1]} or newer, and this is {found[0]}. Upgrade git."
        )


def _stop(process: "subprocess.Popen[bytes]") -> None:
    """End git and what it started, such as ssh. SIGTERM lets git remove its lock files."""
    if sys.platform == "win32":
        import psutil

        with suppress(psutil.Error):
            for child in psutil.Process(process.pid).children(recursive=True):
                with suppress(psutil.Error):
                    child.kill()
    with suppress(OSError, subprocess.TimeoutExpired):
        if sys.platform != "win32":
            os.killpg(process.pid, signal.SIGTERM)
        process.wait(5)
    process.kill()
