import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from crystal_host.util.text import truncate

SOURCE = '''
    from typing import Annotated
    from pydantic import AfterValidator, BaseModel, Field

    class Page(BaseModel):
        size: int = 10
        names: list[str] = []

    def echo(
        content: str = "",
        tags: list[str] = [],
        count: Annotated[int, Field(le=9)] = 1,
        flag: bool = False,
        page: Page | None = None,
        pair: tuple[int, str] | None = None,
        either: int | list[int] = 0,
        json: Annotated[str, AfterValidator(str.strip), Field(max_length=3)] = "",
    ):
        """Echo."""
        return locals()

    def repeat(text: str, times: int):
        """Repeat."""
        return text * times
'''


@pytest.fixture(autouse=True)
def echo_set(box):
    box.add_set("echo", SOURCE)


@pytest.mark.parametrize(
    ("name", "sent", "received"),
    [
        ("tags", '["db"]', ["db"]),
        ("content", '["db"]', '["db"]'),
        ("tags", "db", ["db"]),
        ("tags", "", []),
        ("count", "3", 3),
        ("count", None, 1),
        ("flag", "True", True),
        ("page", '{"size": 2}', {"size": 2, "names": []}),
        ("page", {"size": None, "names": '["a"]'}, {"size": 10, "names": ["a"]}),
        ("pair", [1, "2"], [1, "2"]),
        ("content", "a\ud800", "a\ufffd"),
        ("json", "abc", "abc"),
    ],
)
def test_what_real_clients_send_is_accepted(box, name, sent, received):
    assert json.loads(box.ok("echo", wait_for_previous=True, **{name: sent}))[name] == received


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"tag": "a"}, "Unknown argument 'tag'. Did you mean 'tags'?"),
        ({"count": "many"}, "count must be a valid integer."),
        ({"count": 10}, "count must be less than or equal to 9."),
        ({"count": float("nan")}, "Send finite numbers."),
        ({"tags": '["cut'}, "tags must be a valid list."),
        ({"tags": ["a", 1]}, "tags[1] must be a valid string."),
        ({"page": {"size": "x"}}, "page.size must be a valid integer."),
        ({"either": {}}, "either must be a valid integer. either must be a valid list."),
        ({"json": "abcd"}, "json exceeds 3 characters."),
        ({"content": "x" * 2_000_001}, "exceed 2,000,000 characters"),
        ({"tags": json.loads("[" * 200 + "]" * 200)}, "levels deep"),
    ],
)
def test_bad_arguments_are_refused_in_plain_words(box, arguments, message):
    assert message in box.error("echo", **arguments)


def test_a_missing_argument_is_named(box):
    assert box.error("repeat", text="a") == "times is required."


def test_long_output_is_cut_between_characters(box):
    box.configure(maxOutputChars=101)
    reply = box.ok("repeat", text="😀", times=200_000)
    assert reply == "😀" * 50 + "\n[truncated to 101 characters]"


@given(st.text("aé😀\n", max_size=12), st.integers(1, 12))
def test_truncation_keeps_the_longest_prefix_that_fits(text, limit):
    prefixes = (text[:end] for end in range(len(text), -1, -1))
    kept = next(one for one in prefixes if len(one.encode("utf-16-le")) <= 2 * limit)
    note = "" if kept == text else f"\n[truncated to {limit} characters]"
    assert truncate(text, limit) == kept + note


def test_a_blank_that_has_no_meaning_is_absent(box):
    blanks = dict.fromkeys(["id", "code", "supersedes", "type", "importance", "status"], "")
    saved = box.call("remember", title="Tabs", content="We indent with tabs.", json=True, **blanks)
    assert saved.data["importance"] == 3
    assert "Tabs" in box.ok("recall", query="tabs", id=" ", ids=[], limit="", json="")
    assert "Created" in box.ok("task-write", title="Indent", id="", parent_id="", priority="")


def test_a_model_that_fills_every_argument_erases_nothing(box):
    task = box.call("task-write", title="Child", description="Kept", tags=["a"], json=True).data
    fillers = {"title": "", "description": "", "phase": "", "tags": [], "priority": 0}
    reply = box.ok("task-write", id=task["id"], comment="Begun", **fillers)
    assert reply.endswith("— comment.")
    assert "Tags: a\n\nKept" in box.ok("task-read", id=task["id"], query="", limit=0, code="")


def test_a_blank_that_is_meant_still_clears_and_a_wrong_value_is_still_refused(box):
    id = box.ok("save_memory", agent="a", kind="risk", title="T", content="C", status="open")[-36:]
    box.ok("update_memory", id=id, status="")
    assert "status:" not in box.ok("read_record", id=id)
    assert "id is required" in box.error("read_record", id="", offset="")
    assert "limit must" in box.error("recall", id="", limit="many")
    assert "limit must" in box.error("recall", limit=0)
