"""Formatting never changes what a command or a path says."""

import pytest

from crystal_dashboard.rendering import plain, rendered, with_changes


@pytest.mark.parametrize(
    "text",
    [
        "rm build/*.o dist/*.o",
        "Lint src/**/*.ts and test/**/*.ts",
        "Skip **/vendor/** too",
        "find . -name '*test*'",
        "Then rm -r *cache*",
        "It is 2*3*4, or 2**10 + 3**4",
        "Pass *args, **kwargs to __init__ and _private_",
        r"Match \d+\.\d+ in C:\Users\*\_old and \\server\share",
        "ps aux | grep kiln || true",
        "Call handlers[name](context)",
        "Write &copy; in ~~/a and b~~",
    ],
)
def test_text_that_only_looks_like_markdown_stays(text):
    assert rendered(text).striptags() == text
    assert plain(text) == text


def test_markdown_is_formatted_and_loads_nothing():
    text = "# Rule\n**Never** use *that* (***ever***): `a | **b**`, これは**重要**です"
    assert plain(text) == "Never use that (ever): a | **b**, これは重要です"
    assert "<strong>Never</strong> use <em>that</em>" in rendered(text)
    html = rendered("![a](https://example.org/a.png) <img src=x> [b](javascript:c) [d](//e.org)")
    assert "<img" not in html and "href" not in html


def test_a_change_in_a_long_line_is_marked_alone():
    filler = "word " * 5000
    html = with_changes(f"{filler}old {filler}", f"{filler}new {filler}")
    assert html == f"{filler}<del>old</del><ins>new</ins> {filler}"
