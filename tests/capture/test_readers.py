"""The readers, on transcripts of real runs and on what those runs did not happen to hold."""

import json
import os
import random
import re
from pathlib import Path

import pytest

from clients import story
from clients.steps import Signal
from crystal_agents import json_lines
from crystal_agents.transcripts import transcript_at, transcripts_in
from crystal_capture.summarising import read_on
from crystal_capture.thread import Failure, PlanStep, Progress, Turn
from crystal_host import Deadline
from crystal_records.render import fenced

FIXTURES = Path(__file__).parents[1] / "fixtures" / "transcripts"
NAMES = sorted(path.stem for path in FIXTURES.glob("*.jsonl"))
KILLED = ["claude-code.kill", "codex.kill", "gemini.kill"]
REQUEST = story.request("upload")
PRINTED = "FAILED test_timeout: gave up after 1 try"
SECRET = "ghp_" + "a1B2c3D4e5" * 3 + "f6G7h8"


def client_of(name):
    return name.partition(".")[0].removesuffix("-direct")


def lay_out(box, name, folder=None, changes=None):
    """Put a fixture where its client keeps it, with each text in `changes` replaced."""
    folder = folder or box.workspace
    slug = re.sub("[^A-Za-z0-9]", "-", str(folder))
    places = {
        "claude-code": f".claude/projects/{slug}/{name}.jsonl",
        "codex": f".codex/sessions/2026/12/25/rollout-{folder.name}-{name}.jsonl",
        "gemini": f".gemini/tmp/{folder.name}/chats/session-{name}.jsonl",
    }
    path = box.user / places[client_of(name)]
    path.parent.mkdir(parents=True, exist_ok=True)
    if client_of(name) == "gemini":
        (path.parent.parent / ".project_root").write_text(str(folder), encoding="utf-8")
    text = (FIXTURES / f"{name}.jsonl").read_text(encoding="utf-8")
    for old, new in {"/uploader": folder.as_posix(), **(changes or {})}.items():
        text = text.replace(old, json.dumps(new)[1:-1])
    path.write_bytes(text.encode())
    return transcript_at(client_of(name), path)


def read(transcript, progress=None):
    return read_on(transcript, progress, Deadline())


def append(transcript, *records):
    with transcript.path.open("a", encoding="utf-8") as file:
        file.writelines(f"{json.dumps(record)}\n" for record in records)


def claude_user(content, **marks):
    return {"type": "user", "message": {"content": content}, **marks}


def claude_call(tool, arguments, output="", failed=False):
    call = {"type": "tool_use", "id": "call", "name": tool, "input": arguments}
    result = {"type": "tool_result", "tool_use_id": "call", "content": output, "is_error": failed}
    return {"type": "assistant", "message": {"content": [call]}}, claude_user([result])


class Lines:
    """A deadline that passes after so many lines."""

    def __init__(self, count):
        self.count = count

    def remaining(self):
        self.count -= 1
        return 0.01 if self.count >= 0 else 0


@pytest.mark.parametrize("name", NAMES)
def test_a_real_run_gives_its_thread(box, name):
    transcript = lay_out(box, name)
    before = transcript.path.read_bytes()

    progress = read(transcript)

    thread, ending = progress.thread, name.partition(".")[2]
    assert (progress.problems, progress.caught_up) == ({}, True)
    assert thread.turns[0].request == REQUEST
    assert thread.changed_files == ["upload.py"]
    assert thread.failures == [
        Failure(
            "cat upload.py", "cat: upload.py: No such file or directory", True, fixed_in_turn=1
        ),
        Failure("sh test_upload.sh", PRINTED),
    ]
    assert thread.plan == [PlanStep(story.plan("upload"), "pending")]
    assert thread.unfinished_command == (Signal.command if ending in ("kill", "ctrl-c") else "")
    assert thread.branch == ("" if thread.client == "gemini" else "retries")
    assert thread.actions_since_save == 4
    assert thread.session_id and thread.started < thread.last_active
    endings = {"quota": "quota", "ctrl-c": "interrupted", "kill": "mid-turn", "answer": "answered"}
    unmarked = ("gemini.quota", "gemini.ctrl-c")
    assert thread.ending == ("mid-turn" if name in unmarked else endings[ending])
    assert transcript.path.read_bytes() == before


@pytest.mark.parametrize(("client", "compactions"), [("claude-code", 1), ("gemini", 0)])
def test_resuming_and_compacting_add_no_request(box, client, compactions):
    thread = read(lay_out(box, f"{client}.answer")).thread

    answer = story.ENDINGS["answer"].text
    assert thread.turns == [Turn(REQUEST, answer), Turn("And the docs?", "Done.")]
    assert thread.compactions == compactions


def test_a_command_cut_off_in_an_earlier_turn_is_no_longer_unfinished(box):
    transcript = lay_out(box, "claude-code.kill")
    append(transcript, claude_user("Try another way."))

    assert read(transcript).thread.unfinished_command == ""


