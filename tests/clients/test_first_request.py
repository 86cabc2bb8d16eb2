"""After `setup`, a client's very first request has our tools, however slowly the server loads."""

import pytest

from support import write

# Once the file exists, no server can load this set. Only the front can still name its tool.
STALLING = """
import os, sys, time

while "serve" in sys.argv and os.path.exists({stall!r}):
    time.sleep(0.05)

def water_the_ferns() -> str:
    "Water them."
    return "done"
"""


@pytest.mark.parametrize(
    ("client", "program"), [("claude-code", "claude"), ("codex", "codex"), ("gemini", "gemini")]
)
def test_the_first_request_has_the_tools_of_a_server_still_loading(box, clients, client, program):
    stall = box.root / "stall"
    box.add_set("ferns", STALLING.format(stall=str(stall)))
    box.configure(settings={"vault": {"semantic": False}})
    box.run("setup", client, "--yes", cwd=box.user)
    write(stall, "")
    try:
        assert "water_the_ferns" in getattr(clients, program)("Carry on.").opening
    finally:
        stall.unlink()
