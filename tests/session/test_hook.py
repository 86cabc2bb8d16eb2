import json
import re
import subprocess

import pytest

from crystal_records.sessions.state import State
from crystal_records.storage.folder.scan import FEW_FILES, stamp_of
from support import COMMAND, eventually, write

HOOK = ("hook", "session-start", "--client", "codex")


def briefing(stdout):
    output = json.loads(stdout)["hookSpecificOutput"]
    assert output["hookEventName"] == "SessionStart"
    return output["additionalContext"]


def hand_off(box, to, summary, **more):
    box.ok("create_handoff", to=to, summary=summary, context="Details", **more)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_briefing_is_for_the_hooks_cwd_with_that_clients_handoffs_first(box, encoding):
    repository = box.root / "kiln ☕"
    subprocess.run(["git", "init", "-q", repository], check=True)
    (repository / "src").mkdir()
    hand_off(box, "codex", "Yours", namespace="project/kiln ☕")
    hand_off(box, "gemini", "Theirs", namespace="project/kiln ☕")
    hand_off(box, "codex", "Elsewhere")
    given = json.dumps({"cwd": str(repository / "src")}, ensure_ascii=False).encode(encoding)
    done = subprocess.run([*COMMAND, *HOOK], input=given, capture_output=True, check=True)
    text = briefing(done.stdout)
    assert text.index("Yours") < text.index("Theirs") and "Elsewhere" not in text
    assert "Yours" in box.ok("read_handoff", agent="codex", namespace="project/kiln ☕")
    assert not (repository / ".crystal").exists()


def test_it_fits_its_budget_and_brief_prints_the_same(box):
    for number in range(40):
        hand_off(box, "codex", f"{number} " + "😀" * 190)
        box.ok("memory_write", name=f"n{number}", title="t" * 200, body="")
    text = briefing(box.run(*HOOK).stdout)
    assert len(text.encode("utf-16-le")) <= 2 * 9000 and "more omitted" in text
    assert box.run("brief", "--client", "codex").stdout == text + "\n"


