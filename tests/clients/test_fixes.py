"""After `setup` alone, a fix that one brand's agent found reaches another's."""

import json

import pytest

from clients.steps import Say, Shell
from support import write

SCRIPT = """[ -e lit ] && exec echo fired
echo "error: the pilot flame of the kiln is out" >&2
exit 3
"""


@pytest.mark.parametrize(
    ("finder", "agent", "command"),
    [
        ("codex", "claude-code", "sh fire.sh"),
        ("gemini", "claude-code", "sh fire.sh 2>&1 | tail -3"),
        ("claude-code", "codex", "sh fire.sh"),
        ("claude-code", "gemini", "sh fire.sh"),
    ],
)
def test_a_fix_crosses_brands_and_is_told_once(box, clients, finder, agent, command):
    clients.setup(finder, agent)
    write(box.workspace / "fire.sh", SCRIPT)
    fire = Shell("sh fire.sh")
    clients.ask(finder, "Fire the kiln", fire, Shell("touch lit"), fire, Say("It fires."))
    (box.workspace / "lit").unlink()

    session = clients.ask(agent, "Fire the kiln again", Shell(command), Shell(command))

    _, *hints = json.dumps(session.requests[-1]).split("an error like this was fixed")
    assert len(hints) == 1 and "ran `touch lit`" in hints[0]
