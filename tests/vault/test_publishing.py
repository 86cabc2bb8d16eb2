"""A memory goes into its repository, and a teammate's agent is told of it."""

import pytest

from crystal_records import Vault
from crystal_records.publishing import published_ids
from repositories import commit, git
from support import Sandbox

FACT = "`FIRING_HOURS` in kiln.py is 9, because shorter firings crack."


@pytest.fixture(autouse=True)
def kiln(box):
    git(box.workspace, "init", "-q", "-b", "main")
    commit(box.workspace, "kiln.py", "FIRING_HOURS = 9\n")
    box.command("trust")


def saved(box, content=FACT, **arguments):
    done = box.call("remember", title="Firing time", content=content, json=True, **arguments)
    return done.data["code"]


def published(box):
    [file] = box.workspace.glob(".crystal/data/tools/memory/notes/*.md")
    return file


def test_a_teammate_is_briefed_once_and_sees_it_go_stale(box):
    git(box.workspace, "switch", "-qc", "glaze")
    box.command("vault", "publish", saved(box))
    git(box.workspace, "add", "-A")
    git(box.workspace, "commit", "-qm", "Publish")
    assert box.ok("agent-context").count(FACT) == 1
    assert box.ok("recall", query="firing hours").count("Firing time") == 1

    mate, name = Sandbox(box.root / "mate"), published(box).stem
    git(mate.workspace, "clone", "-q", "-c", "core.autocrlf=true", box.workspace, ".")
    assert FACT not in mate.run("brief").stdout
    mate.run("trust")
    told = mate.run("brief").stdout
    assert told.count(FACT) == 1 and "[stale" not in told and "published_from" not in told

    commit(mate.workspace, "kiln.py", "FIRING_HOURS = 12\n")
    for reply in (
        mate.ok("agent-context"),
        mate.ok("recall", query="firing hours"),
        mate.ok("recall", code=f"project/{name}"),
        mate.ok("memory_read", name=name, scope="project"),
        mate.ok("memory_list", scope="project"),
    ):
        assert "Firing time [stale: 9 is no longer in FIRING_HOURS]" in reply
    (mate.workspace / "kiln.py").unlink()
    assert "[stale: kiln.py was deleted]" in mate.ok("agent-context")
    mate.close()


def test_an_unreadable_note_does_not_hide_what_is_published(box):
    box.command("vault", "publish", code := saved(box))
    published(box).with_name("a-damaged.md").write_bytes(b"\xff")
    vault = Vault(box.host.context("vault"))
    assert published_ids(vault) == {vault.get(code).id}


def test_publishing_again_renews_the_same_note(box):
    box.command("vault", "publish", code := saved(box))
    before = published(box).read_bytes()
    assert "Already published" in box.command("vault", "publish", code)
    assert published(box).read_bytes() == before
    published(box).rename(published(box).with_name("firing.md"))
    box.ok("remember", code=code, title="Hours", content=f"{FACT} Even small pots.")
    assert "firing.md" in box.command("vault", "publish", code)
    assert "Even small pots" in published(box).read_text()


def test_a_successor_replaces_the_note_unless_that_was_edited(box):
    box.command("vault", "publish", first := saved(box))
    third = saved(box, "Fire gently.", supersedes=saved(box, "Fire fast.", supersedes=first))
    assert "Removed" in box.command("vault", "publish", third)
    note = published(box)
    assert note.read_text().endswith("Fire gently.\n")
    git(box.workspace, "add", "-A")
    added = git(box.workspace, "ls-files", note.parent).split()
    assert [path.rpartition("/")[2] for path in added] == [".gitignore", note.name]
    note.write_text(note.read_text().replace("gently", "slowly"))
    fourth = saved(box, "Wait for the cone.", supersedes=third)
    assert "is kept" in box.command("vault", "publish", fourth)
    assert "slowly" in note.read_text()


def test_an_edit_of_the_note_is_kept_and_told_in_place_of_the_memory(box):
    box.command("vault", "publish", code := saved(box, pinned=True))
    published(box).write_text(published(box).read_text().replace("crack", "warp"))
    assert "Already published" in box.command("vault", "publish", code)
    told = box.ok("agent-context")
    assert "firings warp" in told and "firings crack" not in told
    box.ok("remember", code=code, content=f"{FACT} Even small pots.")
    assert "was edited" in box.command("vault", "publish", code, fails=True)
    assert "warp" in published(box).read_text()
    assert "Even small pots" in box.ok("agent-context")


def test_damaged_evidence_is_unchecked_and_a_note_cannot_set_other_keys(box):
    box.command("vault", "publish", saved(box))
    text = published(box).read_text()
    published(box).write_text(text.replace("evidence: [", "evidence: [[{"))
    assert "Firing time [unchecked]" in box.ok("memory_list", scope="project")
    published(box).write_text(text.replace("evidence:", "status: archived\nevidence:"))
    assert "archived" not in box.ok("recall", code=f"project/{published(box).stem}")


def test_nothing_of_this_machine_goes_with_it(box):
    other = saved(box, "A secret glaze.")
    link = f"[[{box.call('recall', code=other).value[0].path[:-3]}|Glaze]]"
    paths = f"{box.workspace}/kiln.py {box.user}/log /home/ada/x C:\\Users\\ada\\y /api/home/pots"
    code = saved(box, f"{paths} {other}#12 {link} [[ -f x ]] <private>mine</private>")
    box.command("vault", "publish", code)
    text = published(box).read_text()
    assert "./kiln.py ~/log ~/x ~\\y /api/home/pots (not shared) (not shared) [[ -f x ]]" in text
    assert not any(word in text for word in (str(box.root), "mine", "Ada", "MEM-"))


def test_what_may_not_be_published_is_refused(box):
    def refusal(code):
        return box.command("vault", "publish", code, fails=True)

    front = "---\nid: {}\nkind: note\nnamespace: project/workspace\n{}\n---\nText\n"
    kinds = {
        "private": "visibility: private",
        "session": "memory_type: captured_session",
        "archived": "status: archived",
        "adopted": "adopted_from: [CLAUDE.local.md]",
    }
    box.plant({f"project-workspace/note/{k}.md": front.format(k, v) for k, v in kinds.items()})
    for word in kinds:
        assert word in refusal(word)
    assert "not found" in refusal("../nothing")
    assert "not this repository's" in refusal(saved(box, is_global=True))
    assert "not this repository's" in refusal(saved(box, repo="other"))
    code = saved(box)
    commit(box.workspace, "kiln.py", "FIRING_HOURS = 12\n")
    assert "stale" in refusal(code)
    assert not list(box.workspace.glob(".crystal/data/tools/memory/*"))
    box.command("memory", "disable")
    assert "memory enable" in refusal(saved(box, "Be gentle."))


def test_an_ignored_note_is_said_to_be(box):
    assert "ignores" not in box.command("vault", "publish", saved(box))
    commit(box.workspace, ".gitignore", ".crystal\n")
    assert "Git ignores" in box.command("vault", "publish", saved(box, "Be gentle."))
