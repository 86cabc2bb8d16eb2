"""What repaired a failure is told to the next session that fails in a like way, and to no other."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from capture.agents import Claude, command, files_holding, git, listed, start_repository, turn_on
from crystal_agents.hook_input import parse_hook_input
from crystal_history import keeping
from crystal_history.history import History
from crystal_records.render import CLOSING, OPENING
from session.test_quick_hook import SLOW, hook, warm
from support import write

NOTHING = "No fix is known for this error.\n"
FLAME = "error: the pilot flame of the kiln is out"

# As tsc 5.9 and cargo 1.95 printed them: an error, one of its kind, and one of another kind.
TSC = (
    "kiln.ts(1,7): error TS2322: Type 'string' is not assignable to type 'number'.",
    "\x1b[96mglaze.ts\x1b[0m:\x1b[93m2\x1b[0m:\x1b[93m5\x1b[0m - \x1b[91merror\x1b[0m\x1b[90m "
    "TS2322: \x1b[0mType 'number' is not assignable to type 'boolean'.",
    "o.ts(1,1): error TS2304: Cannot find name 'fire'.",
)
CARGO = [
    f"{error}\n --> src/main.rs:1:{column}\n  |\n1 | fn main() {{ {code} }}\n  |{note}\n\n"
    'error: could not compile `kiln` (bin "kiln") due to 1 previous error'
    for error, column, code, note in [
        ("error[E0308]: mismatched types", 28, 'let cone: u8 = "six";', " ^^^^^ expected `u8`"),
        ("error[E0308]: mismatched types", 30, "let peak: bool = 3;", " ^ expected `bool`"),
        ("error[E0425]: cannot find function `fire` in this scope", 13, "fire();", " ^^^^"),
    ]
]


@pytest.fixture(autouse=True)
def history_on(box, monkeypatch):
    turn_on(box, history=True)
    start_repository(box)
    monkeypatch.setattr(keeping, "start_indexer", lambda context: None)


def output_of(box, line):
    """Of a real command, which must fail."""
    env = {**os.environ, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "LC_ALL": "C"}
    done = subprocess.run(
        line, shell=True, cwd=box.workspace, env=env, capture_output=True, text=True
    )
    assert done.returncode
    return done.stdout + done.stderr


def writes(claude, name, text):
    write(claude.folder / name, text)
    return claude.calls("Write", file_path=str(claude.folder / name), content=text).gets()


def indexed(claude):
    claude.hook("turn-end")
    command("sessions", "index")
    return claude


def fixed(box, error=FLAME, line="make fire", file="kiln.cfg", text="pilot = on", **options):
    claude = Claude(box, **options).asked("Fire the kiln").runs(line, error)
    writes(claude.says("The setting was missing."), file, text)
    return indexed(claude.runs(line).says("Done."))


def fix(error=FLAME):
    return command("sessions", "fix", "--", error)


def failure(error=FLAME):
    return {
        "client": "claude-code",
        "tool_input": {"command": "make fire"},
        "error": f"Exit code 1\n{error}",
    }


def test_a_hint_has_the_story_and_stays_short_and_inside_its_fence(box):
    fixed(box, text="pilot = on\n" + "".join(f"{n} {CLOSING} {'x' * 300}\n" for n in range(9)))
    hint, [session] = fix().strip(), listed()
    assert len(hint) <= 900 and hint.endswith(CLOSING) and hint.count(CLOSING) == 1
    assert "fixed in 1 session(s), last on 20" in hint.partition(OPENING)[0]
    for part in (session["code"], "`make fire`", "setting was missing", "+ pilot = on", "passed"):
        assert part in hint
    assert b"pilot" not in b"".join(f.read_bytes() for f in box.home.glob("cache/history/*"))


def test_a_rewording_is_told_without_the_fix_of_the_next_error(box):
    unknown = "error: unrecognized subcommand 'make'"
    claude = Claude(box).asked("Fire").runs("wrap make fire", unknown).runs("make fire", FLAME)
    indexed(writes(claude, "kiln.cfg", "pilot = on").runs("make fire"))
    write(box.workspace / "Makefile", "fire:\n")
    assert "then `make fire` passed" in fix(unknown) and "pilot" not in fix(unknown)
    assert "+ pilot = on" in fix()


def test_another_file_with_the_same_long_extension_is_no_fix(box):
    missing = "File does not exist."
    claude = Claude(box).asked("Look")
    for name in ("Glaze.swift", "Kiln.swift"):
        claude.calls("Read", file_path=str(box.workspace / name)).gets(missing, failed=True)
    indexed(claude.calls("Read", file_path=str(box.workspace / "App" / "Kiln.swift")).gets("x"))
    assert os.path.join("App", "Kiln.swift") in fix("File does not exist: Kiln.swift")
    assert fix("File does not exist: Glaze.swift") == NOTHING


@pytest.mark.parametrize(("line", "errors"), [("npx tsc", TSC), ("cargo check", CARGO)])
def test_a_compiler_error_carries_over_to_other_files_and_names(box, line, errors):
    fixed(box, errors[0], line, "kiln.src", "cone = 6")
    (box.workspace / "kiln.src").unlink()
    assert "+ cone = 6" in fix(errors[1])
    assert fix(errors[2]) == NOTHING


def test_a_misspelt_file_is_known_the_next_time(box):
    claude = Claude(box).asked("Look").calls("Read", file_path=str(box.workspace / "kiln.yml"))
    claude.gets("<tool_use_error>File does not exist.</tool_use_error>", failed=True)
    indexed(claude.calls("Read", file_path=str(box.workspace / "kiln.yaml")).gets("cone: mulberry"))
    given = {"tool_input": {"file_path": "/any/kiln.yml"}, "error": "File does not exist."}
    told = parse_hook_input("claude-code", "command-done", given).failure
    assert "then `Read kiln.yaml` passed" in fix(told)
    assert fix("File does not exist: glaze.yml") == NOTHING
    assert files_holding(box, "mulberry") == []


@pytest.mark.parametrize(
    ("step", "rerun"), [("git stash", "tsc src/kiln.ts"), ("npm i glaze", "tsc lib/other.ts")]
)
def test_hiding_an_error_or_checking_other_files_is_no_fix(box, step, rerun):
    indexed(Claude(box).asked("Build").runs("tsc src/kiln.ts", TSC[0]).runs(step).runs(rerun))
    assert fix(TSC[0]) == NOTHING


@pytest.mark.parametrize("code", [0, 2])
def test_a_hook_takes_the_output_from_a_clients_report(code):
    copilot = f"No flame\n<shellId: 0 completed with exit code {code}>"
    qwen = f"Command: make\nOutput: No flame\nError: (none)\nExit Code: {code}\nSignal: (none)"
    reports = {
        "copilot": {"tool_result": {"text_result_for_llm": copilot}},
        "qwen": {"tool_response": {"llmContent": qwen}},
    }
    for client, report in reports.items():
        given = report | {"tool_input": {"command": "make"}}
        told = parse_hook_input(client, "command-done", given).failure
        assert told == ("No flame" if code else "")


def test_giving_up_is_no_fix(box):
    conflict = "CONFLICT (content): Merge conflict in kiln.py"
    indexed(Claude(box).asked("Merge").runs("git merge main", conflict).runs("git merge --abort"))
    assert fix(conflict) == NOTHING


def test_pytest(box):
    def run(code, name="test_cone", options=""):
        write(box.workspace / "test_kiln.py", f"def {name}():\n    {code}\n")
        return output_of(box, f'"{sys.executable}" -B -m pytest test_kiln.py {options}')

    fixed(box, run("import glazes"), "pytest", "colours.py", "CELADON = 1")
    fixed(box, run("assert 5 == 6"), "pytest", "cones.py", "CONE = 6")
    assert "CELADON" in fix(run("import glazes", "test_other", "-q --tb=no"))
    assert "CONE = 6" in fix(run("assert 4 == 6"))
    assert fix(run("import clays")) == fix(run("assert 5 == 6", "test_other")) == NOTHING


def test_git(box):
    write(box.workspace / ".git/index.lock", "")
    claude = Claude(box).asked("Commit").runs("git add .", locked := output_of(box, "git add ."))
    indexed(claude.runs("rm .git/index.lock").runs("git add ."))
    (box.workspace / ".git/index.lock").unlink()
    git(box, "add", ".")
    assert "ran `rm .git/index.lock`" in fix(locked)
    assert fix(output_of(box, "git checkout no-such-branch")) == NOTHING


@pytest.mark.skipif(not shutil.which("bash") or os.name == "nt", reason="It needs bash and sh")
def test_a_missing_program(box):
    claude = Claude(box).asked("Check").runs("glazelint .", output_of(box, "glazelint ."))
    indexed(claude.runs("uvx glazelint ."))
    assert "`uvx glazelint .` passed" in fix(output_of(box, "bash -c 'glazelint src'"))
    assert fix(output_of(box, "claylint .")) == NOTHING


@pytest.mark.parametrize("error", ["FAIL", "exit status 1", "make: *** [all] Error 2", "\0", ""])
def test_a_verdict_alone_is_no_error(box, error):
    fixed(box, error)
    assert fix(error) == NOTHING


def test_a_failure_that_passes_by_itself_or_is_left_has_no_fix(box):
    indexed(Claude(box).asked("Fire").runs("make fire", FLAME).runs("make fire | tail"))
    indexed(Claude(box).asked("Fire").runs("make fire", FLAME).edits("kiln.cfg").runs("make docs"))
    assert fix() == NOTHING


def test_a_repair_that_ends_in_a_later_turn(box):
    claude = indexed(Claude(box).asked("Fire").runs("make fire", FLAME).says("Shall I?"))
    indexed(writes(claude.asked("Yes"), "kiln.cfg", "pilot = on"))
    assert fix() == NOTHING
    indexed(claude.runs("make fire"))
    assert "+ pilot = on" in fix()


def test_another_way_to_fix_it_is_told_too(box):
    fixed(box, text="pilot flame = relit", minutes_ago=60)
    fixed(box, text="kiln pilot: use the electric starter and a spark")
    assert all(part in fix() for part in ("2 session(s)", "relit", "electric", "another time"))


def test_only_the_past_is_known_before_a_time(box):
    fixed(box, minutes_ago=60)
    later = fixed(box, minutes_ago=30)
    with History(box.host.context("vault")).fixes() as fixes:
        assert [one.sessions for one in fixes.all()] == [2]
        [earlier] = fixes._replace(before=later.now.isoformat()[:16]).matching(FLAME)
        assert fixes._replace(before="2000").all() == []
    assert earlier.last_worked < later.now.isoformat()[:16]


def test_a_fix_whose_file_or_script_is_gone(box):
    fixed(box)
    (box.workspace / "kiln.cfg").unlink()
    assert fix() == NOTHING
    script = write(box.workspace / "tools/light.sh", "")
    claude = Claude(box).asked("Fire").runs("make fire", FLAME)
    indexed(claude.runs("sh tools/light.sh").runs("make fire"))
    assert "light.sh" in fix()
    script.unlink()
    assert fix() == NOTHING


def test_a_fix_whose_lines_are_gone_is_marked_on_both_paths(box):
    fixed(box)
    assert "stale" not in fix()
    write(box.workspace / "kiln.cfg", "pilot = off")
    mark, spoken = "[stale: kiln.cfg has changed since]", warm(box, "command-done", **failure())
    assert mark in fix() and mark in spoken.text and mark in command("lessons", "list")
    assert not spoken.imported & {*SLOW, "subprocess"}


def test_a_fix_that_does_not_help_sinks(box):
    fixed(box, minutes_ago=60)
    for _ in range(2):
        claude = Claude(box).asked("Fire").runs("make fire", FLAME)
        assert "+ pilot = on" in claude.hook("command-done", failure=FLAME)
        indexed(claude.edits("kiln.cfg").runs("make fire", FLAME))
    assert fix() == NOTHING


def test_both_paths_tell_the_same_once_and_the_quick_one_loads_nothing_slow(box):
    fixed(box)
    spoken = warm(box, "command-done", **failure())
    assert spoken.text == fix().strip() and not spoken.imported & SLOW
    piped = {"tool_input": {"command": "make fire | tail"}, "tool_response": {"stdout": FLAME}}
    runs = [hook(box, "command-done", client="claude-code", session_id="a", **piped) for _ in "12"]
    assert [run.text for run in runs] == [spoken.text, ""]
    shown = piped | {"tool_input": {"command": "cat build.log"}}
    assert not hook(box, "command-done", client="claude-code", **shown).text


@pytest.mark.parametrize("change", ["private", "excluded", "expired", "forgotten", "elsewhere"])
def test_neither_path_tells_of_a_session_that_may_not_be_shown(box, change):
    (folder := box.workspace / "secret").mkdir()
    fixed(box, file="../kiln.cfg", folder=folder, minutes_ago=3 * 24 * 60)
    assert warm(box, "command-done", **failure()).text
    place = {}
    if change == "private":
        [file] = box.home.glob("data/tools/vault/sessions/*/note/*.md")
        file.write_text(file.read_text().replace("visibility: internal", "visibility: private"))
    elif change == "forgotten":
        command("sessions", "forget", listed()[0]["code"])
    elif change == "elsewhere":
        place = {"cwd": str(write(box.root / "other/kiln.cfg", "").parent)}
    else:
        limit = {"exclude": [str(folder)]} if change == "excluded" else {"keep_days": 1}
        turn_on(box, history=True, **limit)
    runs = [hook(box, "command-done", **failure(), **place) for _ in range(3)]
    assert runs[-1].is_quick and not any(run.text for run in runs)


def test_setup_adds_the_hook_to_an_earlier_installation(box):
    command("install", "claude-code", "--capture")
    file = box.user / ".claude/settings.json"
    current, earlier = (json.loads(file.read_text()) for _ in range(2))
    del earlier["hooks"]["PostToolUseFailure"], earlier["hooks"]["PostToolUse"][1]
    file.write_text(json.dumps(earlier))
    assert "An earlier release set it up" in box.run("doctor").stdout
    command("setup", "claude-code", "--yes")
    hooks = json.loads(file.read_text())["hooks"]
    assert all(
        hooks[name] == current["hooks"][name] for name in ("PostToolUse", "PostToolUseFailure")
    )
    command("uninstall", "claude-code")
    assert not file.exists() or "command-done" not in file.read_text()


def test_a_fix_is_published_only_in_a_persons_words(box):
    fixed(box)
    proposed = json.loads(command("lessons", "list", "--json"))
    [lesson] = [one for one in proposed if one["kind"] == "fix"]
    code = command("lessons", "accept", lesson["id"]).partition("[")[2].partition("]")[0]
    assert "quotes a session" in box.command("vault", "publish", code, fails=True)
    command("lessons", "accept", lesson["id"], "--text", "Light the pilot first.")
    assert "Wrote" in box.command("vault", "publish", code)


@pytest.mark.parametrize(
    ("step", "file", "text"),
    [
        ("make light", "Makefile", "light:\n"),
        ("npm run light", "package.json", '{"scripts": {"light": "x"}}'),
        ("npm run light", "apps/web/package.json", '{"scripts": {"light": "x"}}'),
        ("cd a/b/c && make -s light", "a/b/c/Makefile", "light:\n"),
    ],
)
def test_a_fix_whose_task_is_gone(box, step, file, text):
    path = write(box.workspace / file, text)
    indexed(Claude(box).asked("Fire").runs("fire", FLAME).runs(step).runs("fire"))
    assert f"ran `{step}`" in fix()
    path.write_text(text.replace("light", "cool"))
    assert fix() == NOTHING


def test_a_package_managers_own_command_is_no_task(box):
    indexed(Claude(box).asked("Fire").runs("fire", FLAME).runs("npm ci").runs("fire"))
    assert "ran `npm ci`" in fix()


@pytest.mark.parametrize("edits", [False, True])
@pytest.mark.parametrize(
    ("line", "other"),
    [
        ("pytest -q test_kiln.py", "pytest -q test_glaze.py"),
        ("pytest -q test_kiln.py", "pytest -q test_kiln.py --collect-only"),
        ("python fire.py", "python cool.py"),
        ("uv run fire", "uv run cool"),
    ],
)
def test_a_pass_of_something_else_is_no_fix(box, line, other, edits):
    claude = Claude(box).asked("Fire").runs(line, "KeyError: 'cone'")
    indexed((claude.edits("notes.md") if edits else claude).runs(other))
    assert fix("KeyError: 'cone'") == NOTHING


def test_a_name_that_the_error_blames_may_be_swapped(box):
    error = "ERROR: Could not find a version that satisfies the requirement glase"
    indexed(Claude(box).asked("Go").runs("pip install glase", error).runs("pip install glaze"))
    assert "`pip install glaze` passed" in fix(error)
    assert "`pip install glaze` passed" in command("lessons", "list")
    assert fix(error.replace("glase", "clay")) == NOTHING


def test_a_fatal_message_is_no_assertion(box):
    error = "fatal: unable to auto-detect email address (got 'ada@kiln.(none)')"
    claude = Claude(box).asked("Commit").runs("git commit -m x", error)
    indexed(claude.runs("git config user.email ada@example.com").runs("git commit -m x"))
    assert "ran `git config user.email" in fix(error)


def test_a_misspelt_program(box):
    write(box.workspace / "kiln.py", "")
    error = "bash: line 1: pyton: command not found"
    indexed(Claude(box).asked("Go").runs("pyton kiln.py", error).runs("python kiln.py"))
    assert "`python kiln.py` passed" in fix(error)
