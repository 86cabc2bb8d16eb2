"""A server's list of tools: its pages, and single tools that are malformed."""

import json

import pytest

from mcp_runner.adding import Listing, listed, tool
from support import write

A, B = tool("a"), tool("b")


@pytest.mark.parametrize(
    "bad",
    [
        tool("bad", inputSchema={}),
        tool("bad", inputSchema={"type": "string"}),
        tool("bad", inputSchema={"type": "object", "required": True}),
        tool("bad", outputSchema=[]),
        tool("bad", description=7),
        tool("bad", annotations={"readOnlyHint": "perhaps"}),
        {"name": "bad"},
        "bad",
    ],
)
def test_a_malformed_tool_is_named_and_the_others_work(box, bad):
    box.configure(approval="full")
    assert "The tool 'bad' is left out" in Listing(box, A, bad, B).add()
    assert list(listed(box)) == ["a", "b"]
    box.ok("b")


def test_adding_counts_the_tools_that_are_served_and_names_a_twin(box):
    shown = Listing(box, tool("get-x"), tool("get_x"), tool("a.b")).add()
    assert "with 1 tool(s)" in shown and "'get_x' of 'demo' is left out" in shown
    assert list(listed(box)) == ["get-x"] and "prefix" not in str(box.host.problems())


@pytest.mark.parametrize(
    "pages",
    [
        {"null": {"tools": [A], "nextCursor": ""}, '""': {"tools": [B]}},
        {
            "null": {"tools": [A], "nextCursor": " 0"},
            '" 0"': {"tools": [], "nextCursor": "x"},
            '"x"': {"tools": [B], "nextCursor": None},
        },
        {cursor: {"tools": [A, B], "nextCursor": ""} for cursor in ["null", '""']},
        {"null": {"tools": [A, B], "nextCursor": ""}, '""': {"code": -32602, "message": "Bad"}},
    ],
    ids=["empty cursor", "empty page", "empty means the end", "empty is refused"],
)
def test_every_page_is_read_once(box, pages):
    server = Listing(box)
    write(server.file, json.dumps(pages))
    server.add()
    assert list(listed(box)) == ["a", "b"]
