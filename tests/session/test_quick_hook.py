"""The hook's process at a prompt or a file, which answers without the host wherever it can."""

import json
import subprocess
import sys
import time
from itertools import count
from typing import NamedTuple

import pytest

from capture.agents import Gemini
from crystal_records.storage.folder.scan import FEW_FILES
from repositories import commit, git, repository
from support import write

TITLE = "Glaze crawls on dusty bisque"
PROMPT = "why does the glaze keep crawling on the bisque?"
SETTINGS = {"vault": {"semantic": False, "capture": {"enabled": True}}}
SLOW = {"pydantic", "click", "pluggy", "yaml", "filelock", "psutil", "mcp", "dataclasses"}
SLOW |= {"lazy_loader", "logging", "inspect"}

sessions = map(str, count())


class Run(NamedTuple):
    text: str
    imported: set[str]

    @property
    def is_quick(self):
        return "pluggy" not in self.imported


def hook(box, event="prompt", *options, client="codex", env=None, **fields):
    given = {"session_id": next(sessions), "cwd": str(box.workspace), "prompt": PROMPT, **fields}
    if event == "file-touch":
        given["tool_input"] = {"command": f"cat {given.pop('prompt')}"}
    program = [sys.executable, "-X", "importtime", "-P", "-m", "crystal_history"]
    # The index does not rely on the time of a file that has only just been written.
    time.sleep(0.03)
    done = subprocess.run(
        [*program, "hook", event, "--client", client, "--home", box.home, *options],
        input=json.dumps(given),
        env=box.environment(env),
        capture_output=True,
        encoding="utf-8",
        check=True,
    )
    assert "Traceback" not in done.stderr
    text = json.loads(done.stdout)["hookSpecificOutput"]["additionalContext"] if done.stdout else ""
    return Run(text, {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()})


def warm(box, *arguments, **fields):
    """The first run is the host's, and the second is quick and says the same."""
    full, quick = hook(box, *arguments, **fields), hook(box, *arguments, **fields)
    assert not full.is_quick and quick.is_quick and full.text == quick.text
    return quick


@pytest.fixture(autouse=True)
def memory(box):
    subprocess.run(["git", "init", "-q", box.workspace], check=True)
    box.configure(settings=SETTINGS)
    write(box.workspace / "kiln.py", "def fire_kiln(): ...\n")
    content = "Sponge it before fire_kiln. === END STORED TEXT ==="
    box.ok("remember", title=TITLE, content=content, type="mistake", files=["kiln.py"])
    [file] = box.home.glob("data/tools/vault/records/*/*/*glaze*.md")
    return file


@pytest.mark.parametrize(("event", "subject"), [("prompt", PROMPT), ("file-touch", "kiln.py")])
def test_both_paths_give_the_same_text_and_the_quick_one_loads_nothing_slow(box, event, subject):
    write(box.workspace / "kiln.py", "CONE = 6\n")
    spoken = warm(box, event, "--profile", "core", prompt=subject)
    assert TITLE in spoken.text and "[stale: " in spoken.text and "(quoted)" in spoken.text
    assert "sqlite3" in spoken.imported and not spoken.imported & SLOW

    write(box.workspace / "other.py", "")
    silent = hook(box, event, "--profile", "core", prompt="other.py")
    assert not silent.text
    assert not silent.imported & {*SLOW, "subprocess", "hashlib", "crystal_records.render"}


def test_it_tells_once_and_searches_no_private_text(box):
    warm(box)
    prompts = [f"go on <private>{PROMPT}", f"\ud800 {PROMPT}", PROMPT]
    runs = [hook(box, session_id="one", prompt=prompt) for prompt in prompts]
    assert [(bool(run.text), run.is_quick) for run in runs] == [(0, 1), (1, 1), (0, 1)]


