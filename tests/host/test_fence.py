import json

import pytest

from crystal_host import Caller
from support import write

TOOLS = '''
    import json
    from pathlib import Path

    def one(path: str = "") -> str:
        """Echo a path."""
        return f"<{path}>"

    def many(paths: list[Path]) -> str:
        """Echo paths."""
        return json.dumps([str(path) for path in paths])
'''


@pytest.fixture(autouse=True)
def paths(box):
    rules = {"one": {"pathArguments": ["path"]}, "many": {"pathArguments": ["paths"]}}
    box.add_set("paths", TOOLS, approval="always", tools=rules)


@pytest.mark.parametrize("given", ["a.txt", " a.txt ", "new/../a.txt", "../workspace/a.txt"])
def test_a_tool_receives_the_absolute_path(box, given):
    assert box.ok("one", path=given) == f"<{box.workspace / 'a.txt'}>"


@pytest.mark.parametrize("given", ["..", "../workspace-2/a", "~", "~/a"])
def test_a_path_outside_needs_approval(box, given):
    assert "outside the workspace" in box.error("one", path=given)


def test_every_path_in_a_list_is_fenced(box):
    assert json.loads(box.ok("many", paths=["a", "b"])) == [str(box.workspace / n) for n in "ab"]
    assert "outside the workspace" in box.error("many", paths=["a", "../b"])
    assert "outside the workspace" in box.error("many", paths='["a", "../b"]')
    assert "credential" in box.error("many", paths=["../b", ".ssh/config"])


@pytest.mark.parametrize(
    "given",
    [
        *("~/.ssh/config", "a\\.SSH\\b", ".gnupg", ".aws/credentials", ".config/./gh/hosts.yml"),
        *(".env", "app/.env.local", ".crystal/credentials.json"),
        *("../home/credentials.json", "../home/host/grants.json"),
    ],
)
def test_a_credential_path_is_refused_even_in_full_mode(box, given):
    assert "credential path" in box.error("one", caller=Caller(approval="full"), path=given)


@pytest.mark.parametrize(
    "given", [".env.example", ".env", ".env/bin/python", "my.ssh", "id_rsa.md"]
)
def test_a_lookalike_is_no_credential(box, given):
    (box.workspace / ".env").mkdir()
    assert box.ok("one", path=given) == f"<{box.workspace / given}>"


def test_links_are_judged_by_their_targets(box):
    (box.workspace / "out").symlink_to(box.user)
    (box.workspace / "dangling").symlink_to(box.user / "missing")
    (box.workspace / "key").symlink_to(write(box.user / ".ssh" / "key", "made up"))
    (box.workspace / "in").symlink_to("real")
    assert "outside the workspace" in box.error("one", path="out/a")
    assert "outside the workspace" in box.error("one", path="dangling")
    assert "credential" in box.error("one", path="key")
    assert box.ok("one", path="in") == f"<{box.workspace / 'real'}>"


def test_a_link_loop_does_not_hide_a_later_link(box):
    (box.workspace / "loop").symlink_to("loop")
    (box.workspace / "out").symlink_to(box.user)
    refusal = box.error("one", path="loop/../out/a")
    assert refusal == "Path is not valid." or "outside the workspace" in refusal


def test_a_blank_path_is_refused_but_a_blank_default_is_not(box):
    assert box.error("one", path="") == "Argument 'path' must be a path string."
    assert box.ok("one") == "<>"


def test_a_null_character_is_no_path(box):
    assert box.error("one", path="a\0b") == "Path is not valid."
