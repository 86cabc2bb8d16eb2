"""What a record says of its token, whose user-wide memories are whose, and a token's repos."""

import pytest

from crystal_host import Caller, Remote
from vault.helpers import ALL_FEATURES, ID, configure, hand, save

pytestmark = pytest.mark.both_backends

ANN, BOB = (Caller(remote=Remote(name, False, True, "shop")) for name in ("ann", "Ann"))
SHOP_ONLY = Caller(remote=Remote("ci", False, False, repos=("shop",)))


@pytest.fixture(autouse=True)
def settings(box):
    configure(box, features=ALL_FEATURES, semantic=False)


def remember(box, caller, title, **more):
    reply = box.ok("remember", caller=caller, title=title, content=f"{title}, always.", **more)
    return ID.search(reply)[0]


def test_a_record_names_its_tokens_and_search_does_not(box):
    forged = "Tabs\ncreated_by_token: ci"
    key = save(box, forged, "Body", caller=ANN, status=forged)
    box.ok("update_memory", caller=SHOP_ONLY, id=key, title="Spaces", status="open")
    assert "created_by_token: ann\nupdated_by_token: ci\n" in box.ok("read_record", id=key)
    assert "Created by token: ann\nUpdated by token: ci\n" in box.ok("recall", id=key)
    assert key not in box.ok("search_memory", caller=ANN, query="ann")
    box.ok("update_memory", id=key, title="Changed on the server")
    shown = box.ok("read_record", id=key)
    assert "created_by_token: ann" in shown
    assert "updated_by_token" not in shown


def test_user_wide_memories_follow_their_holder_and_nobody_else(box):
    key = remember(box, ANN, "Zebra stripes", is_global=True)
    trashed = save(box, "Zebra trash", caller=ANN, namespace="user")
    box.ok("forget_record", caller=ANN, id=trashed)
    box.ok("update_companion", caller=ANN, namespace="user", threads="Zebra threads")
    elsewhere = Caller(remote=Remote("ann", False, False, repos=("till",)))
    assert "[user-wide]" in box.ok("recall", caller=elsewhere, query="stripes")
    assert "Zebra stripes" in box.ok("agent-context", caller=elsewhere)
    assert 'in "namespace:user"' in box.ok("remember", caller=elsewhere, id=key, importance=5)

    before = box.ok("read_record", id=key)
    for stranger in (BOB, SHOP_ONLY):
        for tool, arguments in [
            ("recall", {"query": "stripes", "all_repos": True}),
            ("recall", {"repo": "namespace:user-of:ann"}),
            ("agent-context", {}),
            ("list_contexts", {"namespace": "user"}),
            ("get_companion", {"namespace": "user"}),
            ("get_companion", {"namespace": "user-of:ann"}),
            ("read_record", {"id": key}),
            ("remember", {"id": key, "importance": 1}),
            ("forget_record", {"id": key}),
            ("restore_record", {"id": trashed}),
        ]:
            assert "Zebra" not in box.call(tool, stranger, **arguments).text, tool
        planted = {"agent": "me", "title": "Planted", "content": "x", "namespace": "user-of:ann"}
        assert "cannot write to" in box.error("save_context", caller=stranger, **planted)
    assert box.ok("read_record", id=key) == before
    assert "restored" in box.ok("restore_record", caller=ANN, id=trashed)


def test_what_is_already_in_user_stays_with_every_token_that_has_no_repos(box):
    common, handoff = remember(box, None, "Old habit", is_global=True), hand(box, namespace="user")
    box.ok("update_companion", namespace="user", threads="Old threads")
    assert common in box.ok("list_contexts", caller=ANN, namespace="user")
    assert "Old threads" in box.ok("get_companion", caller=ANN, namespace="user")
    assert "marked as read" in box.ok("ack_handoff", caller=ANN, id=handoff, namespace="user")
    assert "Old habit" not in box.ok("recall", caller=SHOP_ONLY, query="habit")

    both = {"supersedes": [common, remember(box, ANN, "Own way", is_global=True)]}
    new = {"agent": "me", "kind": "note", "title": "Both", "content": "x", "namespace": "user"}
    assert "separate calls" in box.error("save_memory", caller=ANN, **new, **both)
    save(box, "New habit", caller=ANN, namespace="user", supersedes=[common])
    assert "New habit" in box.ok("recall", caller=BOB, query="habit")


def test_a_token_with_one_repo_defaults_to_it_and_is_told_where_it_may_write(box):
    key = remember(box, SHOP_ONLY, "Prices in cents")
    assert key in box.ok("list_contexts", namespace="project/shop")
    for repos, header in [(("shop",), "Shop"), (("shop", "till"), None)]:
        caller = Caller(remote=Remote("ci", False, False, header, repos))
        refusal = box.error("remember", caller=caller, title="Lost", content="Goes nowhere.")
        assert "Nothing was saved" in refusal
        assert "project/shop" in refusal


def test_a_token_for_some_repos_gets_only_the_tools_that_keep_to_them(box):
    source = 'def {}() -> str:\n    "Answer."\n    return "answered"'
    box.add_set("wide", source.format("anywhere"), approval="always")
    box.add_set("narrow", source.format("careful"), approval="always", keepsToRepos=True)
    listed = {tool.name for tool in box.host.tools(SHOP_ONLY)}
    assert {tool.name for tool in box.host.tools(ANN)} - listed == {
        *("anywhere", "memory_list", "memory_read", "memory_write", "memory_forget")
    }
    assert box.ok("careful", caller=SHOP_ONLY) == "answered"
    assert "is for every repo" in box.error("anywhere", caller=SHOP_ONLY)


def test_a_search_of_all_repos_admits_the_limit_of_a_token(box):
    question = {"query": "rebase", "all_repos": True}
    assert "This token reaches only its own." in box.call("recall", SHOP_ONLY, **question).text
    assert "token" not in box.ok("recall", **question)
