import pytest

from vault.helpers import by_hand, configure, hand, ids, save

pytestmark = pytest.mark.both_backends

FOUND = {
    "We cached it": ["caching", "CACHE"],
    "Café in Łódź": ["cafe", "lodz", "CAFÉ"],
    "明天迁移数据库": ["迁移", "数据库", "库"],
    "Written in C#.": ["C#"],
    "Written in C++": ["c++"],
    "Run make -j4": ["-j4"],
    "The pre-push hook": ["pre-push"],
    "See src/app.py": ["src/app.py", "app.py"],
}


def search(box, query, **more):
    return ids(box, "search_memory", query=query, **more)


def test_stems_accents_scripts_and_code_terms_each_find_their_record(box):
    saved = {text: save(box, content=text) for text in FOUND}
    for text, queries in FOUND.items():
        for query in queries:
            assert box.ok("search_memory", query=query).startswith("1. "), query
            assert search(box, query) == [saved[text]], query


def test_no_query_is_read_as_syntax(box):
    save(box, content="otter")
    for query in ['"', "*", "ott*", "NOT x", "a OR b", "NEAR(a b)", "tags:x", "^", "'; --", "\\"]:
        assert box.ok("search_memory", query=query) == "No matching memory found.", query
    assert len(search(box, "otter " + " ".join(f"w{n}" for n in range(300)))) == 1


def test_a_title_counts_three_times_and_ties_go_to_the_newest(box):
    four, title = save(box, content="otter " * 4), save(box, "Otter")
    two, older, newer = (save(box, content="otter " * n) for n in (2, 1, 1))
    tagged = save(box, tags=["otter"])
    assert search(box, "otters") == [four, title, two, newer, older, tagged]


def test_a_question_gets_the_closest_records(box):
    one = save(box, "Chose Redis for sessions")
    reply = box.ok("search_memory", query="why did we pick redis")
    assert reply.startswith("No matching memory found.\n\nClosest records:\n1. ")
    assert one in reply
    assert box.ok("search_memory", query="what is it for") == "No matching memory found."


def test_filters_combine(box):
    risk = save(box, kind="risk", agent="x", tags=["a", "b"])
    note, handoff = save(box, tags=["a"]), hand(box)
    save(box, namespace="other")
    for filters, expected in [
        ({"tags": ["a", "b"]}, [risk]),
        ({"agent": "x"}, [risk]),
        ({"type": "context"}, [note, risk]),
        ({"type": "handoff"}, [handoff]),
        ({"type": "handoff", "kind": "risk"}, []),
        ({"handoffStatus": "read"}, [note, risk]),
        ({"limit": 1.9}, [handoff]),
        ({"limit": -1}, [handoff, note, risk]),
        ({"limit": 1e300}, [handoff, note, risk]),
    ]:
        assert ids(box, "search_memory", **filters) == expected, filters


@pytest.mark.parametrize("zone", ["Asia/Tokyo", "America/Los_Angeles"])
@pytest.mark.folder_only
def test_newest_means_the_latest_instant_in_any_local_zone(box, zone):
    root = configure(box)
    by_hand(root, "later", "created: 2031-02-03T01:00:00Z\n")
    by_hand(root, "earlier", "created: 2031-02-03T09:00:00+09:00\n")
    lines = box.run("vault", "list", env={"TZ": zone}).stdout.splitlines()
    assert lines[0].endswith("2/3/2031, 1:00:00 AM - id: later")
