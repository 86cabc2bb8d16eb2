"""Settings, code and installed modules that change while a host is up."""

import sys

import pytest

from crystal_host import Caller
from crystal_host.sets import loading
from support import write

STORE = '''
from crystal_host import Context, Resource

@Resource
def store(context):
    yield context.settings.get("n", 0)

def slow(context: Context):
    """Use the store after a pause."""
    context.progress(0)
    return context.use(store)

def nested(context: Context):
    """Use the store before and after another call."""
    return [context.use(store), context.call("slow").text, context.use(store)]
'''

NEEDY = '''
print("loading needy")
from latecomer import WORD

def speak():
    """Say the word."""
    return WORD
'''


@pytest.mark.parametrize("noticed", [True, False])
def test_saves_go_to_a_vault_that_was_chosen_while_a_call_awaited_approval(box, noticed):
    old, new = box.root / "old", box.root / "new"
    box.configure(settings={"vault": {"path": str(old)}})
    box.ok("remember", title="Before the move", content="Before the move")

    def move_then_approve(question, choices):
        box.configure(settings={"vault": {"path": str(new)}})
        if noticed:
            box.host.catalog()
        return "once"

    box.ok(
        "remember",
        caller=Caller(approval="ask", ask=move_then_approve),
        title="Parked",
        content="Parked in the vault",
    )
    box.ok("remember", title="Later", content="Later in the vault")
    for words in ("Parked", "Later"):
        assert any(words in file.read_text() for file in new.rglob("*.md"))
        assert not any(words in file.read_text() for file in old.rglob("*.md"))


@pytest.mark.parametrize(("tool", "reply"), [("slow", "1"), ("nested", '[0, "1", 1]')])
def test_a_call_that_outlives_its_settings_opens_resources_with_the_new_ones(box, tool, reply):
    box.add_set("demo", STORE)

    def change(*_):
        box.configure(settings={"demo": {"n": 1}})
        box.host.catalog()

    assert box.ok(tool, caller=Caller(progress=change)) == reply
    assert box.ok("slow") == "1"


def test_a_call_that_outlives_its_code_does_not_reopen_the_old_resource(box):
    box.add_set("demo", STORE)

    def edit(*_):
        box.add_set("demo", STORE + "# Edited.")
        box.host.catalog()

    assert "Try again" in box.error("slow", caller=Caller(progress=edit))
    assert box.ok("slow") == "0"


@pytest.fixture
def site(box, monkeypatch):
    """An empty folder on the import path, and a set that needs a module to be put there."""
    folder = box.root / "site"
    folder.mkdir()
    monkeypatch.syspath_prepend(folder)
    # Other tests may be writing to the other folders on the path.
    monkeypatch.setattr(loading, "import_path", lambda: [folder])
    box.add_set("needy", NEEDY)
    yield folder
    sys.modules.pop("latecomer", None)


def test_a_set_is_tried_again_once_its_missing_module_is_installed(box, site, capsys):
    for _ in range(3):
        assert "Unknown tool" in box.error("speak")
    assert "No module named 'latecomer'" in box.host.problems()[0]
    assert capsys.readouterr().err.count("loading needy") == 1
    write(site / "latecomer.py", "WORD = 'here'")
    assert box.ok("speak") == "here"
    assert box.host.problems() == []


def test_a_package_that_was_half_installed_at_the_first_retry_is_picked_up(box, site):
    box.host.catalog()
    write(site / "latecomer/__init__.py", "from .rest import WORD")
    assert "latecomer.rest" in box.host.problems()[0]
    write(site / "latecomer/rest.py", "WORD = 'here'")
    assert box.ok("speak") == "here"


def test_a_set_that_is_broken_for_another_reason_is_not_run_again(box, site, capsys):
    box.add_set("faulty", "print('loading faulty')\n1 / 0")
    box.host.catalog()
    write(site / "latecomer.py", "WORD = 'here'")
    box.ok("speak")
    assert capsys.readouterr().err.count("loading faulty") == 1
