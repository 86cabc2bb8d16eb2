"""What must hold for every client whose sessions are read. `writers` leaves the sessions."""

from importlib import import_module

import pytest

from capture.agents import files_holding, listed, start_repository, stopped, turn_on
from crystal_agents.clients import all_clients
from crystal_capture.doctor import checks
from crystal_clients.installing.capture import described
from crystal_history import keeping
from crystal_host import Caller

REQUEST, ANSWER = "Add retries to the uploader", "It now tries three times."
NEXT_REQUEST = "Describe the backoff in the manual"
ERROR = "KeyError: 'attempts'"
TOKEN = "ghp_" + "zq7xv9kw" * 4 + "Ab12"


@pytest.fixture(params=[client.name for client in all_clients() if client.transcripts])
def agent(request, box, monkeypatch):
    """A client with a reader and no writer fails here."""
    turn_on(box, history=True)
    start_repository(box)
    monkeypatch.setattr(keeping, "start_indexer", lambda context: None)
    return import_module(f"capture.writers.{request.param.replace('-', '_')}").Writer(box)


def conversation(box):
    [session] = listed()
    return box.command("sessions", "show", session["code"], "--full")


def warnings(box):
    return [check for check in checks(box.host) if check.level == "warning"]


def said_by_doctor(box, agent):
    lines = (check.message.partition(": ") for check in checks(box.host))
    [said] = [rest for name, _, rest in lines if name == agent.client]
    return said


def test_setup_names_the_client_when_it_asks(box, agent):
    box.configure()
    assert agent.client in described(box.host)


def test_a_request_an_edit_a_failure_and_an_ending(box, agent):
    agent.asked(REQUEST).writes("upload.py", "MOST_ATTEMPTS = 3\n").fails("pytest -x", ERROR)
    assert "0 session(s) of this project read, 1 to be read" in said_by_doctor(box, agent)
    [session] = listed()
    assert said_by_doctor(box, agent) == "1 session(s) of this project read."
    assert (session["agent"], session["title"]) == (agent.client, REQUEST)
    assert (session["changed_files"], session["ending"]) == (["upload.py"], "mid-turn")
    told = stopped(box.ok("agent-context", caller=Caller("another")))
    assert f"Request: {REQUEST}" in told
    assert f"Failed: `pytest -x`, ending: {ERROR}" in told or not agent.keeps_output

    agent.says(ANSWER)
    assert [session["ending"] for session in listed()] == ["answered"]
    whole = conversation(box)
    for words in (REQUEST, "MOST_ATTEMPTS = 3", "pytest -x", ANSWER):
        assert words in whole
    assert whole.count(REQUEST) == whole.count(ANSWER) == 1
    assert ERROR in whole or not agent.keeps_output
    assert ANSWER in box.ok("recall", query="How many times does it try? Three tries?")
    assert warnings(box) == []


def test_a_secret_reaches_none_of_our_files(box, agent):
    agent.asked(f"{REQUEST} with {TOKEN} <private>for Ottoline Marsh</private>")
    agent.writes("upload.py", f"TOKEN = '{TOKEN}'\n").fails(f"upload {TOKEN}", f"Bad: {TOKEN}")
    agent.says(f"{ANSWER} I used {TOKEN}.")
    assert ANSWER in conversation(box)
    assert REQUEST in box.command("sessions", "search", "uploader retries")
    # Crystal Code keeps its own file in the home that it shares with us.
    assert set(files_holding(box, "zq7xv9kw") + files_holding(box, "Ottoline")) <= {agent.path}


def test_a_half_written_file_is_read_once_it_is_whole(box, agent):
    agent.asked(REQUEST).says(ANSWER)
    assert ANSWER in conversation(box)
    with agent.half_written(NEXT_REQUEST):
        whole = conversation(box)
        assert ANSWER in whole
        assert NEXT_REQUEST[:8] not in whole
    agent.says("The manual has it.")
    whole = conversation(box)
    assert [whole.count(words) for words in (REQUEST, ANSWER, NEXT_REQUEST)] == [1, 1, 1]
    assert warnings(box) == []


def test_an_unknown_record_costs_nothing_else_and_is_reported(box, agent):
    agent.asked(REQUEST).adds_unknown().says(ANSWER)
    whole = conversation(box)
    assert REQUEST in whole
    assert ANSWER in whole
    assert len(warnings(box)) == int(agent.reports_unknown)
