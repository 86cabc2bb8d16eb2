"""A link may give a record's title, code or id in place of its file's name."""

import pytest

from crystal_host import Caller, Remote
from crystal_records import Vault
from crystal_records.writing.moving import stage_move


@pytest.mark.both_backends
def test_titles_codes_and_ids_lead_to_records_and_back(box):
    def save(title, content="Some text.", **more):
        return box.call("remember", title=title, content=content, json=True, **more).data

    def links_of(saved):
        vault = Vault(box.host.context("vault"))
        links = vault.links(vault.get(saved["id"]))
        outgoing, back = ([vault.at(path).id for path in some] for some in links[::2])
        return outgoing, links.unresolved, back

    old = save("CI/CD: the pipeline")
    far = save("Only far away", repo="other")
    targets = {
        "CI/CD: the pipeline": save("CI/CD: the pipeline", supersedes=old["id"]),
        "update readme.md|it": save("Update README.md"),
        "C# style#Naming": save("C# style"),
        "Undo #12 in F#": save("Undo #12 in F#"),
        "To be or not": save("To be or not"),
        "Tabs everywhere": save("Tabs everywhere", is_global=True),
        "窯の決まり": save("窯の決まり"),
        old["code"].lower(): old,
        far["id"]: far,
    }
    save("Tabs everywhere", repo="other")
    pointer = save("Pointer", " ".join(f"[[{text}]]" for text in [*targets, "Only far away"]))
    ids = [saved["id"] for saved in targets.values()]
    assert links_of(pointer) == (ids, ["Only far away"], [])
    assert all(pointer["id"] in links_of(saved)[2] for saved in targets.values())


def test_an_archive_that_mentions_a_task_is_not_its_archive(box):
    def complete(title, **more):
        key = box.ok("task-write", title=title, **more).split()[-1]
        box.ok("task-write", id=key, status="in_progress", comment="Begun.")
        box.ok("task-write", id=key, status="completed", comment="Done.")
        return key

    first = complete("Mix clay")
    complete("Throw pots", description="After [[Mix clay]].")
    vault = Vault(box.host.context("vault"))
    assert len(vault.archives(vault.get(first))) == 1


def test_a_link_by_title_outlives_a_move_and_gives_no_private_title_away(box):
    def save(title, content="Text."):
        reply = box.ok("save_memory", agent="a", kind="note", title=title, content=content)
        return reply.split()[-1]

    moved, hidden = save("Kiln"), save("Layoffs")
    pointer = save("Pointer", "[[Kiln]] [[Layoffs]] [[Nothing]]")
    box.ok("update_memory", id=hidden, visibility="private")
    vault = Vault(box.host.context("vault"))
    with vault.writing(alone=True) as writer:
        stage_move(writer, [vault.get(moved)], "project/other")
    assert vault.get(moved).path in vault.links(vault.get(pointer)).outgoing
    token = Caller(remote=Remote("plain", read_only=False, private=False))
    links = Vault(box.host.context("vault", token)).links(vault.get(pointer))
    assert (links.outgoing, links.unresolved) == ([vault.get(moved).path], ["Layoffs", "Nothing"])
