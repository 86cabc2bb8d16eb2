"""Which commands print the environment or credentials. Redaction is not trusted with that."""

import os
import re
from collections.abc import Iterator
from functools import lru_cache

from crystal_agents.shell_edits import shell_edits
from crystal_host import names_credentials

MAX_NESTING = 4
MAX_WRAPPER_WORDS = 30

# Unlike `shell`, this also takes apart what is in brackets, backticks and here-documents.
_TOKEN = (
    r"""(?>(?:\$\{\w++\}|\\["'\\]|[^\s;&|(){}`<>"']|"(?>(?:[^"\\]++|\\[\s\S])*)"|'[^']*+')+)"""
    r"|>+|[\n;&|(){}`<]"
)
_REDIRECTION = re.compile(r"\d?>&[\d-]|\\\r?\n")
# The command in the brackets prints to the shell, and not to the transcript.
_LOADING = re.compile(r"""\b(?:export|env|eval) "?\$\([^()]*+\)""")
_BEFORE_A_PROGRAM = re.compile(r"\w+=.*|-.*|then|do|else|if|!|env|command|exec|time|builtin")
# These run the command that follows some arguments of their own.
_WRAPPERS = re.compile(
    r"sudo|doas|ssh|timeout|xargs|wsl|cmd|npx|dotenv|direnv|(?:\S+ ){1,6}(?:exec|run)\b"
)
_TAKES_A_VALUE = re.compile(r"-[km]|--(?:mode|filter|grep)")
_RUNS_A_SCRIPT = re.compile(r"(?:ba|z|da|k|fi)?sh|pwsh|powershell|cmd|ssh|su|eval")
_PRINTS_SECRETS = re.compile(
    r"""(?x) (?: (?:env|set|export|export[ ]-p|(?:declare|typeset)(?:[ ]-[px]+)*|env[ ]-0)$
    | printenv | (?:get-childitem|get-item|gci|gi|dir|ls)[ ](?:-path[ ])?env:\S*
    | (?:docker|podman)[ ](?:\w+[ ])?inspect | (?:docker|podman)[ -]compose[ ](?:.*[ ])?config
    | (?:kubectl|oc)[ ](?:.*[ ])?(?:get[ ](?:.*[ ,])?secrets?(?:[/,]\S*)?|config[ ]view
                                  |create[ ]token)
    | (?:gh|glab)[ ]auth[ ](?:token|status[ ].*(?:-t|--show-token)) | git[ ]credential[ ]fill
    | gcloud[ ].*(?:print-\w+-token|versions[ ]access) | helm[ ]get[ ](?:values|all|manifest)
    | aws[ ].*(?:get-secret-value|get-parameters?\S*|get-login-password|get-session-token
                |assume-role|export-credentials|configure[ ]get|create-access-key)
    | az[ ].*(?:get-access-token|secret[ ]show|keys[ ]list) | vault[ ](?:read|kv[ ]get)
    | heroku[ ](?:config(?::get)?|auth:token) | doppler[ ]secrets | op[ ](?:read|item[ ]get)
    | gpg[ ](?:-d|--decrypt) | (?:bw|rbw)[ ](?:get|list) | secret-tool[ ]lookup | keyring[ ]get
    | railway[ ]variables | netlify[ ]env:(?:get|list) | infisical[ ](?:secrets|export)
    | jq[ ](?:-\S+[ ])*\$?env\S* | node[ ](?:-p|--print)[ ]process\.env\S*
    | (?:go)?pass[ ](?:show|\S+/\S+) | sops[ ](?:-d|--decrypt|decrypt)
    | ansible-vault[ ]view | terraform[ ]output
    | security[ ]find-\w+-password | systemctl[ ]show-environment | \S*rails[ ]credentials:show
    | (?:echo|printf|write-output)[ ].*\$[{\w:]{0,60}(?:key|token|secret|pass|_url|dsn)\S*
    )(?:[ ]|$)"""
)
_READERS = re.compile(
    r"z?cat|bat|tac|nl|less|more|head|tail|cut|sort|uniq|tr|diff|strings|xxd|od|hexdump|base64"
    r"|paste|column|type|get-content|gc|show"
)
# Their first argument is a pattern or a program.
_FILTERS = re.compile(r"[ef]?grep|rg|ag|sed|g?awk|[jy]q|select-string|sls|findstr")
_SILENT = re.compile(r"(?:[ef]?grep|rg) (?:.* )?(?:-[a-z]*q[a-z]*|--quiet) |sed -i")
# Tools may be given these, so the path fence does not list them.
_LIKELY_CREDENTIALS = re.compile(
    r"(?:\.env|\.env\.?\*|\.envrc|\.env[-_]\w+|\.tfstate|wp-config\.php|rclone\.conf|\.dev\.vars|\.my\.cnf|/environ|\.pem|\.key|\.tfvars"
    r"|\b(?:secrets?|credentials)\.(?:json|ya?ml|toml)|/run/secrets/.{1,200}|/\.[\w/.-]{1,200}/token)$"
)
# `APP_SALT=x` anywhere, `SALT=x` ending a line, or an indented `APP_SALT: x` as in an object.
_VARIABLE = re.compile(
    r"""(\b[A-Z][A-Z\d]*+_\w++=(?!=)|(?<!\S)[A-Z]{3,}+=(?=\S{8,}+$)(?![A-Z\W]++$)"""
    r"""|^[ \t]++["']?[A-Z][A-Z\d]*+_\w++["']?: )(?:[^\s\]]++(?=\] - )|.+)""",
    re.MULTILINE,
)
_MAY_NAME_A_VARIABLE = re.compile(r"[_=](?<=[A-Z\d].)")
# What a search prints: a file, and then one of its lines.
_FOUND_IN_A_FILE = re.compile(r"(?m)^([^\s:]{1,300}+):.+")
# The files reach a reader through a loop, `find` or `xargs`.
_HANDS_FILES_ON = re.compile(r"\b(?:for|xargs) | -exec(?:dir)? ")
_FILE_IN_DIFF = re.compile(r"(?m)^(diff --git \S++ (\S++)).*+\n(?>(?:(?!diff --git ).*+\n|.++\Z)*)")
_CODE_THAT_PRINTS = re.compile(
    r"(?:print|log|dumps|stringify)\((?:dict\()?(?:os\.environ|process\.env)[),]"
    r"|(?:print|log)\((?:os\.getenv|os\.environ|process\.env)[^)]{0,60}(?:key|token|secret|pass|salt)"
    r"""|::getenvironmentvariables|(?:open|readfilesync)\(\\?["']\.env\\?["']"""
)


