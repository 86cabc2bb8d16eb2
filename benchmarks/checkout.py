"""A git checkout of real code, so that the stale checks have work to do."""

import re
import shutil
import subprocess
from pathlib import Path

import crystal_host

REPO = "kiln"


def make_checkout(home: Path) -> list[str]:
    """Commit a copy of the host's source. Returns an `evidence` entry for each of its functions.

    No entry's digest matches, as if every file had changed since, so each must be read.
    """
    root = home / REPO
    source = Path(crystal_host.__file__).parent
    shutil.copytree(source, root, ignore=shutil.ignore_patterns("__*__"), dirs_exist_ok=True)
    git = ["git", "-C", root, "-c", "user.name=Benchmark", "-c", "user.email=none@example.com"]
    for step in (["init", "-b", "main"], ["add", "."], ["commit", "-m", "Start"]):
        subprocess.run([*git, *step], check=True, capture_output=True)
    return [
        f"{file.relative_to(root).as_posix()} | 00000000 | def {name}"
        for file in sorted(root.rglob("*.py"))
        for name in re.findall(r"^def (\w+)", file.read_text("utf-8"), re.MULTILINE)
    ]