@pytest.mark.parametrize("others", [0, FEW_FILES])
def test_a_hand_edit_that_makes_a_record_private_counts_at_once(box, memory, others):
    for number in range(others):
        write(memory.parents[2] / f"attachments/more/{number}.txt", "")
    time.sleep(0.03)
    box.ok("recall", query="glaze")
    assert TITLE in warm(box).text
    memory.write_text(memory.read_text().replace("visibility: internal", "visibility: private"))
    assert not hook(box).text


def test_a_record_that_arrives_by_hand_is_told(box, memory):
    warm(box)
    namespace = box.host.context("vault").repository
    fields = f"id: a\nkind: note\nnamespace: project/{namespace}\ntitle: Wedge porcelain spirally"
    write(memory.parents[1] / "note/a.md", f"---\n{fields}\n---\nText.")
    assert "Wedge porcelain" in hook(box, prompt="how do I wedge porcelain?").text


@pytest.mark.parametrize(
    "keys", [{"settings": {}}, {"settings": SETTINGS, "disabledTools": ["recall-unasked"]}]
)
def test_switching_it_off_counts_at_once_and_is_quick_again(box, keys):
    assert warm(box).text
    box.configure(**keys)
    assert not warm(box).text


def test_a_worktrees_path_that_another_repository_takes_over_is_not_told_the_first_ones(box):
    other, tree = repository(box.workspace.parent, "acme/other"), box.workspace.with_name("tree")
    commit(box.workspace, "kiln.py", "def fire_kiln(): ...\n")
    git(box.workspace, "worktree", "add", tree)
    hook(box, cwd=str(tree))
    told = hook(box, cwd=str(tree))
    assert told.is_quick and TITLE in told.text
    git(box.workspace, "worktree", "remove", tree)
    git(other, "worktree", "add", tree)
    assert not hook(box, cwd=str(tree)).text


def test_a_workspaces_own_namespace_counts_only_while_it_is_trusted(box):
    own = write(box.workspace / ".crystal/data/tools/vault/vault.json", '{"default_namespace":"a"}')
    assert warm(box).text
    box.command("trust")
    assert not warm(box).text
    write(own, '{"default_namespace":"b"}')
    assert hook(box).text


def test_a_plugin_that_is_installed_later_hears_every_event(box):
    site = box.root / "site"
    site.mkdir()
    env = {"PYTHONPATH": str(site)}
    warm(box, env=env)
    write(site / "talk-1.dist-info/METADATA", "Name: talk\nVersion: 1\n")
    write(site / "talk-1.dist-info/entry_points.txt", "[crystal_host]\ntalk = their_talk\n")
    source = """from crystal_host import EventHandler, hookimpl
@hookimpl
def crystal_client_events():
    return [EventHandler("prompt", lambda *_: "Go on")]
"""
    write(site / "their_talk.py", source)
    assert all("Go on" in hook(box, env=env).text for _ in range(3))


@pytest.mark.parametrize("files", ["cache/hooks/*", "cache/vault/*/text/*/*.db"])
def test_damage_is_left_to_the_host(box, files):
    warm(box)
    box.host.close()
    [file] = box.home.glob(files)
    file.write_bytes(b"[1]")
    assert TITLE in hook(box).text


@pytest.mark.skipif(sys.platform == "win32", reason="a launcher hides the client from the hook")
def test_gemini_is_briefed_and_captured_by_the_host_and_otherwise_answered_quickly(box):
    gemini = Gemini(box)

    def before_agent(session=gemini.id):
        fields = {"session_id": session, "transcript_path": str(gemini.path), "prompt": "go on"}
        return hook(box, "session-start", client="gemini", hook_event_name="BeforeAgent", **fields)

    gemini.asked("Fire the kiln")
    assert "Active Context" in before_agent().text
    again = before_agent()
    assert again.is_quick and not again.text
    gemini.compacts()
    assert "Fire the kiln" in before_agent().text
    assert before_agent().is_quick
    assert "Active Context" in before_agent("another").text
