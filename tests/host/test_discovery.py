import os
import shutil

import pytest

from crystal_host import Caller, Host, HostError
from support import write

posix = pytest.mark.skipif(os.name == "nt", reason="Windows cannot delete the current folder")


def says(text, tool="hello"):
    return f'def {tool}() -> str:\n    """Answer."""\n    return {text!r}\n'


def states(box, name):
    return {one.source: one.state for one in box.host.catalog().sets if one.name == name}


def listed(box, catalog="work"):
    return [one.name for one in box.host.tools(Caller(catalog=catalog))]


def test_the_workspace_is_the_git_root_above_the_current_folder(box, monkeypatch):
    deep = write(box.workspace / "a" / "b" / "file", "").parent
    monkeypatch.chdir(deep)
    write(box.workspace / ".git", "gitdir: elsewhere")
    places = Host().places
    assert (places.home, places.workspace) == (box.home, box.workspace)


def test_a_home_that_is_a_file_is_refused(box):
    with pytest.raises(HostError, match="--home"):
        Host(write(box.root / "file", ""))


@posix
def test_a_deleted_current_folder_is_explained(box):
    box.workspace.rmdir()
    with pytest.raises(HostError, match="--workspace"):
        Host()


def test_data_directories_are_made_by_a_call_and_again_after_a_clean(box):
    box.add_set("a", says("hi"))
    folders = [root / "data/tools/a" for root in (box.home, box.workspace / ".crystal")]
    assert "hello" in listed(box)
    assert not any(folder.exists() for folder in folders)
    for _ in range(2):
        box.ok("hello")
        assert all(folder.is_dir() for folder in folders)
        shutil.rmtree(box.workspace / ".crystal")


def test_the_file_system_root_gets_no_project_folder(box):
    assert Host(box.home, box.root.parents[-1]).places.project_data_dir("a") is None


@pytest.mark.parametrize("target", [".crystal", "../user", "missing/folder/../../.crystal"])
def test_a_linked_project_folder_neither_stops_calls_nor_leads_outside(box, target):
    (box.workspace / ".crystal").symlink_to(target)
    box.add_set("a", says("hi"))
    assert box.ok("hello") == "hi"
    assert not (box.user / "data").exists()


def test_data_of_borrows_the_directories_of_another_set(box):
    box.add_set("a", says("hi"), dataOf="b")
    box.ok("hello")
    assert os.listdir(box.home / "data/tools") == ["b"]


def test_a_home_set_replaces_an_installed_one(box):
    box.add_set("memory", says("hi"))
    assert states(box, "memory") == {"installed": "shadowed", "home": "active"}
    assert "memory_list" not in listed(box)


@pytest.mark.parametrize(
    ("keys", "state"),
    [({}, "active"), ({"enabled": False}, "disabled"), ({"enabled": "yes"}, "broken")],
)
def test_a_project_set_hides_the_home_set_whatever_its_state(box, keys, state):
    box.add_set("a", says("home"))
    box.add_set("a", says("project", "other"), project=True, **keys)
    box.host.trust.give()
    assert states(box, "a") == {"home": "shadowed", "project": state}
    assert "hello" not in listed(box)


@pytest.mark.parametrize(
    ("manifest", "reason"),
    [
        ("{", "not valid JSON"),
        ("[]", "JSON object"),
        ("", "runner is required"),
        ('{"runner": "dotnet"}', "'dotnet' is not supported"),
        ('{"runner": "exec", "timeoutSeconds": null}', "timeoutSeconds"),
        ('{"runner": "exec", "timeoutSeconds": true}', "timeoutSeconds"),
        ('{"runner": "exec", "catalogs": []}', "catalogs"),
        ('{"runner": "exec", "dataOf": "../x"}', "dataOf"),
    ],
)
def test_a_broken_manifest_is_reported_and_the_rest_serve(box, manifest, reason):
    write(box.home / "tools/bad/tools.json", manifest)
    box.add_set("good", says("hi"))
    [problem] = box.host.problems()
    assert problem.startswith("External tool set 'bad' was skipped: ")
    assert reason in problem
    assert box.ok("hello") == "hi"


@pytest.mark.parametrize("failure", ["import no_such_module", "raise SystemExit(3)", "def ("])
def test_a_clash_and_a_failed_import_name_their_culprits(box, failure):
    box.add_set("a", says("first", "search"))
    box.add_set("b", says("second", "search") + says("hi"))
    box.add_set("c", failure)
    skipped, clash = box.host.problems()
    assert "'c' was skipped" in skipped
    assert "'a' and 'b'" in clash
    assert (box.ok("search"), box.ok("hello")) == ("first", "hi")


def test_names_that_differ_only_by_hyphen_collide(box):
    box.add_set("memory-list", runner="exec", command=["x"], description="d", schema={})
    assert "memory-list" not in listed(box)
    assert "already registered" in box.host.problems()[0]


def test_an_alias_is_callable_but_unlisted_and_obeys_the_catalog(box):
    box.add_set("a", says("hi"), tools={"hello": {"aliases": ["old"], "catalogs": ["WORK"]}})
    assert box.ok("old") == "hi"
    assert "old" not in listed(box)
    assert "hello" not in listed(box, "plan")
    assert "--catalog work" in box.error("old", caller=Caller(catalog="plan"))


def test_an_alias_never_takes_a_listed_name(box):
    box.add_set("a", says("alias"), tools={"hello": {"aliases": ["real"]}})
    box.add_set("b", says("listed", "real"))
    assert box.ok("real") == "listed"
    assert "alias 'real'" in box.host.problems()[0]


@pytest.mark.parametrize("name", ["hello", "a/hello", "old"])
def test_a_disabled_tool_is_refused_under_every_name(box, name):
    box.add_set("a", says("hi"), tools={"hello": {"aliases": ["old"]}})
    box.configure(disabledTools=[name])
    assert "hello" not in listed(box)
    assert "disabledTools" in box.error("hello")
    assert "disabledTools" in box.error("old")


def test_a_set_reloads_when_added_edited_broken_mended_and_removed(box):
    assert "hello" not in listed(box)
    folder = box.add_set("a", says("one"))
    assert box.ok("hello") == "one"
    write(folder / "tools.py", says("second"))
    assert box.ok("hello") == "second"
    write(folder / "tools.py", "def (")
    assert states(box, "a") == {"home": "broken"}
    write(folder / "tools.py", says("the third"))
    assert box.ok("hello") == "the third"
    shutil.rmtree(folder)
    assert "Unknown tool" in box.error("hello")
