import os
import re
import subprocess
import sys
from http.cookiejar import CookieJar
from urllib.request import HTTPCookieProcessor, ProxyHandler, build_opener

import pytest

from support import COMMAND


@pytest.fixture
def scratch(box):
    (folder := box.root / "scratch").mkdir()
    return dict.fromkeys(("TMPDIR", "TEMP", "TMP"), str(folder))


def test_the_second_agent_is_briefed_and_recalls_and_nothing_is_left(box, scratch):
    done = box.run("demo", env=scratch)
    briefing, handoff, recalled = done.stdout.split("codex starts later")[1].split("\n> ")[1:]
    assert 'call read_handoff with agent="codex"' in briefing
    assert "Backoff is in upload.py" in handoff
    assert re.search(r"#1 .* needs the fake clock", recalled)
    assert "ran `python -m emulator --detach`" in done.stdout.partition("is told the fix")[2]
    assert done.stderr == "" and "[unchecked]" not in done.stdout
    assert not box.home.exists() and not os.listdir(scratch["TMP"])


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no SIGTERM to catch")
def test_the_dashboard_shows_the_result_until_it_is_stopped(box, scratch):
    environment = box.environment({**scratch, "BROWSER": "true"})
    command = [*COMMAND, "demo", "--dashboard"]
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as demo:
        try:
            link = next(line for line in demo.stdout if line.startswith("http://127.0.0.1"))
            browser = build_opener(ProxyHandler({}), HTTPCookieProcessor(CookieJar()))
            assert "Retry uploads with backoff" in browser.open(link.strip()).read().decode()
        finally:
            demo.terminate()
    assert demo.returncode == 0 and not os.listdir(scratch["TMP"])
