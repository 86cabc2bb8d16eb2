"""The pre-commit hook and the GitHub action, each installed from a copy of this repository.

Nothing is downloaded: their environments borrow this one's libraries.
"""

import os
import re
import shutil
import subprocess
import sys
import sysconfig

import pytest
import yaml

from postgres_server import program
from repositories import commit, git
from support import REPOSITORY, write

ACTION = "integrations/github-action"
SHIPPED = f"""pyproject.toml README.md LICENSE .pre-commit-hooks.yaml
    host toolsets prompt-attachments {ACTION}""".split()
OFFLINE = {
    "PYTHONPATH": sysconfig.get_path("purelib"),
    **dict.fromkeys(["PIP_NO_INDEX", "PIP_NO_DEPS", "PIP_IGNORE_INSTALLED"], "1"),
    # Pip reads these two backwards.
    **dict.fromkeys(["PIP_NO_BUILD_ISOLATION", "PIP_NO_COMPILE"], "0"),
    "VIRTUALENV_NO_PERIODIC_UPDATE": "1",
}


@pytest.fixture(autouse=True)
def kiln(box):
    git(box.workspace, "init", "-q", "-b", "main")
    commit(box.workspace, "src/firing.py", "FIRING_HOURS = 9\n")
    commit(box.workspace, "AGENTS.md", "The schedule is in `src/firing.py`.\n")


@pytest.fixture
def release(box):
    folder = box.root / "release"
    for name in SHIPPED:
        if (REPOSITORY / name).is_dir():
            ignore = shutil.ignore_patterns("__pycache__")
            shutil.copytree(REPOSITORY / name, folder / name, ignore=ignore)
        else:
            write(folder / name, (REPOSITORY / name).read_text("utf-8"))
    return folder


def run(box, *command, **variables):
    done = subprocess.run(
        command,
        cwd=box.workspace,
        env=box.environment(OFFLINE | variables),
        capture_output=True,
        encoding="utf-8",
        timeout=300,
    )
    return done.returncode, done.stdout + done.stderr


def documented(opening):
    """The manual's YAML example that begins so."""
    manual = (REPOSITORY / "docs/ci.md").read_text("utf-8")
    return re.search(rf"```yaml\n({opening}.*?)```", manual, re.DOTALL)[1]


def test_the_hook_stops_a_commit_that_deletes_a_cited_file(box, release):
    pre_commit = program("pre-commit")
    for step in ("init -q", "add -A", "commit -qm Release", "tag REVISION"):
        git(release, *step.split())
    config = documented("repos:").replace("CRYSTAL_HOST_URL", release.as_uri())
    commit(box.workspace, ".pre-commit-config.yaml", config)
    assert run(box, pre_commit, "install")[0] == 0
    committing = ("git", "-c", "user.name=Ada", "-c", "user.email=a@example.com", "commit", "-am.")
    git(box.workspace, "mv", "src/firing.py", "src/burning.py")
    code, output = run(box, *committing)
    assert code == 1 and "AGENTS.md:1: src/firing.py no longer exists" in output, output
    write(box.workspace / "AGENTS.md", "The schedule is in `src/burning.py`.\n")
    code, output = run(box, *committing)
    assert code == 0 and "Passed" in output, output


def test_the_documented_workflow_passes_actionlint(box):
    actionlint = program("actionlint")
    # It reads an action's inputs only if that is in the same repository.
    shutil.copytree(REPOSITORY / ACTION, box.workspace / ACTION)
    workflow = documented("on:").replace(f"OWNER/crystal-host/{ACTION}@REVISION", f"./{ACTION}")
    file = box.workspace / ".github/workflows/check.yml"
    write(file, workflow)
    assert run(box, actionlint) == (0, "")
    write(file, workflow.replace("since:", "after:"))
    assert '"after" is not defined' in run(box, actionlint)[1]


@pytest.mark.skipif(os.name == "nt", reason="needs bash")
def test_the_action_annotates_and_keeps_its_inputs_as_text(box, release):
    step = yaml.safe_load((release / ACTION / "action.yml").read_text())["runs"]["steps"][-1]
    assert "${{" not in step["run"]
    name = "-a $(touch ran) *.md"
    write(box.workspace / name, "Read `src/firing.py`.\n")
    (box.workspace / "src/firing.py").unlink()
    given = {"PYTHON": sys.executable, "CHECK_PATHS": f"{name}\n\nAGENTS.md", "CHECK_SINCE": ""}
    assert given.keys() == step["env"].keys()
    runner = {"RUNNER_TEMP": str(box.root), "GITHUB_ACTION_PATH": str(release / ACTION)}
    code, output = run(box, "bash", "-c", step["run"], **given, **runner)
    assert code == 1 and f"::error file={name},line=1," in output, output
    assert "::error file=AGENTS.md,line=1," in output
    assert not (box.workspace / "ran").exists()