def without_variables(output: str) -> str:
    """Any command may print the environment, so no value of such a variable is kept."""
    output = _FILE_IN_DIFF.sub(_unless_credentials, output)
    if "=" in output:
        output = _FOUND_IN_A_FILE.sub(_unless_found_in_credentials, output)
    return _VARIABLE.sub(r"\1...", output) if _MAY_NAME_A_VARIABLE.search(output) else output


def without_credentials(command: str) -> str:
    """A command that writes a file of credentials spells them out, so only the file is named."""
    edits = shell_edits(command, "/", failed=False)
    written = (edit.path for edit in edits if edit.added_lines or re.search("sed |perl ", command))
    path = next(filter(holds_credentials, written), None)
    return f"[a command that wrote to {os.path.basename(path)}]" if path else command


def _unless_credentials(file_in_diff: re.Match[str]) -> str:
    return f"{file_in_diff[1]}\n" if holds_credentials(file_in_diff[2]) else file_in_diff[0]


def _unless_found_in_credentials(line: re.Match[str]) -> str:
    return f"{line[1]}:..." if "=" in line[0] and holds_credentials(line[1]) else line[0]


@lru_cache(1024)
def holds_credentials(path: str) -> bool:
    return names_credentials(path) or bool(_LIKELY_CREDENTIALS.search(path))


@lru_cache(256)
def prints_secrets(command: str, nesting: int = 0) -> bool:
    command = _REDIRECTION.sub(" ", _LOADING.sub("x", command.lower()))
    if _CODE_THAT_PRINTS.search(command):
        return True
    if _HANDS_FILES_ON.search(command) and _lists_credentials_for_a_reader(command):
        return True
    for words in _simple_commands(command):
        if _reads_credentials(words) or any(map(_PRINTS_SECRETS.match, _commands_run(words))):
            return True
        has_script = any(_RUNS_A_SCRIPT.fullmatch(_program(word)) for word in words)
        scripts = (word for word in words if "$(" in word or (has_script and " " in word))
        if nesting < MAX_NESTING and any(prints_secrets(text, nesting + 1) for text in scripts):
            return True
    return False


def _simple_commands(command: str) -> Iterator[list[str]]:
    """The words of each, without their quotes and without the file that it writes to."""
    words: list[str] = []
    previous = ""
    for token in [*re.findall(_TOKEN, command), "\n"]:
        if token in "\n;&|(){}`":
            yield words
            words = []
        elif not (token.startswith(">") or previous.startswith(">")):
            words.append(re.sub(r"""(["'])(.*?)\1""", r"\2", token, flags=re.DOTALL))
        elif words[-1:] == ["2"]:
            words.pop()
        previous = token


def _commands_run(words: list[str]) -> Iterator[str]:
    """The command itself, and whatever it may start, as `sudo -u app env` starts `env`."""
    words = words[:MAX_WRAPPER_WORDS]
    is_wrapped = False
    for place, word in enumerate(words):
        # Among a wrapper's arguments, `tests/env` is a folder.
        program = word if is_wrapped and not word.startswith("/") else _program(word)
        line = " ".join([program, *words[place + 1 :]])[:1000]
        # In `pytest -k env`, it is an option's value.
        if not (place and _TAKES_A_VALUE.fullmatch(words[place - 1]) and line == "env"):
            yield line
        is_wrapped = is_wrapped or bool(_WRAPPERS.match(line))
        if not (is_wrapped or _BEFORE_A_PROGRAM.fullmatch(word)):
            return


def _reads_credentials(words: list[str]) -> bool:
    for place, word in enumerate(words):
        is_filter = _FILTERS.fullmatch(_program(word))
        if is_filter or word == "<" or _READERS.fullmatch(_program(word)):
            if _SILENT.match(" ".join(words[place:])[:1000]):
                return False
            files = words[place + 1 :]
            if is_filter and (pattern := next((w for w in files if w[:1] != "-"), None)):
                files.remove(pattern)
            # As in `HEAD:.env` and `--include=.env`.
            paths = (re.split("[=:]", file)[-1] for file in files if "exclude" not in file)
            return any(map(holds_credentials, paths))
    return False


def _lists_credentials_for_a_reader(command: str) -> bool:
    commands = list(filter(None, _simple_commands(command)))
    listed = (word for words in commands if words[0] in ("for", "find", "ls") for word in words)
    has_reader = any(_READERS.fullmatch(word) for words in commands for word in words)
    return has_reader and any(map(holds_credentials, listed))


def _program(word: str) -> str:
    return re.split(r"[/\\]", word)[-1].removesuffix(".exe")
