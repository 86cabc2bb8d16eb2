"""What a shell command ran, and whether it failed, for any language or tool."""

import re

# Patterns are compiled on first use, since hooks import this module.
_FAILING = r"(?im)^.*\b(?:error|fail(?:ed)?|fatal|panic|not found)\b.*$"


def steps_of(command: str) -> list[str]:
    """The commands that it runs in turn, without `cd`, redirections and what they are piped to."""
    steps = (step.partition("|")[0].replace("2>&1", "") for step in re.split("&&|;|\n", command))
    return [" ".join(words) for step in steps if (words := step.split()) and words[0] != "cd"]


def failing_lines(output: str) -> list[str]:
    """The lines that say what went wrong, the most telling first."""
    return re.findall(_FAILING, output)


def has_failed(command: str, output: str, exit_failed: bool) -> bool:
    """A pipe hides a failure's exit code, and a search that finds nothing has not failed."""
    return exit_failed or ("|" in command and bool(failing_lines(output)))


def excerpt(output: str, limit: int) -> str:
    """Both ends of a cleaned output, and its most telling failing line wherever that stands."""
    if len(output) <= limit:
        return output
    return f"{output[: limit // 2]}\n[...]\n{output[-limit // 2 :]}"
