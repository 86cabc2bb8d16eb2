"""Who said and did what, in small transcripts of the shapes that real clients write."""

import json
import os
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest

from capture.test_readers import KILLED, REQUEST, append, claude_call, claude_user, lay_out
from crystal_agents import events
from crystal_agents.cleaning import without_private
from crystal_agents.shell_edits import shell_edits
from crystal_agents.transcripts import read, transcript_at, transcripts_in, unreadable_transcripts

SESSION = "0a1b2c3d-0000-4000-8000-00000000000a"
REFUSED = "The user doesn't want to proceed with this tool use. The tool use was rejected."
SAID = f"{REFUSED} To tell you how to proceed, the user said:\n"
ROUTINE = (events.Activity, events.Checkpoint, events.TurnState)
CALLS = (events.CallStarted, events.CallEnded)


def write(client, path, *records):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{json.dumps(record)}\n" for record in records), encoding="utf-8")
    return transcript_at(client, path)


def claude(box, *records):
    place = {"cwd": str(box.workspace), "sessionId": SESSION}
    path = box.user / ".claude/projects/any" / f"{SESSION}.jsonl"
    return write("claude-code", path, *(place | record for record in records))


def codex(box, *records, name=SESSION, **meta):
    payload = {"id": SESSION, "cwd": str(box.workspace), **meta}
    path = box.user / f".codex/sessions/2026/05/01/rollout-2026-05-01T10-00-00-{name}.jsonl"
    return write("codex", path, {"type": "session_meta", "payload": payload}, *records)


def gemini(box, *records):
    path = box.user / ".gemini/tmp/any/chats/session-1.jsonl"
    path.parent.mkdir(parents=True)
    (path.parent.parent / ".project_root").write_text(str(box.workspace), encoding="utf-8")
    return write("gemini", path, {"sessionId": SESSION}, *records)


def agent(words, **marks):
    return {"type": "assistant", "message": {"content": [{"type": "text", "text": words}]}, **marks}


def with_details(call, **details):
    return call[0], call[1] | {"toolUseResult": details}


def notice(kind, **fields):
    return {"type": "event_msg", "payload": {"type": kind, **fields}}


def codex_call(call_id, tool, arguments, output):
    call = {"type": "function_call", "name": tool, "arguments": json.dumps(arguments)}
    if isinstance(arguments, str):
        call = {"type": "custom_tool_call", "name": tool, "input": arguments}
    result = {"type": "function_call_output", "output": output}
    return [{"type": "response_item", "payload": {**p, "call_id": call_id}} for p in (call, result)]


def gemini_message(kind, words, **fields):
    return {"id": words, "timestamp": "", "type": kind, "content": [{"text": words}], **fields}


def gemini_call(tool, arguments, status="success", **response):
    result = [{"functionResponse": {"response": response}}]
    call = {"id": tool, "name": tool, "args": arguments, "status": status, "result": result}
    return gemini_message("gemini", "", toolCalls=[call])


def told(transcript):
    """Each event's kind and own values. Reading on from any cursor must give the same."""
    whole = list(read(transcript, {}))
    for place, event in enumerate(whole):
        if isinstance(event, events.Checkpoint):
            cursor = json.loads(json.dumps(event.cursor))
            assert list(read(transcript, cursor))[1:] == whole[place + 1 :]
    return [described(event) for event in whole if not isinstance(event, ROUTINE + CALLS)]


def described(event):
    stamp = ("session", "time", "parent", "call_id")
    values = [value for name, value in vars(event).items() if name not in stamp]
    return (f"{'sub ' if event.parent else ''}{type(event).__name__}", *values)


def ending(transcript):
    return [event.ending for event in read(transcript, {}) if type(event) is events.TurnState][-1]


@pytest.mark.parametrize("version", ["2.1.41", "2.1.150"])
def test_what_was_typed_while_claude_code_worked_is_read_once(box, version):
    def queue(operation, **more):
        return {"type": "queue-operation", "operation": operation, "sessionId": "s", **more}

    typed = ["Use oak", "And no nails"]
    attached = [{"type": "queued_command", "prompt": words} for words in typed]
    transcript = claude(
        box,
        claude_user("Build a shed", cwd=str(box.workspace), version=version),
        queue("enqueue", content="Use pine"),
        queue("popAll"),
        *(queue("enqueue", content=words) for words in [*typed, "/model", '{"task_id":"b1"}']),
        *[queue("remove")] * 4,
        *({"type": "attachment", "attachment": one} for one in attached if version == "2.1.150"),
    )
    assert [event[-1] for event in told(transcript)] == ["Build a shed", *typed]


