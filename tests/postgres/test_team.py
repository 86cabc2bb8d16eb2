"""Tokens, global notes and the activity log in the database."""

import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from crystal_host import Caller, HostError
from crystal_records import notes
from postgres.commands import command
from postgres_server import PASSWORD
from support import Sandbox


@pytest.fixture
def machines(box, database_url):
    with closing(Sandbox(box.root / "other")) as other:
        for machine in (box, other):
            machine.configure(settings={"vault": {"database": database_url, "semantic": False}})
        yield box, other


def on(machine, *words, status=0):
    return command(*words, f"--home={machine.home}", status=status)


def story_of_notes(box):
    """All that the tools and commands say while a note is written, forgotten and brought back."""
    said = [box.call("memory_list").text]
    for body in ("Tabs, always.", "Spaces, always.", "Spaces, always."):
        said.append(box.ok("memory_write", name="con", title="Indentation", body=body))
    said += [box.ok("memory_list"), box.ok("memory_read", name="con"), box.ok("agent-context")]
    said.append(box.ok("recall", query="indentation"))
    said += [box.call(tool, name="con").text for tool in ("memory_forget",) * 2 + ("memory_read",)]
    for words in ("trash", "restore global/con", "trash", "purge --all --yes", "trash"):
        said.append(on(box, "vault", *words.split()))
    said.append(box.ok("memory_read", name="con"))
    return [re.sub(r"\d[\d:.TZ-]{9,}", "TIME", text) for text in said]


def test_notes_give_the_same_replies_as_files(box, database_url):
    with closing(Sandbox(box.root / "files")) as files:
        files.configure(settings={"vault": {"default_namespace": "default", "semantic": False}})
        expected = story_of_notes(files)
    box.configure(
        settings={
            "vault": {"default_namespace": "default", "database": database_url, "semantic": False}
        }
    )

    assert story_of_notes(box) == expected
    assert all("Spaces, always." in text for text in (*expected[4:8], expected[-1]))
    assert not (box.home / "data" / "tools" / "memory" / "notes").exists()


def test_project_notes_stay_files(machines):
    box, _ = machines
    on(box, "memory", "enable")

    box.ok("memory_write", name="here", title="Here", body="Local.", scope="project")

    assert list(box.workspace.rglob("here.md"))


def test_writers_on_two_machines_keep_to_the_limit_and_lose_no_version(machines, monkeypatch):
    monkeypatch.setattr(notes, "MAX_NOTES", 3)

    def save(number):
        name = f"note-{number % 4}"
        return machines[number % 2].call("memory_write", name=name, title="T", body=str(number))

    with ThreadPoolExecutor(8) as pool:
        failures = [result.text for result in pool.map(save, range(12)) if result.is_error]

    assert len(failures) == 3 and all("limit" in text for text in failures)
    assert on(machines[0], "vault", "trash").count("memory note") == 6


def test_tokens_are_managed_from_any_machine_even_with_the_vault_set_off(machines):
    box, other = machines
    other.host.serve(["memory"])

    secret = on(box, "token", "new", "ana", "--repo", "shop", "--read-only").split()[0]

    token = other.host.tokens().find(secret)
    assert (token.name, token.repos, token.read_only) == ("ana", ("shop",), True)
    assert "exists" in on(other, "token", "new", "ana", status=1)
    assert "Revoked" in on(other, "token", "revoke", "ana")
    assert "No tokens" in on(box, "token", "list")
    assert not list(box.home.rglob("tokens.json"))


def test_the_log_is_shared_and_bounded(machines, postgres, monkeypatch):
    monkeypatch.setattr("crystal_records.storage.postgres.team.KEPT_CALLS", 3)
    box, other = machines

    for number in range(5):
        box.call("memory_list", Caller(client=f"client {number}"))
    box.close()

    logged = [call.client for call in other.host.recent_calls(10)]
    assert logged == ["client 2", "client 3", "client 4"]
    assert postgres.sql("SELECT count(*) FROM crystal_host.activity") == [(3,)]


def test_an_outage_fails_only_what_needs_the_database_and_is_logged_after(machines, postgres):
    box, _ = machines
    box.add_set("local", 'def ping() -> str:\n    "Ping."\n    return "pong"')
    box.ok("memory_list")
    postgres.crash()

    assert box.ok("ping") == "pong"
    failure = box.error("memory_list")
    assert "cannot be reached" in failure and PASSWORD not in failure
    with pytest.raises(HostError, match="cannot be reached"):
        box.host.tokens().all()
    postgres.start()

    assert [call.tool for call in box.host.recent_calls(2)] == ["ping", "memory_list"]
