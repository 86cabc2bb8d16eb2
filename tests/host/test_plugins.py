"""The order in which plugins are asked, and hook wrappers."""

import sys

import pytest
from click.testing import CliRunner

from crystal_host import BriefingRequest
from crystal_host.cli.root import root
from support import write


@pytest.fixture
def install(box, monkeypatch):
    def install(**sources):
        site, entries = box.root / "site", "[crystal_host]\n"
        for name, source in sources.items():
            write(site / f"plugin_{name}.py", f"from crystal_host import *\n{source}")
            entries += f"{name} = plugin_{name}\n"
        write(site / "plugins-1.dist-info/METADATA", "Name: plugins\nVersion: 1\n")
        write(site / "plugins-1.dist-info/entry_points.txt", entries)
        monkeypatch.syspath_prepend(site)

    yield install
    for name in [name for name in sys.modules if name.startswith("plugin_")]:
        del sys.modules[name]


def test_tryfirst_and_trylast_follow_pluggy_and_the_others_go_by_name(box, install):
    options = {"a": "trylast=True", "b": "", "c": "tryfirst=True", "d": ""}
    options |= {"e": "tryfirst=True", "f": "trylast=True"}
    hook = "@hookimpl({})\ndef crystal_briefing():\n    return [Section({!r}, [], more='mine')]"
    install(**{name: hook.format(option, name) for name, option in options.items()})
    sections = box.host.context("demo").briefing_sections(BriefingRequest("ann", "kiln"))
    assert [section.title for section in sections if section.more == "mine"] == list("ecbdaf")


@pytest.mark.parametrize("style", ["wrapper", "hookwrapper"])
def test_a_wrapper_that_would_never_run_is_refused_at_load(box, install, style):
    install(odd=f"@hookimpl({style}=True)\ndef crystal_review_call():\n    return (yield)")
    [problem] = box.host.problems()
    assert "Plugin 'odd' was skipped: its crystal_review_call is a hook wrapper" in problem
    assert box.host.plugins.implementing("crystal_review_call") == []


def test_a_wrapper_of_loading_runs(box, install):
    hook = "seen = []\n@hookimpl(wrapper=True)\ndef crystal_load_set(manifest):\n"
    install(spy=hook + "    seen.append(manifest.path.parent)\n    return (yield)")
    folder = box.add_set("mine", "def greet():\n    'Greet.'")
    assert box.host.problems() == []
    assert folder in sys.modules["plugin_spy"].seen


REVIEWER = """
seen = []
@hookimpl
def crystal_review_call(request):
    seen.append((request.runner, request.arguments["word"]))
    return "deny" if request.arguments["word"] == "bad" else None
"""


def test_only_a_reviewer_that_asks_sees_calls_in_the_default_mode(box, install):
    asks = "@hookimpl\ndef crystal_reviews(request):\n    return request.tool == 'say'"
    install(keen=REVIEWER + asks, released=REVIEWER)
    box.add_set("mine", "".join(f"def {n}(word: str):\n    'Do.'\n" for n in ("say", "hum")))
    assert box.ok("say", word="good") == box.ok("hum", word="bad") == "Done."
    assert "A review plugin denied" in box.error("say", word="bad")
    assert sys.modules["plugin_keen"].seen == [("python", "good"), ("python", "bad")]
    assert sys.modules["plugin_released"].seen == []


def test_a_plugin_adds_commands_to_the_tools_group_but_replaces_none(install):
    install(
        extra="import click\n@hookimpl\ndef crystal_commands():\n"
        "    added = [click.Command(n, callback=lambda: echo('mine')) for n in ('wave', 'new')]\n"
        "    return [click.Group('tools', added)]"
    )
    assert CliRunner().invoke(root, ["tools", "wave"]).output == "mine\n"
    assert "wave" in CliRunner().invoke(root, ["tools", "--help"]).output
    assert "Missing argument 'NAME'" in CliRunner().invoke(root, ["tools", "new"]).output
