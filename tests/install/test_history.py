"""Agreeing to history in `setup`, and how that differs from agreeing to summaries."""

import pytest

from crystal_host import HostError, read_json
from install.helpers import run

ASKED = "History also keeps each whole conversation"


@pytest.fixture(autouse=True)
def nothing_is_started_or_fetched(box, monkeypatch):
    monkeypatch.setattr("crystal_clients.installing.setup.listed_tools", lambda *_: [])
    set_capture(box)


def set_capture(box, **keys):
    box.configure(settings={"vault": {"semantic": False, "capture": keys}})


def capture(box):
    return read_json(box.home / "host.json")["settings"]["vault"].get("capture", {})


def test_setup_says_what_history_keeps_and_keeps_it_for_a_year(box):
    plan = run("setup", "codex", "--dry-run")
    for said in (ASKED, "all that you type", f"under {box.home} for 365 days", "--no-history"):
        assert said in plan
    assert "90 days" not in plan and capture(box) == {}
    run("setup", "codex", "--yes")
    assert capture(box) == {"enabled": True, "history": True, "keep_days": 365}
    assert ASKED not in run("setup", "codex")


@pytest.mark.parametrize("days", [14, 90])
def test_the_persons_own_keep_days_stays(box, days):
    set_capture(box, keep_days=days)
    plan = run("setup", "codex", "--yes")
    assert f"for {days} days" in plan and "365 days" not in plan
    assert capture(box) == {"enabled": True, "history": True, "keep_days": days}


def test_a_refusal_is_remembered(box):
    assert ASKED not in run("setup", "codex", "--yes", "--no-history")
    assert ASKED not in run("setup", "codex", "gemini", "--yes")
    assert capture(box) == {"enabled": True, "history": False}
    run("uninstall", "codex")
    run("uninstall", "gemini")
    assert capture(box) == {"history": False}


def test_history_can_be_declined_later_without_shortening_what_is_kept(box):
    run("setup", "codex", "--yes")
    run("setup", "codex", "--yes", "--no-history")
    assert capture(box) == {"enabled": True, "history": False, "keep_days": 365}


def test_there_is_no_history_without_capture(box):
    assert ASKED not in run("setup", "codex", "--yes", "--no-capture")
    assert capture(box) == {}


def test_agreeing_to_summaries_as_in_0_2_is_not_agreeing_to_history(box):
    run("install", "codex", "--profile", "core", "--allow", "--capture")
    assert capture(box) == {"enabled": True}
    plan = run("setup", "codex", "--dry-run")
    assert "already set up" in plan and ASKED in plan
    with pytest.raises(HostError, match="add --yes"):
        run("setup", "codex")
    assert capture(box) == {"enabled": True}
    run("setup", "codex", "--yes")
    assert capture(box) == {"enabled": True, "history": True, "keep_days": 365}


def test_the_last_uninstall_withdraws_the_consent(box):
    run("setup", "codex", "gemini", "--yes")
    run("uninstall", "gemini")
    assert capture(box)["history"]
    run("uninstall", "codex")
    assert capture(box) == {"keep_days": 365}
    run("install", "codex", "--capture")
    assert "history" not in capture(box)
