"""A person's change rests on the version that they saw, and can be taken back whole."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from crystal_records import Vault
from crystal_records.note_scopes import edited
from crystal_records.notes import Note
from crystal_records.writing.writer import Editor, stage_undo, version_of
from dashboard.browsing import records, save

CHANGES = [
    ("update_memory", {"content": "Other text."}),
    ("update_memory", {"visibility": "private"}),
    ("update_memory", {"validity": "rejected", "rejected_reason": "No."}),
    ("remember", {"pinned": True}),
    ("forget_record", {}),
    ("restore_record", {}),
]


def undo(box, changes):
    editor = Editor()
    vault = Vault(box.host.context("vault", editor))
    with vault.writing(alone=True) as writer:
        stage_undo(writer, changes)
    return editor.committed


@pytest.mark.both_backends
def test_no_tool_commits_over_a_version_that_the_person_did_not_see(box):
    key = save(box, "Plan")
    record, data = Vault(box.host.context("vault")).read(key)
    editor = Editor(seen={record.path: version_of(data)})
    box.ok("update_memory", id=key, tags=["meanwhile"])
    before = records(box)
    for tool, arguments in CHANGES[:-1]:
        assert "changed while you had it open" in box.error(
            tool, caller=editor, id=key, **arguments
        )
    assert records(box) == before and editor.committed == []


@pytest.mark.both_backends
def test_any_run_of_changes_is_undone_and_redone_whole(box):
    chance = random.Random(18)
    for _ in range(6):
        keys = [save(box, "First")]
        keys.append(save(box, "Second", supersedes=keys[:1]))
        editor, before = Editor(), records(box)
        keys.append(save(box, "Third", supersedes=keys[1:], caller=editor))
        for tool, arguments in chance.choices(CHANGES, k=5):
            box.call(tool, caller=editor, id=chance.choice(keys), **arguments)
        after = records(box)
        undone = undo(box, editor.committed)
        assert records(box) == before
        undo(box, undone)
        assert records(box) == after


@given(
    st.sampled_from(["", "# Tea\n\n", "\n#\tTea\n"]),
    st.text("ab \né#", max_size=30),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_a_correction_in_a_note_changes_no_other_byte(heading, rest, newline, encoding):
    def file(word):
        return f"{heading}{word} {rest}".replace("\n", newline).encode(encoding)

    body = Note.of_file("tea", file("teh")).body.replace("teh", "the")
    assert edited("tea", file("teh"), None, body) == file("the")