def test_claude_codes_refusals_answers_and_plans(box):
    clarify = 'The user wants to clarify these questions.\n- "Where?"\n  Answer: In the shed'
    transcript = claude(
        box,
        *claude_call("Bash", {"command": "git push"}, f"{SAID}never push", failed=True),
        *claude_call("Edit", {"file_path": "a.rb"}, f"{REFUSED} STOP.", failed=True),
        *with_details(claude_call("AskUserQuestion", {}), answers={"Which?": "The blue one"}),
        *with_details(claude_call("AskUserQuestion", {}), answers={"With?": ["Oil", "Wax"]}),
        *claude_call("AskUserQuestion", {}, SAID + clarify, failed=True),
        *claude_call("ExitPlanMode", {"plan": "Paint it"}, f"{SAID}sand it first", failed=True),
        *claude_call("ExitPlanMode", {"plan": "Sand it"}, "User has approved your plan."),
        claude_user(
            "Implement the following plan:\n\nNever varnish\n\nIf you need specific details from"
            " before exiting plan mode, read the full transcript at: /x"
        ),
    )

    assert told(transcript) == [
        ("Refusal", "git push", "never push"),
        ("Refusal", "a.rb", ""),
        ("Answer", "Which?", "The blue one"),
        ("Answer", "With?", "Oil, Wax"),
        ("Answer", "Where?", "In the shed"),
        ("Refusal", "AskUserQuestion", ""),
        ("Proposal", "Paint it"),
        ("Refusal", "", "sand it first"),
        ("Proposal", "Sand it"),
        ("Proposal", "Sand it", True),
        ("Proposal", "Never varnish", True),
    ]


@pytest.mark.parametrize(
    ("sent", "typed"),
    [
        ("<ide_selection>a < b</ide_selection>\nExplain <b>this</b>", "Explain <b>this</b>"),
        ("<ide_opened_file>a.rb</ide_opened_file>", None),
        ("Go on<system-reminder>Be brief</system-reminder>", "Go on"),
        ('<teammate-message teammate_id="a">Always do it</teammate-message>', None),
        ("Stop hook feedback:\nRun the tests", None),
        ("Stop hook says nothing. Why?", "Stop hook says nothing. Why?"),
        ("Base directory for this skill: /x", None),
        ("This session is being continued from a previous conversation.", None),
        ("<bash-stdout>salaries</bash-stdout>", None),
        ("<command-name>/goal</command-name><command-args>a < 3</command-args>", "/goal a < 3"),
        ("<command-name>/model</command-name><command-args>big</command-args>", None),
    ],
)
def test_only_what_was_typed_into_claude_code_is_a_request(box, sent, typed):
    assert told(claude(box, claude_user(sent))) == ([("Message", "user", typed)] if typed else [])


