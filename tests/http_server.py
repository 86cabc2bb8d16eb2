"""A real `serve --http` on loopback, with a home of its own."""

import re
import subprocess
from contextlib import contextmanager

from support import COMMAND, eventually


@contextmanager
def serving(far):
    """Serve the sandbox `far`, which needs a token, and set `far.url`."""
    command = [*COMMAND, "serve", "--http", "0"]
    with (
        far.server_log.open("w") as log,
        subprocess.Popen(command, cwd=far.workspace, env=far.environment(), stderr=log) as process,
    ):
        try:
            announced = eventually(lambda: re.search(r"http://\S+/mcp", far.server_log.read_text()))
            far.url = announced[0]
            yield far
        finally:
            process.kill()
            far.close()
