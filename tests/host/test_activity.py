import json
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from crystal_host import Caller
from crystal_host.call import activity

TOOLS = '''
    def echo(text: str, fail: bool = False) -> str:
        """Echo."""
        if fail:
            raise ValueError(text)
        return text
'''


@pytest.fixture(autouse=True)
def echo(box):
    box.add_set("echo", TOOLS, tools={"echo": {"pathArguments": ["text"]}})


def logged(box, limit=1000):
    return activity.recent_calls(box.host.places, limit)


def test_the_log_holds_outcomes_and_no_values(box):
    box.ok("echo", text="hush")
    box.error("echo", text="hush", fail=True)
    box.error("echo", hush="hush")
    box.error("echo", text="../hush")
    box.error("echo", text=".ssh/hush")
    box.error("hush")
    shown = json.loads(box.run("log", "--json").stdout)
    assert [(one["tool"], one["approval"], one["outcome"]) for one in shown] == [
        ("echo", "client", "ok"),
        ("echo", "client", "error"),
        ("echo", None, "invalid"),
        ("echo", "unanswered", "refused"),
        ("echo", "credential", "refused"),
        ("(unknown)", None, "invalid"),
    ]
    file = box.home / "host" / activity.CURRENT
    assert "hush" not in file.read_text()
    assert sys.platform == "win32" or file.stat().st_mode & 0o077 == 0
    assert len(box.run("log", "-n", 2).stdout.splitlines()) == 3


def test_the_log_is_bounded_and_keeps_the_latest_calls(box, monkeypatch):
    monkeypatch.setattr(activity, "MAX_BYTES", 2000)
    for number in range(60):
        box.ok("echo", caller=Caller(client=str(number)), text="a")
    assert sum(file.stat().st_size for file in (box.home / "host").glob("activity*")) < 6000
    clients = [int(record.client) for record in logged(box)]
    assert len(clients) > 3
    assert clients == list(range(60))[-len(clients) :]


def test_a_torn_line_costs_no_other_record(box):
    box.ok("echo", text="a")
    with (box.home / "host" / activity.CURRENT).open("ab") as file:
        file.write(b'[]\n{"time": "\xff')
    box.ok("echo", text="a")
    assert len(logged(box)) == 2


def test_concurrent_calls_are_all_logged(box):
    box.ok("echo", text="a")
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda _: box.ok("echo", text="a"), range(40)))
    assert len(logged(box)) == 41


def test_a_log_that_cannot_be_written_fails_no_call(box, caplog):
    (box.home / "host" / activity.CURRENT).mkdir(parents=True)
    box.ok("echo", text="a")
    assert activity.CURRENT in caplog.text
