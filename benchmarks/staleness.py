"""How well stale memories are marked: facts saved on one release, and read on a later one.

    python -m benchmarks.staleness benchmarks/facts/flask.tsv OLD_FOLDER NEW_FOLDER

The folders are the unpacked source releases that the first line of the facts names.
"""

import csv
import re
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from crystal_host import Caller, Host

FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)


def commit_release(release: Path, workspace: Path) -> None:
    git = ["git", "-C", str(workspace), "-c", "user.name=Ada", "-c", "user.email=ada@example.com"]
    subprocess.run([*git, "init", "-q"], check=True)
    subprocess.run([*git, "rm", "-rq", "--ignore-unmatch", "."], check=True)
    shutil.copytree(release, workspace, dirs_exist_ok=True, copy_function=shutil.copy)
    subprocess.run([*git, "add", "-A"], check=True)
    subprocess.run([*git, "commit", "-qm", release.name], check=True)


def marks(facts: list[dict[str, str]], old: Path, new: Path) -> Iterator[str]:
    """Each fact's reason for being stale on the new release, or nothing."""
    with TemporaryDirectory() as folder:
        workspace = Path(folder, "workspace").resolve()
        workspace.mkdir()
        commit_release(old, workspace)
        with closing(Host(Path(folder, "home"), workspace)) as host:
            ids = []
            for number, fact in enumerate(facts, 1):
                memory = {"title": f"Fact {number}", "content": fact["text"], "json": True}
                saved = host.call("remember", memory | {"files": fact["files"].split()}, Caller())
                ids.append((saved.data or {})["id"])
            commit_release(new, workspace)
            for id in ids:
                shown = host.call("read_record", {"id": id}, Caller()).text
                yield "".join(re.findall(r"\[stale: (.*?)\]", shown))


@click.command()
@click.argument("facts_file", type=click.Path(exists=True, path_type=Path))
@click.argument("old", type=FOLDER)
@click.argument("new", type=FOLDER)
def main(facts_file: Path, old: Path, new: Path) -> None:
    """Print each fact's label and mark, then the shares."""
    lines = facts_file.read_text(encoding="utf-8").splitlines()[1:]
    facts = list(csv.DictReader(lines, delimiter="\t", restval="", quoting=csv.QUOTE_NONE))
    marked: dict[str, list[bool]] = {"false": [], "true": []}
    for fact, reason in zip(facts, marks(facts, old, new), strict=True):
        marked[fact["label"]].append(bool(reason))
        print(f"{fact['label']:5}  {fact['text'][:60]:60}  {reason}")
    for label, results in marked.items():
        print(f"Marked {sum(results)} of {len(results)} {label} facts.")


if __name__ == "__main__":
    main()
