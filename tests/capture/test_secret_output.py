"""No output is kept of a command that prints the environment or a file of credentials."""

import pytest

from capture.agents import Claude, files_holding, listed, turn_on
from capture.test_readers import PRINTED, append, claude_call, lay_out, read
from crystal_agents.secret_output import without_credentials, without_variables

PRINTING = [
    "cat .env && npm start",
    "env",
    "for f in .env*; do cat $f; done",
    'find . -name ".env*" -exec cat {} +',
    "ls .env* | xargs cat",
    "node -p process.env",
    "jq -n env",
    """python -c 'import os; print(os.getenv("STRIPE_SECRET"))'""",
    "cat /run/secrets/db_password",
    "cat ~/.cache/huggingface/token",
    "pass work/db",
    "bw get password db",
    "CI=1 /usr/bin/env 2>&1 | sort; make",
    "printenv APP_KEY && make",
    "set | grep APP",
    "export -p",
    "Get-ChildItem Env: | Format-List",
    r"type C:\shop\.env.local",
    "sudo -u app env",
    "docker compose exec web env",
    "docker container inspect web",
    "docker compose -f prod.yml config",
    "kubectl -n shop get secret/db -o yaml",
    "gh auth token",
    r"& 'C:\Program Files\GitHub CLI\gh.exe' auth token",
    "grep -E 'KEY|URL' api/.env.production",
    "(cd api; head -n 5 '.env') && make",
    "sed -n 1,9p ~/.aws/credentials",
    'cat "${HOME}/.npmrc"',
    "cat .env* 2>/dev/null",
    "git show HEAD:prod.env",
    r"tr '\0' '\n' < /proc/1/environ",
    "bash -lc 'cd api && cat .env; make'",
    "ssh box \"sh -c 'env | sort'\"",
    'echo "now: $(cat .env)"',
    "echo $APP_KEY; make",
    "node -e 'console.log(process.env)'",
    f"make {'target ' * 100}|| cat .env",
]
HARMLESS = [
    "env FOO=1 pytest",
    "set -e; make",
    "for f in *.py; do cat $f; done",
    "jq .env package.json",
    "source .env && for p in api web; do make -C $p test | tail; done",
    "docker compose --env-file .env run web pytest -k 'retry for upload' | tail",
    "uv run pytest -k env",
    "export FOO=1 && make",
    "source .env && make",
    "export $(cat .env | xargs) && make",
    "cat .env.example .env.local.example",
    "cp .env.example .env && make",
    "cat defaults >> .env && make",
    "grep -q APP_KEY .env && make",
    "grep -rn process.env src && make",
    "docker compose --env-file .env up | tail",
    "python -m venv env",
    "uv run pytest tests/env",
    "git commit -m 'cat .env'",
    "ssh -i ~/.ssh/id_rsa box make",
    "kubectl get pods",
]


def kept_output(box, command):
    transcript = lay_out(box, "claude-code.answer")
    call = {"command": f"{command}\nmake"}
    append(transcript, *claude_call("Bash", call, "Exit code 1\nA=b", failed=True))
    return read(transcript).thread.failures[-1].output


@pytest.mark.parametrize("command", PRINTING)
def test_the_output_is_dropped(box, command):
    assert kept_output(box, command) == ""


@pytest.mark.parametrize("command", HARMLESS)
def test_the_output_is_kept(box, command):
    assert kept_output(box, command) == "A=b"


@pytest.mark.parametrize("client", ["claude-code", "codex", "gemini"])
def test_every_reader_keeps_the_failure_without_its_output(box, client):
    command = "cat .env; sh test_upload.sh"
    progress = read(lay_out(box, f"{client}.kill", changes={"sh test_upload.sh": command}))
    assert progress.thread.failures[-1].command == command
    assert PRINTED not in str(progress.thread.failures)


def test_no_file_of_the_home_holds_it(box):
    turn_on(box)
    agent = Claude(box).asked("Start it").runs("cat .env && npm start", "APP_KEY=marmalade")
    agent.hook("turn-end")
    assert listed() and files_holding(box, "npm start") and not files_holding(box, "marmalade")


def test_a_verdict_beside_a_variable_stays():
    printed = "FAILED t[LOG_LEVEL=debug] - AssertionError\nRESULT=FAILURE!!"
    assert without_variables(printed) == printed.replace("debug", "...")


def test_an_edit_of_credentials_in_place_is_only_named():
    command = "sed -i 's/changeme/marmalade/' .env"
    assert without_credentials(command) == "[a command that wrote to .env]"


def test_no_variables_value_is_kept_whatever_printed_it(box):
    turn_on(box)
    printed = "+ APP_SALT=marmalade\n{\n  APP_PEPPER: 'marmalade',\n}\nERR_NO_PORT: it is taken"
    printed = f"+ SALT=marmalade\n./.env:2:dbpw=marmalade\n{printed}"
    Claude(box).asked("Start it").runs("./start.sh", printed).hook("turn-end")
    assert files_holding(box, "ERR_NO_PORT: it is taken") and not files_holding(box, "marmalade")
