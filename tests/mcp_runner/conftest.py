import pytest

from mcp_runner.link_support import Link, is_gone, until


@pytest.fixture
def link(box):
    opened = Link(box)
    yield opened
    if opened.server:
        opened.server.close()
    until(lambda: all(is_gone(start["pid"]) for start in opened.received("start")))
