"""How long `check` takes on a repository of 10,000 files, as a whole process."""

import statistics
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

FILES, NAMED, COMMITS, RUNS = 10_000, 200, 20, 7


def module(number: int) -> str:
    return f"src/part{number // 50}/module{number}.py"


def build(folder: Path) -> None:
    """Instructions that grow over 20 commits, and then lose five files with their functions."""

    def git(*arguments: str) -> None:
        settings = ["-c", "user.name=Ada", "-c", "user.email=ada@example.com", "-c", "gc.auto=0"]
        subprocess.run(["git", *settings, *arguments], cwd=folder, check=True)

    git("init", "-q")
    for number in range(FILES):
        file = folder / module(number)
        file.parent.mkdir(parents=True, exist_ok=True)
        steps = (
            f"def step_{number}_{step}(rows):\n    return [row for row in rows if row.n > {step}]\n"
            for step in range(40)
        )
        file.write_text("\n\n".join(steps))
    named = range(0, FILES, FILES // NAMED)
    lines = [f"- `{module(number)}` has `step_{number}_1()`.\n" for number in named]
    for count in range(1, COMMITS + 1):
        (folder / "AGENTS.md").write_text("".join(lines[: count * NAMED // COMMITS]))
        git("add", "-A")
        git("commit", "-qm", "Say more")
    git("rm", "-q", *map(module, named[:: NAMED // 5]))
    git("commit", "-qm", "Remove five modules")
    git("gc", "-q")


def measure() -> list[dict[str, object]]:
    rows: list[dict[str, object]] = []
    with TemporaryDirectory() as folder:
        build(Path(folder))
        for options in ([], ["--since", "HEAD~"]):
            command = [sys.executable, "-m", "crystal_history", "check", *options]
            seconds = []
            for _ in range(RUNS):
                start = time.perf_counter()
                done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
                seconds.append(time.perf_counter() - start)
            rows.append(
                {
                    "Command": " ".join(command[3:]),
                    "Median (s)": f"{statistics.median(seconds):.2f}",
                    "Result": done.stdout.splitlines()[-1],
                }
            )
    return rows
