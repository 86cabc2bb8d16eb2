import json
from importlib.metadata import version

import pytest

from support import write

SOURCE = 'def search() -> str:\n    """Answer."""\n    return "{}"\n'


def test_version_is_the_packages(box):
    assert box.run("--version").stdout == f"crystal-host {version('crystal-host')}\n"


@pytest.mark.parametrize("runner", ["python", "exec"])
def test_a_new_set_works_at_once(box, runner):
    box.run("tools", "new", "my-set", "--runner", runner)
    assert "Hello, Zoë" in box.run("call", "my_set_greet", "name=Zoë").stdout


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("tools new ../up", "must be a letter"),
        ("tools new memory", "would replace"),
        ("tools show memry", "Did you mean 'memory'"),
        ("prompt-attachments show nope", "was not found"),
        ("config get aproval", "Did you mean 'approval'"),
        ("config set approval never", "Nothing was changed"),
        ("call nope", "Unknown tool"),
    ],
)
def test_a_mistake_exits_with_1_and_an_explanation(box, arguments, words):
    done = box.run(*arguments.split(), check=False)
    assert (done.returncode, done.stdout) == (1, "")
    assert words in done.stderr
    assert not (box.home / "host.json").exists()


def test_the_fix_offered_for_a_clash_works(box):
    for name in "ab":
        box.add_set(name, SOURCE.format(name))
    done = box.run("tools", "list", "--json")
    assert {"a", "b"} <= {one["name"] for one in json.loads(done.stdout)}
    box.run(*done.stderr.split("`")[1].split()[1:])
    assert box.host.problems() == []
    assert box.ok("search") == "a"


def test_a_tool_without_arguments_can_be_shown(box):
    box.add_set("a", runner="exec", command=["x"], description="Plain.", schema={})
    assert "a()\n  Plain." in box.run("tools", "show", "a").stdout


def test_an_installed_set_is_switched_in_the_settings(box):
    box.run("tools", "disable", "memory")
    assert box.host.catalog().config.disabled_tool_sets == ["memory"]
    box.error("memory_list")
    box.run("tools", "enable", "memory")
    box.ok("memory_list")


def test_switching_a_project_set_keeps_trust_but_never_gives_it(box):
    box.add_set("a", SOURCE.format("a"), project=True, enabled=False)
    assert "not trusted" in box.run("tools", "enable", "a", check=False).stderr
    box.host.trust.give()
    box.run("tools", "enable", "a")
    assert "a" in box.host.catalog().active


def test_config_mends_a_wrong_key_and_takes_a_plain_list(box):
    box.configure(aproval="ask")
    box.run("config", "set", "aproval", "null")
    box.run("config", "set", "disabledTools", "x, y")
    assert json.loads(box.run("config", "get", "disabledTools").stdout) == ["x", "y"]


def test_a_blank_home_option_is_not_the_current_folder(box):
    box.run("--home", "", "config", "set", "approval", "ask")
    assert (box.home / "host.json").exists()


def test_a_grant_is_listed_and_revoked(box):
    box.run("grant", "memory_write")
    assert json.loads(box.run("grant", "--json").stdout) == ["memory_write"]
    box.run("grant", "memory_write", "--revoke")
    assert box.host.grants.all() == {}


def test_the_log_shows_the_latest_calls(box):
    box.error("nope")
    box.ok("memory_list")
    [record] = json.loads(box.run("log", "-n", 1, "--json").stdout)
    assert (record["tool"], record["outcome"]) == ("memory_list", "ok")


def test_completion_offers_tool_names(box):
    assert "_CRYSTAL_HOST_COMPLETE" in box.run("completion", "zsh").stdout
    asked = {"COMP_WORDS": "crystal-host call memory_l", "COMP_CWORD": "2"}
    done = box.run(env={"_CRYSTAL_HOST_COMPLETE": "bash_complete", **asked})
    assert done.stdout.split() == ["plain,memory_list"]


@pytest.mark.parametrize(
    ("source", "arguments", "words"),
    [
        ("import no_such_module", ["its-command"], "Plugin 'odd' was skipped"),
        (
            "from crystal_host import hookimpl\n@hookimpl\ndef crystal_tool_sets(): return ['x']",
            ["tools", "list"],
            "must return a mapping",
        ),
    ],
)
def test_a_faulty_plugin_is_explained(box, source, arguments, words):
    site = write(box.root / "site/odd.py", source).parent
    write(site / "odd-1.dist-info/METADATA", "Name: odd\nVersion: 1\n")
    write(site / "odd-1.dist-info/entry_points.txt", "[crystal_host]\nodd = odd\n")
    assert words in box.run(*arguments, env={"PYTHONPATH": str(site)}, check=False).stderr