def test_gemini_keeps_a_rewound_turn_and_not_the_copies_after_a_compaction(box):
    transcript = lay_out(box, "gemini.kill")
    append(transcript, {"$rewindTo": "the prompt"})
    rewound = read(transcript)
    assert (rewound.thread.ending, rewound.thread.changed_files) == ("interrupted", ["upload.py"])

    def user(text):
        return {"id": text, "type": "user", "content": [{"text": text}]}

    removal = {"$patch": {"removeIds": ["old"]}}
    append(transcript, user("<state_snapshot>…"), user(REQUEST), removal, user("Next"))

    thread = read(transcript, rewound).thread
    assert ([turn.request for turn in thread.turns], thread.compactions) == ([REQUEST, "Next"], 1)


def test_only_this_workspaces_recent_sessions_are_found_newest_first(box):
    folders = [box.workspace, box.workspace / "below"]
    wanted = [lay_out(box, name, folder).path for name in KILLED for folder in folders]
    for age, path in enumerate(wanted):
        os.utime(path, (2000 - age, 2000 - age))
    for name in KILLED:
        lay_out(box, name, box.root / "workspace-two")
        os.utime(lay_out(box, name.replace("kill", "quota")).path, (999, 999))
    lay_out(box, "codex.ctrl-c", changes={"cli_version": "parent_thread_id"})

    assert [found.path for found in transcripts_in(box.workspace, 1000)] == wanted
    assert transcript_at("codex", box.root / "missing") is None
    assert transcript_at("cursor", wanted[0]) is None


@pytest.mark.parametrize("name", KILLED)
@pytest.mark.parametrize(
    ("text", "kept"),
    [
        ("a <PRIVATE>b <private>c</private> d</Private>e", "a e"),
        ("a <private>never closed", "a"),
        (f"a {fenced('a memory')}<hook_context>a briefing</hook_context>", "a"),
        ("\x1b[31mred\x1b[0m \ud800", "red ?"),
    ],
    ids=["nested", "unclosed", "injected", "controls"],
)
def test_private_and_injected_text_is_not_kept(box, name, text, kept):
    changes = {REQUEST: text, PRINTED: text, "sh test_upload.sh": text, story.plan("upload"): text}
    if name == "codex.kill":
        # There the command and the plan are inside JavaScript, and would need escaping twice.
        changes = {REQUEST: text, PRINTED: text}

    thread = read(lay_out(box, name, changes=changes)).thread

    assert thread.turns[0].request == thread.failures[-1].output == kept
    assert name == "codex.kill" or thread.failures[-1].command == thread.plan[0].text == kept


@pytest.mark.parametrize("name", ["claude-code.answer", "codex-direct.answer", *KILLED])
def test_no_part_of_a_secret_survives_a_cut(box, name):
    text = f"{SECRET} " * 200
    fields = [REQUEST, PRINTED, Signal.command, story.plan("upload"), story.ENDINGS["answer"].text]

    progress = read(lay_out(box, name, changes=dict.fromkeys([*fields, "upload.py"], text)))

    stored = json.dumps(progress.dump())
    assert "REDACTED" in stored.upper()
    assert not any(SECRET[start : start + 6] in stored for start in range(4, len(SECRET) - 6))


def test_a_huge_output_keeps_its_end_and_no_half_secret_from_its_middle(box):
    # Once redacted, the long value is short, which brings what stands before it into view.
    output = f"{'word ' * 20_000}{SECRET} password={'Zx9' * 10_910} the end"

    progress = read(lay_out(box, "claude-code.kill", changes={PRINTED: output}))

    kept = progress.thread.failures[-1].output
    assert kept.endswith("the end")
    assert SECRET[-8:] not in kept


@pytest.mark.parametrize("name", NAMES)
def test_any_split_into_increments_gives_the_same_progress(box, name):
    transcript = lay_out(box, name)
    whole, data, rng = read(transcript), transcript.path.read_bytes(), random.Random(name)

    progress = None
    for end in [*sorted(rng.sample(range(len(data)), 25)), len(data)]:
        transcript.path.write_bytes(data[:end])
        progress = read_on(transcript, progress, Lines(rng.randrange(5)))
        progress = Progress.load(json.loads(json.dumps(progress.dump())))

    assert read(transcript, progress) == whole


def mutated(value, rng):
    if isinstance(value, dict) and value and rng.random() < 0.9:
        key = rng.choice(list(value))
        return {**value, key: mutated(value[key], rng)}
    if isinstance(value, list) and value and rng.random() < 0.9:
        return [mutated(item, rng) for item in value]
    odd = [None, True, -1, 1e999, "", "\0\ud800", "0001-01-01T00:00+23:00", [], [[]], {}, [{}]]
    return rng.choice([*odd, {"type": []}, [value], str(value)])


@pytest.mark.parametrize("name", NAMES)
def test_damaged_lines_never_raise_and_the_progress_can_be_stored(box, name):
    transcript, rng = lay_out(box, name), random.Random(name)
    lines = transcript.path.read_bytes().splitlines()
    damaged = [json.dumps(mutated(json.loads(line), rng)).encode() for line in lines * 30]
    damaged += [line[: rng.randrange(len(line))] + rng.randbytes(3) for line in lines]
    transcript.path.write_bytes(b"\n".join([*damaged, b"[" * 100_000, b""]))

    progress = read(transcript)

    assert progress.caught_up and progress.problems
    assert Progress.load(json.loads(json.dumps(progress.dump()))) == progress


