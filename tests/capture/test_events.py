"""A transcript's events: whole, attributed, and the same wherever the reading stops."""

import json
import subprocess
import sys

import pytest

from capture.test_readers import (
    KILLED,
    NAMES,
    PRINTED,
    REQUEST,
    append,
    claude_call,
    claude_user,
    lay_out,
)
from crystal_agents import events
from crystal_agents.transcripts import read, transcript_at


def of_kind(kind, transcript):
    return [event for event in read(transcript, {}) if isinstance(event, kind)]


@pytest.mark.parametrize("name", KILLED)
def test_nothing_is_cut_and_each_event_has_its_session_and_time(box, name):
    request, printed = "ask " * 50_000 + "end", "line\n" * 50_000 + "end"
    transcript = lay_out(box, name, changes={REQUEST: request, PRINTED: printed})

    [edit] = of_kind(events.Edit, transcript)
    failure = [command for command in of_kind(events.Command, transcript) if command.failed][-1]
    message = of_kind(events.Message, transcript)[0]

    assert message.role == "user" and request in message.text
    assert failure.text == "sh test_upload.sh" and printed in failure.output
    assert edit.path.endswith("upload.py") and edit.added_lines == ["MAX_RETRIES = 3"]
    for event in (message, edit, failure):
        assert event.session == transcript.session != ""
        assert event.time and not event.parent


@pytest.mark.parametrize("name", NAMES)
def test_any_cursor_gives_the_same_rest_and_holds_no_text(box, name):
    transcript = lay_out(box, name)
    whole = list(read(transcript, {}))

    for place, event in enumerate(whole):
        if isinstance(event, events.Checkpoint):
            stored = json.dumps(event.cursor)
            assert "upload" not in stored
            assert list(read(transcript, json.loads(stored)))[1:] == whole[place + 1 :]


@pytest.mark.parametrize("cursor", [{"offset": 9, "fingerprint": "x"}, {"offset": "9"}])
def test_a_cursor_that_does_not_fit_restarts(box, cursor):
    transcript = lay_out(box, "codex.kill")

    first, *rest = read(transcript, cursor)

    assert isinstance(first, events.Restart) and rest == list(read(transcript, {}))


def test_an_edit_has_only_the_lines_that_it_added(box):
    transcript = lay_out(box, "claude-code.quota")
    change = {"old_string": "a\nb", "new_string": "a\nnew\nb"}
    append(transcript, *claude_call("MultiEdit", {"file_path": "x.py", "edits": [change]}))

    assert of_kind(events.Edit, transcript)[-1].added_lines == ["new"]


def test_a_subagents_events_name_their_parent(box):
    transcript = lay_out(box, "claude-code.quota")
    append(transcript, claude_user("Look.", isSidechain=True, agentId="helper", sessionId="main"))
    last = of_kind(events.Message, transcript)[-1]
    assert (last.role, last.session, last.parent) == ("agent", "helper", "main")

    path = lay_out(box, "codex.kill").path
    path.write_bytes(path.read_bytes().replace(b'"cwd"', b'"parent_thread_id": "main", "cwd"', 1))
    assert transcript_at("codex", path) is None
    subagent = transcript_at("codex", path, subagents=True)
    assert {event.parent for event in read(subagent, {})} == {"main"}


def test_a_hooks_input_is_parsed_without_loading_anything_slow():
    code = (
        "import sys; from crystal_agents.hook_input import parse_hook_input;"
        "parse_hook_input('gemini', 'prompt', {'prompt': 'hello'}); print(*sys.modules)"
    )
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())

    slow = {"lazy_loader", "dataclasses", "hashlib", "logging", "subprocess", "threading"}
    assert "crystal_agents.clients.gemini" in loaded
    assert not loaded & {*slow, "crystal_agents.clients.codex", "crystal_agents.editing"}
