import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from crystal_records.markdown.links import link_targets, markdown_parser


@pytest.mark.parametrize(
    ("text", "targets"),
    [
        ("`[[A]]` [[B|label]] [[C#Part]]", ["B", "C"]),
        ("[[b]] ![[a.png|100]] [[b.md#^block]] [[ dir/c ]]", ["b", "a.png", "dir/c"]),
        ("[x](My%20Note.md#Top) ![y](<img/a b.png>)", ["My Note", "img/a b.png"]),
        ("[x](C%23.md) [[100%20]] [[a*b*_c_]]", ["C#", "100%20", "a*b*_c_"]),
        ("[![alt](a.png)](b.md)", ["b", "a.png"]),
        ("[x][r]\n\n[r]: note.md", ["note"]),
        ("[a](https://example.com) [b](mailto:a@b.c) [c](//host/x) <a@b.co>", []),
        ("[[#Heading]] [a](#top) [[]] [[ ]] [[a\nb]] \\[[c]]", []),
        ("|h|\n|-|\n|[[A\\|label]]|\n\n[[B\\|label]]", ["A", "B"]),
        ("```\n[[A]]\n```\n\n    [[B]]\n\n~~~\n[x](c.md)", []),
        ("> ```\n> [[A]]\n> ```\n\n``a ` [[B]]`` `[[C]]", ["C"]),
        ("- a\n    - [[A]]\n\t\t- [ ] ~~[[B]]~~", ["A", "B"]),
        ("a[^1] b[^2]\n\n[^1]: [[A]]\n\n[^2]: word\n\n[Owner]: [[B]]", ["A", "B"]),
        ("<div>\n[[A]]\n</div>", ["A"]),
        ("\ufeff```\r\n[[A]]\r\n```\r\n[[Łódź]]\r\n", ["Łódź"]),
        ("[[A]](aside) [[B|see [1] too]]", ["A", "B"]),
    ],
)
def test_targets_are_those_that_obsidian_sees(text, targets):
    assert link_targets(text) == targets


def test_a_wikilink_token_carries_its_parts():
    [token] = markdown_parser().parseInline("![[a/b.md#Top|Label]]")[0].children
    assert token.type == "wikilink"
    assert token.meta == {"target": "a/b", "label": "Label", "fragment": "Top", "embed": True}


def test_rendering_escapes_html_and_knows_tables_and_strikethrough():
    html = markdown_parser().render("<b> [[a|<i>]] ~~x~~\n\n|h|\n|-|\n|c|")
    assert "&lt;b&gt; &lt;i&gt; <s>x</s>" in html
    assert "<td>c</td>" in html


@pytest.mark.parametrize(
    "noise",
    [
        pytest.param("![" * 5_000, id="brackets"),
        pytest.param("> # a\nb\n" * 2_000, id="quotes"),
        pytest.param("- " * 100 + "a", id="nesting"),
        pytest.param('[a]: b "\n' + "a\n" * 2_000, id="title"),
        pytest.param("|a" * 250 + "\n" + "|-" * 250 + "\n" + "a\n" * 250, id="table"),
    ],
)
def test_wikilinks_and_code_are_still_told_apart_after_costly_text(noise):
    assert link_targets(noise + "\n\n`[[A]]` [[B]]\n\n```\n[[C]]\n```") == ["B"]


def test_a_long_ordinary_note_keeps_every_link():
    note = "".join(f"- [ ] [note {n}](n{n}.md)\n" for n in range(4_000))
    assert link_targets(note) == [f"n{n}" for n in range(4_000)]


@given(st.text("[]()!|#\\<>^:-* \na", max_size=60))
def test_nothing_in_a_fence_is_a_link(text):
    assert link_targets(f"```\n{text}\n```\n[[end]]") == ["end"]


def test_text_without_links_does_not_load_the_parser():
    code = (
        "import sys; from crystal_records.markdown.links import link_targets;"
        "assert link_targets('plain [text]') == []; assert 'markdown_it' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