@pytest.mark.parametrize("name", KILLED)
def test_what_cannot_be_read_costs_that_line_only(box, name, monkeypatch):
    monkeypatch.setattr(json_lines, "LONGEST_LINE", 2**20)
    transcript = lay_out(box, name)
    clean = read(transcript).thread
    first, *rest = transcript.path.read_bytes().splitlines()
    odd = [b'{"type": "hologram"}', b'{"type": 7}', b"{oops", b"x " * 2**21, b""]
    transcript.path.write_bytes(b"\xef\xbb\xbf" + b"\r\n".join([first, *odd, *rest, b'{"half']))

    progress = read(transcript)

    assert progress.thread == clean
    assert progress.problems == {
        "an unknown record 'hologram'": 1,
        "an unexpected kind of value in 'type'": 1,
        "a line that is not JSON": 1,
        "a line of more than 1 MB": 1,
    }


def test_a_replaced_file_adds_to_its_thread_and_a_deleted_one_keeps_it(box):
    progress = read(lay_out(box, "codex.kill"))
    for request in ("Short.", "Long. " * 100 + "End."):
        transcript = lay_out(box, "codex.kill", changes={REQUEST: request})
        progress = read(transcript, progress)
        assert (progress.thread.turns[0].request, progress.thread.turns[-1]) == (
            REQUEST,
            Turn(request),
        )

    transcript.path.unlink()
    assert read(transcript, progress) == progress
    assert Progress.load({"thread": 7}) is None


def test_a_huge_transcript_gives_its_first_request_and_latest_turn_in_few_lines(box):
    transcript = lay_out(box, "claude-code.kill")
    filler = {"type": "api-request", "sessionId": "s", "body": "x" * 100_000}
    append(transcript, *[filler] * 200, claude_user("The latest request"))

    progress = read_on(transcript, None, Lines(60))

    requests = [turn.request for turn in progress.thread.turns]
    assert (requests[0], requests[-1], progress.caught_up) == (REQUEST, "The latest request", True)
    assert progress.problems == {"the middle of a very long transcript": 1}
    assert read(transcript).problems == {}


def test_a_long_session_stays_small(box):
    transcript = lay_out(box, "claude-code.quota")
    for number in range(150):
        text = f"{number} " + "word " * 500
        edit = claude_call("Edit", {"file_path": f"{number}.py"})
        failure = claude_call("Bash", {"command": text}, f"Exit code 1\n{text}", failed=True)
        append(transcript, claude_user(text), *edit, *failure, {"type": f"new-{number}"})

    progress = read(transcript)

    thread = progress.thread
    assert (thread.turns[0].request, thread.turns[-1].request[:4]) == (REQUEST, "149 ")
    assert len(thread.turns) + thread.turns_left_out == 151
    assert len(json.dumps(progress.dump())) < 50_000


def test_saving_with_our_tools_resets_the_count_of_actions(box):
    transcript = lay_out(box, "claude-code.quota")
    append(transcript, *claude_call("mcp__other__remember", {}))
    append(transcript, *claude_call("mcp__crystal-host__remember", {}, failed=True))
    assert read(transcript).thread.actions_since_save == 4

    append(transcript, *claude_call("mcp__crystal-host__task-write", {}))
    assert read(transcript).thread.actions_since_save == 0

    codex = lay_out(box, "codex.quota")
    item = {"type": "McpToolCall", "server": "crystal-host", "tool": "remember"}
    event = {"type": "item_completed", "item": {**item, "status": "completed"}}
    append(codex, {"type": "event_msg", "payload": event})
    gemini = lay_out(box, "gemini.quota")
    call = {"id": "1", "name": "mcp_crystal-host_create_handoff", "status": "success"}
    append(gemini, {"type": "gemini", "toolCalls": [call]})
    assert read(codex).thread.actions_since_save == read(gemini).thread.actions_since_save == 0


def test_claude_codes_commits_steps_and_skills_are_followed(box):
    transcript = lay_out(box, "claude-code.quota")
    skill = "<command-message>x</command-message><command-name>/fix</command-name><command-args>12"
    append(
        transcript,
        claude_user(skill),
        claude_user("A subagent's task", isSidechain=True),
        *claude_call("TaskUpdate", {"taskId": "1", "status": "completed"}),
        *claude_call("Bash", {"command": "grep x y"}, "Exit code 1", failed=True),
        *claude_call("Bash", {"command": "rm x"}, "Permission was denied.", failed=True),
        *claude_call("Bash", {"command": "git commit -am Retry"}, "[next 1a2b3c4] Retry"),
    )

    thread = read(transcript).thread

    assert [turn.request for turn in thread.turns] == [REQUEST, "/fix 12"]
    assert (thread.plan[0].status, len(thread.failures)) == ("completed", 2)
    assert (thread.branch, thread.commit) == ("next", "1a2b3c4")
