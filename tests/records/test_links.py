"""Where links lead, and what leads back."""

import pytest

from support import write


@pytest.fixture
def root(box):
    box.configure(settings={"vault": {"path": str(box.root / "vault")}})
    return box.root / "vault"


def links(box, root, body="", extra=""):
    head = f"id: a\nkind: note\nnamespace: default\n{extra}"
    write(root / "default/note/me.md", f"---\n{head}---\n{body}")
    sections = box.ok("get_links", id="a").split("\n\n")[1:]
    return [[line[2:] for line in section.splitlines()[1:]] for section in sections]


def test_links_in_code_do_not_count(box, root):
    for name in "ABC":
        write(root / f"{name}.md", "")
    body = "`[[A]]` [[B|label]] [[C#Part]] [[B]] [[me]] [[Gone]]\n```\n[[A]]\n```"
    assert links(box, root, body) == [["B.md", "C.md"], ["Gone"], []]


@pytest.mark.parametrize(
    ("link", "path"),
    [
        ("[[deep/er/Plan]]", "deep/er/Plan.md"),
        ("[[plan]]", "x/Plan.md"),
        ("[[ER/plan.md]]", "deep/er/Plan.md"),
        ("[[r/Plan]]", None),
        ("[[nick]]", "My Note.md"),
        ("![[pic.png|200]]", "x/pic.png"),
        ("[text](../../My%20Note.md#top)", "My Note.md"),
        ("[[LICENSE]]", "LICENSE.md"),
        ("[[secret]]", None),
    ],
)
def test_resolution(box, root, link, path):
    for name in ("deep/er/Plan.md", "x/Plan.md", "x/pic.png", ".x/secret.md", "LICENSE"):
        write(root / name, "")
    write(root / "LICENSE.md", "")
    write(root / "My Note.md", "---\naliases: [Nick]\n---\n")
    assert links(box, root, link)[0] == ([path] if path else [])


def test_a_symbolic_link_is_no_target(box, root):
    root.mkdir()
    try:
        (root / "out.md").symlink_to(write(box.root / "outside.md", ""))
    except OSError:
        pytest.skip("no symbolic links")
    assert links(box, root, "[[out]]") == [[], ["out"], []]


def test_backlinks_come_from_any_note(box, root):
    write(root / "a.md", "[[Myself]]".encode("utf-16"))
    write(root / "b.md", "---\nread: '[[me]]'\n---\n")
    write(root / "c.md", "---\ntags: [oops\n---\n[x](default/note/me.md)")
    write(root / "d.md", "---\ngenerated: true\nagent-written: true\nup: [[me]]\n---\n")
    write(root / "default/default.md", "```\n- [[default/note/me|quoted]]\n```")
    assert links(box, root, extra="alias: Myself\n")[2] == ["a.md", "b.md", "c.md", "d.md"]
