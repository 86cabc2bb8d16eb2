"""Finding the id of a request that cannot be parsed."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from crystal_host.front.malformed import refusal

ID_FIRST = '{"jsonrpc":"2.0","id":7,"method":"tools/call","params":{"arguments":{"id":3,"a":%s}}}'
ID_LAST = '{"method":"tools/call","params":{"arguments":{"id":3,"a":%s}},"jsonrpc":"2.0","id":7}'
FAULTS = ['"a\tb"', r'"\ud83d"', '"\udc80"', r'"C:\users"', '"5" disk"', "'a'", "[1,]", "9" * 5000]


@pytest.mark.parametrize("request_text", [ID_FIRST, ID_LAST], ids=["first", "last"])
@pytest.mark.parametrize("fault", [*FAULTS, "[" * 5000 + "]" * 5000], ids=lambda f: ascii(f[:9]))
def test_the_error_has_the_id_of_the_request(request_text, fault):
    error = refusal(request_text % fault)
    assert (error["id"], error["error"]["code"]) == (7, -32700)


@pytest.mark.parametrize("depth", [198, 5000, 200_000])
def test_deep_nesting_is_named_whatever_python_could_parse(depth):
    assert "nested too deeply" in refusal(ID_LAST % ("[" * depth + "]" * depth))["error"]["message"]
    assert refusal(ID_LAST % ("[" * 197 + "]" * 197)) is None


def test_an_id_that_is_itself_faulty_is_sent_back_as_it_came():
    assert refusal(r'{"id":"\ud83d","method":"ping"}')["id"] == "\ud83d"
    assert refusal('{"id":"a\tb","method":"ping"}')["id"] == "a\tb"


def test_a_broken_notification_or_response_gets_no_reply():
    assert refusal('{"method":"notifications/x","params":{"id":3,"a":"\t"}}') is None
    assert refusal('{"id":1,"result":{"a":"\t"}}') is None


@given(st.text(), st.integers(0, 200), st.sampled_from([ID_FIRST, ID_LAST]))
def test_sound_requests_pass_and_cut_ones_never_get_an_argument_as_id(text, length, request_text):
    line = request_text % json.dumps(text)
    assert refusal(line) is None
    assert (refusal(line[:length]) or {"id": 7})["id"] == 7


@given(st.text('{}[]":,\\ id7\t'))
def test_any_text_is_refused_or_passed_without_raising(text):
    assert (error := refusal(text)) is None or error["id"] is not None