@pytest.mark.parametrize("megabytes", [1, 3, 10])
def test_a_prompt_is_read_without_its_picture(box, megabytes):
    picture = {"type": "image", "source": {"data": "iVB/" * (megabytes * 2**20 // 3)}}
    prompt = claude_user([picture, {"type": "text", "text": "Safe to drop?"}])

    assert told(claude(box, prompt, agent("No"))) == [
        ("Message", "user", "Safe to drop?"),
        ("Message", "agent", "No"),
    ]


def test_a_last_record_needs_no_end_of_line_and_the_next_may_follow_it_directly(box):
    transcript = claude(box, claude_user("Why?"), agent("Because."))
    transcript.path.write_bytes(transcript.path.read_bytes().rstrip())
    *_, last = read(transcript, {})
    assert ending(transcript) == "answered"

    append(transcript, claude_user("And?"))

    later = [event.text for event in read(transcript, last.cursor) if type(event) is events.Message]
    assert later == ["And?"]
    assert [words for *_, words in told(transcript)] == ["Why?", "Because.", "And?"]


@pytest.mark.parametrize("has_file", [False, True])
def test_a_subagents_work_comes_once_and_before_its_report(box, has_file):
    change = {"file_path": "a.rb", "old_string": "x\ny", "new_string": "x\nz"}
    work = [claude_user("Mend it"), *claude_call("Edit", change)]
    data = [{"type": "agent_progress", "agentId": "a1", "message": record} for record in work]
    progress = [{"type": "progress", "uuid": "u", "data": item} for item in data]
    noise = {"type": "progress", "uuid": "u", "data": {"type": "bash_progress"}}
    done = "<task-notification><task-id>a1</task-id><result>Mended</result></task-notification>"
    transcript = claude(box, noise, *progress, claude_user(done), claude_user(done))
    if has_file:
        path = transcript.path.with_suffix("") / "subagents/agent-a1.jsonl"
        write("claude-code", path, *work, agent("Mended"))

    assert told(transcript) == [
        ("sub Message", "agent", "Mend it"),
        ("sub Edit", "a.rb", ["z"]),
        ("Report", "Mended"),
    ]


def test_a_subagent_that_never_reported_is_read_too(box):
    transcript = claude(box, *claude_call("Agent", {}, "Found it\nagentId: a1 (for resuming)"))
    folder = transcript.path.with_suffix("") / "subagents"
    write("claude-code", folder / "agent-a2.jsonl", *claude_call("Bash", {"command": "ls"}, "a"))
    write("claude-code", folder / "agent-acompact-1.jsonl", agent("A summary"))

    assert told(transcript) == [("Report", "Found it"), ("sub Command", "ls", "a", False)]


def test_claude_codes_rewind_names_how_many_requests_went(box):
    turns = [("one", None), ("two", "a"), ("three", "b"), ("other", "a"), ("anew", None)]
    records = []
    for words, parent in turns:
        records += [claude_user(words, parentUuid=parent), agent("", parentUuid=words)]

    said = [values[-1] for values in told(claude(box, *records))]

    assert said == ["one", "two", "three", 2, "other", 2, "anew"]


def test_a_file_that_opens_with_its_parents_id_is_its_own_session(box):
    transcript = claude(box, claude_user("Old", sessionId="parent"), claude_user("New"))

    assert {transcript.session} == {event.session for event in read(transcript, {})} == {SESSION}


@pytest.mark.parametrize(("retries", "expected"), [(2, "mid-turn"), (5, "quota")])
def test_repeated_rate_limits_are_a_usage_limit(box, retries, expected):
    error = {"type": "system", "subtype": "api_error", "error": {"status": 429}}
    attempts = [error | {"retryAttempt": number + 1} for number in range(retries)]

    assert ending(claude(box, *claude_call("Read", {}), *attempts)) == expected


def test_an_older_codex_rollout_gives_each_thing_once(box):
    ended = notice("exec_command_end", call_id="1", command=["sh", "-c", "make"], exit_code=2)
    make = codex_call("1", "exec_command", {"cmd": "make"}, "Process exited with code 2\nOutput:\n")
    patch = "*** Begin Patch\n*** Update File: a.c\n@@\n-old\n+new\n*** End Patch"
    questions = {"questions": [{"id": "q", "question": "Which?"}]}
    transcript = codex(
        box,
        notice(
            "user_message", message="# Context from my IDE setup:\n## My request for Codex:\nGo"
        ),
        *[make[0], ended, make[1]],
        *codex_call("2", "exec_command", {"cmd": "slow"}, "Process running with session ID 7\n"),
        *codex_call(
            "3", "write_stdin", {"session_id": 7}, "Process exited with code 0\nOutput:\nok"
        ),
        *codex_call("4", "apply_patch", patch, '{"output": "", "metadata": {"exit_code": 0}}'),
        *codex_call("5", "shell_command", {"command": "rm x"}, "exec command rejected by user"),
        *codex_call("6", "request_user_input", questions, '{"answers": {"q": {"answers": ["B"]}}}'),
        notice("item_completed", item={"type": "Plan", "text": "Sand it"}),
        notice("user_message", message="Implement the plan."),
        notice("agent_message", message="Done"),
        notice("task_complete", last_agent_message="Done"),
        {"type": "security_risk_score", "payload": {}},
        notice("thread_rolled_back", num_turns=1),
    )

    assert told(transcript) == [
        ("Message", "user", "Go"),
        ("Command", "make", "", True),
        ("Command", "slow", "ok", False),
        ("Edit", "a.c", ["new"], ""),
        ("Refusal", "rm x", ""),
        ("Answer", "Which?", "B"),
        ("Proposal", "Sand it"),
        ("Proposal", "Sand it", True),
        ("Message", "agent", "Done"),
        ("Rewind", 1),
    ]
    assert ending(transcript) == "answered"


def test_a_codex_subagent_is_read_with_its_parent(box):
    codex(box, notice("user_message", message="Look"), name="b", id="b", parent_thread_id=SESSION)
    transcript = codex(
        box,
        *codex_call("1", "spawn_agent", {}, '{"agent_id": "b"}'),
        *codex_call("2", "wait_agent", {}, '{"status": {"b": {"completed": "Found it"}}}'),
    )

    assert told(transcript) == [("Report", "Found it"), ("sub Message", "agent", "Look")]


def test_codexs_second_rollout_cannot_replace_the_first(box):
    first = codex(box)
    second = codex(box, name=f"{SESSION}_2", history_base={"thread_id": SESSION})
    fork = codex(box, name="fork", id="fork", history_base={"thread_id": SESSION})

    assert (first.session, fork.session) == (SESSION, "fork")
    assert second.session.startswith(f"{SESSION}_")


def test_archived_and_compressed_rollouts_are_read(box):
    zstd = import_module("compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd")
    plain = lay_out(box, "codex.kill")
    expected = told(plain)
    packed = box.user / ".codex/archived_sessions" / f"{plain.path.name}.zst"
    packed.parent.mkdir()
    packed.write_bytes(zstd.compress(plain.path.read_bytes()))
    plain.path.unlink()

    [found] = transcripts_in(box.workspace, 0)
    assert told(found) == expected

    packed.write_bytes(b"not compressed")
    assert unreadable_transcripts(box.workspace, 0) == [("codex", packed, "it names no folder")]


def test_geminis_own_words_are_told_from_the_persons(box):
    attached = "Sum up @visit.txt\n--- Content from referenced files ---\nA diagnosis"
    transcript = gemini(
        box,
        gemini_message("user", "I ran the following shell command:\ncat staff.csv\nSalaries"),
        gemini_message("user", attached),
        gemini_call(
            "ask_user", {"questions": [{"question": "How?"}]}, output='{"answers":{"0":"So"}}'
        ),
        gemini_call("write_file", {"file_path": "/plans/p.md", "content": "Sand it"}),
        gemini_call(
            "exit_plan_mode", {"plan_path": "p.md"}, output="Plan rejected. User feedback: No"
        ),
        gemini_call(
            "run_shell_command", {"command": "rm x"}, "cancelled", error="User denied execution."
        ),
        gemini_call("invoke_agent", {}, output="Subagent 'a' finished.\nResult:\nFound it"),
        gemini_message("gemini", "Done"),
        {"$rewindTo": attached},
        gemini_message("info", "Request cancelled."),
    )

    assert told(transcript) == [
        ("Message", "user", "Sum up @visit.txt"),
        ("Answer", "How?", "So"),
        ("Edit", "/plans/p.md", ["Sand it"]),
        ("Proposal", "Sand it"),
        ("Refusal", "", "No"),
        ("Refusal", "rm x", ""),
        ("Report", "Found it"),
        ("Message", "agent", "Done"),
        ("Rewind", 1),
    ]
    assert ending(transcript) == "interrupted"


def test_geminis_ctrl_c_takes_back_no_request(box):
    transcript = gemini(box, gemini_message("user", "Go"), {"$rewindTo": "Go"})

    assert told(transcript)[-1] == ("Rewind", 0)


@pytest.mark.parametrize(
    ("command", "edits"),
    [
        ("cat > a <<'EOF'\nx > y\n  it's\nEOF\nmake", [("/w/a", ["x > y", "  it's"], "")]),
        ("cat <<EOF | tee -a a\nx\nEOF", [("/w/a", ["x"], "")]),
        ("cd b && echo 'x y' >> \"c d\" 2>&1", [("/w/b/c d", ["x y"], "")]),
        ("sed -i '' -e 's/a/b/' -e 2d a; perl -pi -e 1 b", [("/w/a", [], ""), ("/w/b", [], "")]),
        ("git mv a b/ && cp c d", [("/w/a", [], "/w/b/a"), ("/w/d", [], "")]),
        ("rm -f a *.o $B; mv /tmp/x c", [("/w/a", [], ""), ("/w/c", [], "")]),
        ("make > /tmp/log 2>/dev/null; rm -rf build; sed -n 1p a; cd $X; rm a", []),
        ('git commit -m "$(cat <<\'EOF\'\nrm "a" > b\nEOF\n)" # > c', []),
        ("[[ a > b ]] && grep '>' c", []),
    ],
)
def test_a_file_that_a_command_plainly_changes_is_an_edit(command, edits):
    found = (
        described(edit)[1:] for edit in shell_edits(command, os.path.normpath("/w"), failed=False)
    )
    assert [
        (old.replace(os.sep, "/"), lines, new.replace(os.sep, "/")) for old, lines, new in found
    ] == edits


@pytest.mark.skipif(sys.platform != "win32", reason="only Windows has drives")
def test_a_command_in_git_bash_names_files_by_their_drives():
    command = "cd /c/dev/shop/api && make 2>/dev/null >/tmp/log; touch a /d/b .git/c"
    edits = shell_edits(command, r"C:\dev\shop", failed=False)
    assert [Path(edit.path) for edit in edits] == [Path("C:/dev/shop/api/a"), Path("D:/b")]


def test_of_a_failed_command_only_a_here_document_is_an_edit(box):
    command = {"command": "cat > a <<E\nx\nE\nmake && rm b"}
    transcript = claude(box, *claude_call("Bash", command, "Exit code 2", failed=True))

    assert told(transcript)[1:] == [("Edit", str(box.workspace / "a"), ["x"], "")]


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        ("open <private> failed, user=<private>, pid 4", None),
        ("path: <private>\nWhy? <private>a</private>!", "path: <private>\nWhy? !"),
        ("Note:\n<private>\nmy salary", "Note:\n"),
    ],
)
def test_a_lone_private_tag_hides_text_only_if_it_was_plainly_opened(text, kept):
    assert without_private(text) == (kept or text)


@pytest.mark.parametrize(
    ("private", "said", "kept"),
    [
        ("客户是张伟明", "张伟明的订单已修复", "[private]的订单已修复"),
        ("Brzezinski", "BrzezinskiImporter bills the Brzezinskis", "[private] bills the [private]"),
    ],
)
def test_private_text_stays_out_inside_longer_words(box, private, said, kept):
    transcript = claude(box, claude_user(f"Go <private>{private}</private>"), agent(said))

    assert told(transcript)[1] == ("Message", "agent", kept)


def test_private_text_stays_out_when_it_is_repeated_and_no_cursor_holds_it(box):
    secret = "Ask Zelda about the late invoice, code 48213\nthe password is quokka"
    transcript = claude(
        box,
        claude_user(f"Mend the login <private>{secret}</private>"),
        {"type": "filler", "body": "x" * 5000},
        agent("I will ask zelda about the late invoice. The login is next."),
        *claude_call("Bash", {"command": "greet quokka"}, "id=48213"),
        *claude_call("Write", {"file_path": "a", "content": "  key = 'quokka'"}),
        *claude_call("ExitPlanMode", {"plan": "Tell Zelda"}, REFUSED, failed=True),
    )

    assert told(transcript)[:5] == [
        ("Message", "user", "Mend the login "),
        ("Message", "agent", "I will [private]. The login is next."),
        ("Command", "greet [private]", "id=[private]", False),
        ("Edit", "a", ["  key = '[private]'"]),
        ("Proposal", "Tell [private]"),
    ]
    for last_bytes in (None, 3000):
        everything = str(list(read(transcript, {}, last_bytes)))
        assert "greet" in everything and "quokka" not in everything


@pytest.mark.parametrize("name", KILLED)
def test_sessions_in_other_worktrees_and_through_symlinks_are_found(box, name):
    sibling, link = box.root / "sibling", box.root / "link"
    identity = ["-c", "user.name=A", "-c", "user.email=a@example.com"]
    for words in (["init"], ["commit", "--allow-empty", "-mx"], ["worktree", "add", str(sibling)]):
        subprocess.run(["git", *identity, *words], cwd=box.workspace, check=True)
    try:
        link.symlink_to(box.workspace, target_is_directory=True)
    except OSError:
        pytest.skip("Symlinks are not allowed here")
    wanted = {lay_out(box, name, folder).path for folder in (box.workspace, sibling, link)}
    lay_out(box, name, box.root / "unrelated")

    for folder in (box.workspace, sibling):
        assert {found.path for found in transcripts_in(folder, 0)} == wanted


@pytest.mark.parametrize("name", KILLED)
def test_a_damaged_first_line_costs_that_line_and_a_damaged_file_is_counted(box, name):
    transcript = lay_out(box, name)
    if name == "codex.kill":
        append(transcript, {"type": "turn_context", "payload": {"cwd": str(box.workspace)}})
    path = transcript.path
    path.write_bytes(b"\0" + path.read_bytes())
    [found] = transcripts_in(box.workspace, 0)
    assert found.session and ("Message", "user", REQUEST) in told(found)
    assert unreadable_transcripts(box.workspace, 0) == []

    path.write_bytes(b"")
    assert unreadable_transcripts(box.workspace, 0) == []

    path.write_bytes(b"\0\0\0\n")
    assert [missed for _, missed, _ in unreadable_transcripts(box.workspace, 0)] == [path]