def test_it_loads_neither_mcp_nor_the_model_and_a_printing_set_spoils_nothing(box):
    box.ok("save_context", agent="a", title="Known", content="Fact")
    box.add_set("noisy", 'print("noise")\ndef noisy() -> str:\n    "Does nothing."')
    done = box.run(*HOOK, env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert "Known" in briefing(done.stdout)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "sqlite3" in imported
    assert not imported & {"mcp", "mcp_types", "onnxruntime", "numpy", "huggingface_hub"}


@pytest.mark.parametrize("event", ["session-start", "prompt"])
def test_a_hook_that_only_reads_loads_nothing_for_saving_or_installing(box, event):
    subprocess.run(["git", "init", "-q", box.workspace], check=True)
    write(box.workspace / "kiln.py", "def fire_kiln(): ...")
    box.ok("remember", title="Kiln firing", content="fire_kiln in kiln.py needs an hour.")
    write(box.home / "host.json", '{"settings": {"vault": {"capture": {"enabled": true}}}}')
    given = json.dumps({"session_id": "s", "prompt": "why does fire_kiln need an hour of firing"})
    command = ("hook", event, "--client", "claude-code")
    done = box.run(*command, input=given, env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert "Kiln firing" in done.stdout
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "crystal_records.staleness.evidence" in imported
    assert not imported & {
        "crystal_agents.editing",
        "crystal_clients.installing",
        "crystal_host.api.sampling",
        "crystal_host.runners.exec",
        "crystal_records.staleness.gathering",
        "crystal_records.review",
        "crystal_records.sync",
        "markdown_it",
    }
    assert not imported & {"crystal_capture.capturing", "crystal_capture.thread"}
    spared = (
        "crystal_records.search.ranking"
        if event == "session-start"
        else "crystal_agents.transcripts"
    )
    assert spared not in imported


@pytest.mark.parametrize("given", ["", "{", "[]", '{"cwd": 3}', '{"cwd": "/no/such"}', "[" * 9999])
def test_odd_input_means_the_current_folder(box, given):
    assert "Active Context" in briefing(box.run(*HOOK, input=given).stdout)


def test_a_pipe_that_is_never_closed_does_not_block_it(box):
    pipe = subprocess.PIPE
    with subprocess.Popen([*COMMAND, *HOOK], stdin=pipe, stdout=pipe) as process:
        assert process.wait(60) == 0
        assert "Active Context" in briefing(process.stdout.read())


def test_broken_settings_do_not_fail_the_session(box):
    write(box.home / "host.json", "{")
    done = box.run(*HOOK)
    assert done.stdout == "" and "host.json" in done.stderr
    assert box.run("brief", check=False).returncode == 1


def test_a_set_that_hangs_does_not_hold_the_session(box):
    box.add_set("stuck", "import time\ntime.sleep(600)")
    assert "Call agent-context" in briefing(box.run(*HOOK).stdout)


def test_the_briefing_fits_each_clients_own_unit(box):
    for number in range(12):
        box.ok("create_handoff", to="codex", summary=f"{number} " + "窑" * 190, context="火" * 400)
        box.ok("create_handoff", to="claude", summary=f"{number} " + "窑" * 190, context="火" * 400)
    for_codex = briefing(box.run(*HOOK).stdout)
    assert 7000 < len(for_codex.encode()) <= 10_000 and "more omitted" in for_codex
    assert len(briefing(box.run(*HOOK[:-1], "claude-code").stdout).encode()) > 10_000


@pytest.mark.parametrize("client", ["cursor", "vscode"])
def test_an_editor_that_runs_claude_codes_hook_is_briefed_as_itself(box, client):
    (repository := box.root / "kiln").joinpath(".git").mkdir(parents=True)
    for to in (client, "claude-code"):
        hand_off(box, to, f"For {to}", namespace="project/kiln")
    given = {
        "cursor": {"hook_event_name": "sessionStart", "workspace_roots": [str(repository)]},
        "vscode": {
            "hook_event_name": "SessionStart",
            "timestamp": "2026-06-01T10:00:00.000Z",
            "source": "new",
            "cwd": str(repository),
        },
    }[client]
    text = briefing(box.run(*HOOK[:-1], "claude-code", input=json.dumps(given)).stdout)
    assert f'agent="{client}" and namespace="project/kiln"' in text
    assert 'agent="claude-code"' not in text


def test_gemini_is_briefed_on_a_sessions_first_prompt_and_again_after_a_long_pause(box):
    def answer(session):
        given = {"hook_event_name": "BeforeAgent", "session_id": session, "prompt": "x" * 200_000}
        given["timestamp"] = "2026-06-01T10:00:00.000Z"
        return box.run(*HOOK[:-1], "gemini", input=json.dumps(given)).stdout

    assert json.loads(answer("one"))["hookSpecificOutput"]["hookEventName"] == "BeforeAgent"
    assert answer("one") == ""
    assert "Active Context" in answer("../two")
    State(box.home).write("UPDATE started SET noted = 0")
    assert "Active Context" in answer("one")


def test_the_hook_goes_through_the_pipeline(box):
    box.configure(approval="ask", externalToolApproval={"home": "host"})
    box.run(*HOOK)
    [call] = json.loads(box.run("log", "--json").stdout)
    assert (call["tool"], call["client"], call["outcome"]) == ("agent-context", "codex", "ok")
    box.configure(disabledTools=["agent-context"])
    assert box.run(*HOOK).stdout == ""


def test_in_the_core_profile_the_briefing_names_no_unlisted_tool(box):
    for number in range(11):
        hand_off(box, "codex", f"Step {number}")
    assert "(1 more omitted: list_handoffs)" in briefing(box.run(*HOOK).stdout)
    assert "(1 more omitted)" in briefing(box.run(*HOOK, "--profile", "core").stdout)


def test_the_setting_is_the_hooks_budget(box):
    for number in range(12):
        box.ok("remember", title=f"Fact {number}", content="word " * 50)
    box.configure(settings={"vault": {"briefing": {"max_chars": 2500}}})
    assert 2000 < len(briefing(box.run(*HOOK).stdout)) <= 2500


def test_a_large_vault_is_briefed_as_its_files_now_are(box):
    def put(name, kind="note", fields="importance: 5"):
        text = f"---\nid: {name}\nkind: {kind}\nnamespace: default\n{fields}\n---\nText of {name}."
        return write(box.home / f"data/tools/vault/records/default/{kind}/{name}.md", text)

    def shown():
        return set(re.findall(r"Text of ([a-z]+)\.", briefing(box.run(*HOOK).stdout)))

    for number in range(FEW_FILES + 1):
        put(f"n{number}", fields="importance: 1")
    deleted, *_ = put("deleted"), put("hidden"), put("kept")
    put("taken", "handoff", "to: codex")
    put("reopened", "handoff", "to: codex\nread: true")
    box.run("brief")
    assert shown() == {"deleted", "hidden", "kept", "taken"}
    # Edits in place, which leave the folders' times as they were.
    put("hidden", fields="importance: 5\nvisibility: private")
    put("taken", "handoff", "to: codex\nread: true")
    put("reopened", "handoff", "to: codex")
    assert shown() == {"deleted", "kept", "reopened"}
    deleted.unlink()
    put("added")
    put("decided", "decision")
    assert shown() == {"added", "decided", "kept", "reopened"}


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("importance: 1", "importance: 1\npinned: true"),
        ("importance: 1", "importance: 5"),
        ("importance: 5\nstatus: archived", "importance: 5"),
    ],
)
def test_a_hand_edit_brings_a_record_into_a_large_vaults_briefing(box, before, after):
    def put(name, fields):
        text = f"---\nid: {name}\nkind: note\nnamespace: default\n{fields}\n---\nText of {name}."
        write(box.home / f"data/tools/vault/records/default/note/{name}.md", text)

    put("edited", before)
    for number in range(FEW_FILES + 100):
        put(f"n{number}", "importance: 2")
    box.run("brief")
    for _ in range(2):
        assert "Text of edited" not in briefing(box.run(*HOOK).stdout)
    put("edited", after)
    assert "Text of edited" in briefing(box.run(*HOOK).stdout)


def test_a_server_spares_the_hook_listing_a_folder_that_it_saved_to(box):
    folder = box.home / "data/tools/vault/records/default/note"
    for number in range(FEW_FILES + 1):
        write(folder / f"{number}.txt", "")
    box.host.serve()
    box.ok("remember", title="Saved", content="By the server")

    def remembered():
        files = box.home.glob("cache/vault/*/text/*/folders.json")
        return [json.loads(file.read_text())["folders"].get("default/note") for file in files]

    eventually(lambda: remembered() == [stamp_of(folder.stat())])
    box.close()
    assert "By the server" in briefing(box.run(*HOOK).stdout)
