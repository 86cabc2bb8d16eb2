"""What a shell command ran, whether it failed, and which line says why."""

import pytest

from crystal_agents.commands import excerpt, failing_lines, has_failed, purpose_of, steps_of


@pytest.mark.parametrize(
    ("command", "steps"),
    [
        ("cd api && make fmt && make test 2>&1 | tail -5", ["make fmt", "make test"]),
        ("pytest -k 'a|b; c' >log 2>/dev/null || true", ["pytest -k 'a|b; c'"]),
        ('echo "a \\" && b"; CI=1 make', ['echo "a \\" && b"', "CI=1 make"]),
        ("cat > a.py <<'EOF'\nit's; rm x\nEOF\npython a.py", ["cat", "python a.py"]),
        ("# it's slow\n(cd web; npm \\\n  test) |& tee log", ["npm test"]),
        ("for f in a b; do wc $f; done", ["wc $f"]),
        ("ruff check $(git ls-files | grep py) &>log", ["ruff check $(git ls-files | grep py)"]),
        ("make |\n  tail", ["make"]),
        ("make # it's slow\nfind . -exec wc {} \\;", ["make", "find . -exec wc {} \\;"]),
        ("diff <(ls a) <(ls b) && (make) >log", ["diff <(ls a) <(ls b)", "make"]),
        ("python -c '\nprint(1 << n)\n'\nmake", ["python -c ' print(1 << n) '", "make"]),
        ("cat > a <<EOF\nmake, but cut sh", ["cat"]),
        ("", []),
    ],
)
def test_steps(command, steps):
    assert steps_of(command) == steps


# The most telling line is marked with a star.
FAILURES = {
    "pytest": "test_a.py F\n    def test_grind():\n>       assert 1 == 2\n*E   assert 1 == 2\n"
    "test_a.py:3: AssertionError\nFAILED test_a.py::test_grind\n=== 1 failed, 3 passed in 1s ===",
    "python a.py": 'Traceback (most recent call last):\n  File "a.py", line 1\n*KeyError: 3',
    "mypy .": "a.py:1: note: see this\n*a.py:3: error: Not defined\nFound 1 error in 1 file",
    "npx tsc": "*src/a.ts(3,1): error TS2304: Cannot find name 'rye'.",
    "npx eslint .": "/a.js\n*  3:1  error  'rye' is not defined  no-undef\n✖ 1 problem (1 error)",
    "npx jest": "FAIL src/a.test.ts\n*    TypeError: rye is null\nTests: 1 failed, 2 total",
    "npm run bake": '*npm error Missing script: "bake"\nnpm error A complete log is in a.log',
    "cargo build": "warning: unused\n*error[E0425]: no value\nerror: could not compile `a`",
    "cargo test": "test a ... FAILED\nthread 'a' panicked at src/a.rs:3:5:\n"
    "*assertion `left == right` failed\ntest result: FAILED. 2 passed; 1 failed",
    "go build": "# mill\n*./a.go:3:2: undefined: rye",
    "go test": "Error: logged\n--- FAIL: TestA (0s)\n*    a_test.go:9: 3 sacks\nFAIL\nok  \tmill/b",
    "make": "*a.c:3:1: error: expected ';'\nmake: *** [Makefile:2: all] Error 1",
    "make test": "3 passed\n*make: *** [Makefile:2: test] Error 1",
    "bun test": " 7 pass\n* 2 fail",
    "bun run lint": '*Found 1 error.\nerror: script "lint" exited with code 1',
    "dotnet build": "    0 Warning(s)\n*    1 Error(s)",
    "dotnet test": "*Failed!  - Failed:     1, Passed:     4",
    "dotnet test pt": "*Com falha! \u2013 Com falha:  6, Aprovado:  21, Ignorado:  0, Total:  27",
    "dotnet test de": "*Fehler!  - Fehler: 1, erfolgreich: 4, übersprungen: 0, gesamt: 5",
    "git push": "*fatal: The current branch has no upstream branch.",
    "git merge rye": "*CONFLICT (content): Merge conflict in a.py\nAutomatic merge failed",
    "git log rye": "*fatal: ambiguous argument 'rye'",
    "cat rye": "*cat: rye: No such file or directory",
    "bake": "*bash: line 1: bake: command not found",
}


@pytest.mark.parametrize("command", FAILURES)
@pytest.mark.parametrize("hiding", [" 2>&1 | tail -20", " || true", "; echo done"])
def test_a_hidden_failure_and_its_telling_line(command, hiding):
    lines = FAILURES[command].splitlines()
    output = "\n".join(line.removeprefix("*") for line in lines)
    assert has_failed(command + hiding, output, exit_failed=False)
    assert failing_lines(output)[0] == next(line[1:].strip() for line in lines if line[0] == "*")


@pytest.mark.parametrize(
    ("command", "output", "exit_failed"),
    [
        ("git log --oneline | head", "1a2b3c4 Fix the error\nfatal: is now handled", False),
        ("cat ci.log | grep -i error", "a.c:3:1: error: expected ';'", False),
        ("gh pr view 3 | head", "FAIL: test_grind", False),
        ("git -C api diff | head", "+raise ValueError: x\n-FAILED", False),
        ("pytest -s | tail", "ValueError: logged\ntest_error PASSED\n== 3 passed in 1s ==", False),
        ("cargo test | tail", "test result: ok. 3 passed; 0 failed", False),
        ("dotnet test | tail", "Bestanden! - Fehler: 0, erfolgreich: 4, über: 0, gesamt: 4", False),
        ("bun test | tail", "error: logged\n 7 pass\n 0 fail", False),
        ("make | tail; grep -rn rye .", "mill.cs:3:    var rye = 1;", False),
        ("make | tail", "a.c:3:1: warning: unused\n0 errors", False),
        ("pytest -k 'a|b'", "Error: logged", False),
        ("grep -rn rye src", "", True),
        ("make test 2>&1 | grep FAIL", "", True),
        ("cd api && diff a b", "1c1\n< error\n> rye", True),
    ],
)
def test_what_has_not_failed(command, output, exit_failed):
    assert not has_failed(command, output, exit_failed)


def test_an_action_counts_after_many_options():
    assert purpose_of("xcodebuild -project Mill.xcodeproj -scheme Mill -sdk macosx test") == "test"


def test_an_exit_code_needs_no_words():
    assert has_failed("grep -q rye a && make", "", exit_failed=True)
    assert has_failed("grep rye a", "grep: a: No such file or directory", exit_failed=True)


def test_an_excerpt_holds_the_failing_line():
    passing = "ok  mill/part\n" * 200
    short = excerpt(f"first\n{passing}a.c:3:1: error: no rye\n{passing}last", 300)
    assert len(short) <= 300
    assert short.startswith("first") and "error: no rye" in short and short.endswith("last")
