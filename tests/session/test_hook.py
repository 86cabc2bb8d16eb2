import json
import subprocess

import pytest

from support import COMMAND, write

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
