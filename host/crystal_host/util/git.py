"""Asking git about a checkout, without writing to it or running anything that its config names."""

import os
import time
from pathlib import Path

TOO_SLOW = "git took too long"

_SETTINGS = ("core.fsmonitor=", "log.showSignature=false", "submodule.recurse=false")
_VARIABLES = {
    # Otherwise `git status` rewrites the index.
    "GIT_OPTIONAL_LOCKS": "0",
    # A partial clone would fetch what it lacks, with a command from its config.
    "GIT_NO_LAZY_FETCH": "1",
    "GIT_ALLOW_PROTOCOL": "none",
    "GIT_LITERAL_PATHSPECS": "1",
    # Matching bytes makes `git grep` much faster.
    "LC_ALL": "C",
}


class NoAnswer(Exception):
    """We could not look, as when git is missing, fails or is too slow. That proves nothing."""


def run(root: Path, until: float, *arguments: str) -> str:
    """The command's output. `until` is on the monotonic clock."""
    return run_for_bytes(root, until, *arguments).decode(errors="replace")


def run_for_bytes(root: Path, until: float, *arguments: str) -> bytes:
    # These are slow to import, and most hooks never start git.
    import shutil
    import subprocess

    program, seconds = shutil.which("git"), until - time.monotonic()
    # A relative result would be a program in the current folder, which may be the checkout.
    if not program or not os.path.isabs(program):
        raise NoAnswer("git is not on the PATH")
    if seconds <= 0:
        raise NoAnswer(TOO_SLOW)
    # A git hook sets variables such as GIT_DIR, which may belong to another checkout.
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("GIT_") or name.startswith("GIT_CONFIG_")
    }
    settings = [word for setting in _SETTINGS for word in ("-c", setting)]
    try:
        done = subprocess.run(
            [program, "-C", str(root), f"--work-tree={root}", "--no-pager", *settings, *arguments],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            env=inherited | _VARIABLES,
            timeout=seconds,
        )
    except subprocess.TimeoutExpired:
        raise NoAnswer(TOO_SLOW) from None
    except (OSError, ValueError) as error:
        raise NoAnswer(f"git did not start: {error}") from None
    # `grep`, `config` and `merge-base` exit with 1 when they find nothing.
    if done.returncode not in (0, 1):
        said = done.stderr.decode(errors="replace").strip().partition("\n")[0]
        raise NoAnswer(f"git failed: {said or done.returncode}")
    return done.stdout


def names(root: Path, until: float, *arguments: str) -> list[str]:
    """The items that a command prints with `-z`."""
    return [name for name in run(root, until, *arguments).split("\0") if name]


def uncommitted(root: Path, until: float, *among: str) -> list[str]:
    """The files that differ from HEAD, and the new ones that are not ignored."""
    # To compare a file, git would pass it through the filters that the config names.
    keys = names(root, until, "config", "-z", "--name-only", "--get-regexp", r"^filter\.")
    if any("=" in key or "\ufffd" in key for key in keys):
        raise NoAnswer("a filter in git's config has a name that cannot be switched off")
    without_filters = [word for key in keys for word in ("-c", f"{key}=")]
    status = ("status", "--porcelain", "-z", "--no-renames", "--ignore-submodules=all", "-uall")
    return [line[3:] for line in names(root, until, *without_filters, *status, "--", *among)]
