"""`vault sync` between real repositories."""

import os
import random
import shutil
import sys

import pytest

from crystal_host import Deadline, HostError
from crystal_records.backend import Change
from crystal_records.storage.folder.disk import Disk
from crystal_records.sync.git import shown
from support import write
from syncing import git, hook, posix, settle


def test_a_second_machine_joins_with_its_own_records_and_only_ours_are_committed(machine, remote):
    a, b = machine(), machine()
    keys = {a.save(), b.save()}
    a.ok("forget_record", id=a.save())
    a.close()
    for path in ("Diary.md", "work/task/shopping.md"):
        write(a.vault / path, "Mine")
    for one in (a, b):
        assert "1 file(s) committed" in one.run("vault", "sync", "--remote", remote).stdout
    assert b.records().keys() == keys
    assert git(remote, "ls-tree", "-r", "--name-only", "main").split() == sorted(b.files())
    assert git(b.vault, "status", "--porcelain", "-uno") == ""


def test_edits_merge_by_field_across_a_rename(shared):
    a, b, key = shared
    a.ok("update_memory", id=key, title="New", tags=["stays", "a"], visibility="private")
    file = a.file(key)
    write(file, file.read_bytes().replace(b"\n---\n", b"\nextra:\n  deep: [1]\n---\n"))
    file.rename(file.with_name("renamed.md"))
    b.ok("update_memory", id=key, content="Other", tags=["old", "stays", "b"], visibility="public")
    assert "Conflict" not in settle(a, b, personal=True)
    [record] = b.records().values()
    assert (record.title, record.content, record.revision) == ("New", "Other", 3)
    assert (sorted(record.tags), record.private) == (["a", "b", "stays"], True)
    assert (record.path, record.fields["extra"]) == ("default/note/renamed.md", {"deep": ["1"]})


@pytest.mark.parametrize("field", ["content", "title"])
def test_both_versions_of_a_text_stay_searchable(shared, field):
    a, b, key = shared
    a.ok("update_memory", id=key, **{field: "aardvark"})
    b.ok("update_memory", id=key, **{field: "buffalo"})
    assert "Conflict: both sides changed" in settle(a, b)
    assert len(a.records()) == 2
    for word in ("aardvark", "buffalo"):
        [found] = [
            record.id for record in a.records().values() if word in record.title + record.content
        ]
        assert found in a.ok("search_memory", query=word)


def test_a_forget_reaches_the_trash_unless_the_record_was_edited(shared):
    a, b, key = shared
    other = a.save()
    settle(a, b)
    for one in (key, other):
        a.ok("forget_record", id=one)
    b.ok("update_memory", id=key, content="Edited")
    assert "one side forgot it" in settle(a, b)
    assert list(a.records()) == [key]
    assert "restored" in b.ok("restore_record", id=other)


def test_handoffs_task_histories_and_cards_merge(machine):
    a, b = machine(), machine()
    head = "---\nid: h1\nkind: handoff\nnamespace: default\nread: false\n---\nGo\n"
    write(a.vault / "default/handoff/h.md", head)
    task = a.save("Do it", kind="task")
    settle(a, b)
    write(a.file("h1"), head.replace("false", "true"))
    b.ok("update_memory", id="h1", content="Go on")
    for one, word in ((a, "aardvark"), (b, "buffalo")):
        one.ok("task-write", id=task, comment=word)
    assert "Conflict" not in settle(a, b)
    records = a.records()
    assert (records["h1"].pending, records["h1"].content) == (False, "Go on")
    assert all(records[task].content.count(w) == 1 for w in ("aardvark", "buffalo", "## History"))
    for one, word in ((a, "camel"), (b, "dingo")):
        one.ok("update_companion", threads=word)
    assert "Conflict" in settle(a, b)
    text = a.ok("get_companion") + a.ok("search_memory", query="conflicting")
    assert "camel" in text and "dingo" in text


def test_a_broken_file_loses_no_bytes_and_line_ends_stay(box, shared):
    a, b, key = shared
    write(box.user / ".gitconfig", "[core]\nautocrlf = true\n[user]\nuseConfigOnly = true\n")
    write(a.file(key), b"\xff broken\r\n")
    b.ok("update_memory", id=key, content="Edited")
    settle(a, b)
    assert b"\xff broken\r\n" in b.files().values()
    assert "Edited" in a.ok("read_record", id=key)


def test_a_password_is_hidden_where_git_drops_the_scheme():
    assert shown("fatal: '/me:hunter2@/missing' is not there") == "fatal: '//missing' is not there"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "no git remote"),
        (["--remote=--upload-pack=x"], "needs a git URL"),
        (["--remote", "missing.git"], "Could not fetch"),
        (["--remote", "file://me:hunter2@/missing?key=hunter2"], "Could not fetch"),
    ],
)
def test_a_bad_remote_is_explained_and_can_be_corrected(machine, flags, message):
    a = machine()
    a.save()
    done = a.run("vault", "sync", *flags, check=False)
    assert done.returncode and message in done.stderr and "hunter2" not in done.stderr
    a.sync()
    assert git(a.remote, "ls-tree", "-r", "--name-only", "main").split() == list(a.files())


@posix
def test_a_rejected_push_loses_nothing_and_a_lost_race_is_retried(shared, remote):
    a, b, _ = shared
    a.save()
    b.save()
    hook(remote, "pre-receive", "echo closed today >&2; exit 1")
    with pytest.raises(HostError, match=r"rejected the push.*closed today"):
        b.sync()
    (remote / "hooks/pre-receive").unlink()
    # The hook also writes to the vault, which it could not do under the lock.
    save = f"CRYSTAL_HOME='{a.home}' '{sys.executable}' -m crystal_host vault reindex"
    race = f"unset GIT_DIR; git -C '{b.vault}' push -q origin main"
    hook(a.vault / ".git", "pre-push", f'rm "$0"; {save} && {race}')
    a.sync()
    b.sync()
    assert len(a.records()) == 3 and a.files() == b.files()
    assert git(a.vault, "log", "-1", "--format=%s").startswith("Merge")


@posix
@pytest.mark.parametrize("step", ["fast-import", "commit-tree", "update-index", "update-ref"])
def test_the_next_sync_completes_one_that_was_killed(box, shared, step):
    a, b, key = shared
    a.ok("update_memory", id=key, content="First")
    a.sync()
    b.ok("update_memory", id=key, title="Renamed")
    git(b.vault, "commit", "-qam", "By hand")
    # Kills the sync that started it, at that step on the real index.
    kill = f'case "$GIT_INDEX_FILE $*" in " "*{step}*) kill -9 $PPID; exit 1;; esac'
    wrapper = write(box.root / "bin/git", f'#!/bin/sh\n{kill}\nexec {shutil.which("git")} "$@"\n')
    wrapper.chmod(0o755)
    path = {"PATH": f"{wrapper.parent}{os.pathsep}{os.environ['PATH']}"}
    assert b.run("vault", "sync", env=path, check=False).returncode == -9
    a.ok("update_memory", id=key, content="Second")
    assert "Conflict" not in settle(a, b)
    assert [(r.title, r.content) for r in b.records().values()] == [("Renamed", "Second")]
    assert git(b.vault, "status", "--porcelain", "-uno") == ""


def test_in_a_larger_repository_a_persons_work_stays_as_it_was(machine, remote):
    a, b = machine("project/memory"), machine("project/memory")
    one, two = a.vault.parent, b.vault.parent
    git(a.root, "clone", "-q", remote, one)
    for name in ("code", "staged", "unstaged"):
        write(one / name, "1")
    git(one, "add", ".")
    git(one, "commit", "-qm", "Start")
    git(one, "push", "-qu", "origin", "HEAD")
    a.sync()
    git(b.root, "clone", "-q", remote, two)
    write(one / "code", "2")
    git(one, "commit", "-qam", "More")
    git(one, "push", "-q")
    for name in ("code", "staged", "unstaged", "untracked"):
        write(two / name, "mine")
    git(two, "add", "staged")
    keys = {a.save(), b.save()}
    a.sync()
    with pytest.raises(HostError, match=r"uncommitted work.*code"):
        b.sync()
    assert (two / "code").read_text() == "mine"
    write(two / "code", "1")
    settle(a, b)
    assert b.records().keys() == keys and (two / "code").read_text() == "2"
    status = [line for line in git(two, "status", "-s").splitlines() if "memory" not in line]
    assert status == ["M  staged", " M unstaged", "?? untracked"]
    assert (one / "staged").read_text() == "1"


@posix
def test_nothing_is_written_through_a_link_or_into_the_state_folder(box, shared):
    a, b, _ = shared
    write(a.vault / ".agent-mem-vault/extra", "theirs")
    git(a.vault, "add", "-f", ".agent-mem-vault/extra")
    git(a.vault, "commit", "-qm", "By hand")
    git(a.vault, "push", "-q")
    a.save(namespace="linked")
    a.sync()
    (b.vault / "linked").symlink_to(box.workspace)
    with pytest.raises(HostError, match="link"):
        b.sync()
    assert list(box.workspace.iterdir()) == []
    (b.vault / "linked").unlink()
    b.sync()
    assert a.files() == b.files() and not (b.vault / ".agent-mem-vault/extra").exists()


@pytest.mark.parametrize("name", ["..", ".git"])
def test_an_unsafe_path_from_the_remote_stops_the_sync(shared, remote, name):
    _, b, key = shared
    blob = git(remote, "hash-object", "-w", "--stdin", data=b"text").strip()
    inner = git(remote, "mktree", data=f"100644 blob {blob}\tstray\n".encode()).strip()
    top = git(remote, "mktree", data=f"040000 tree {inner}\t{name}\n".encode()).strip()
    git(
        remote,
        "update-ref",
        "refs/heads/main",
        git(remote, "commit-tree", "-pmain", "-mOdd", top).strip(),
    )
    with pytest.raises(HostError, match="not a safe path"):
        b.sync()
    assert list(b.root.rglob("stray")) == [] and key in b.records()


def test_ignored_records_are_left_out_and_ignored_files_are_not_overwritten(shared):
    a, b, key = shared
    write(b.vault / ".git/info/exclude", "secret/\nlocal.txt\n")
    b.save(namespace="secret")
    assert "Left out 1 file(s)" in b.sync()
    write(a.vault / "local.txt", "theirs")
    git(a.vault, "add", "local.txt")
    git(a.vault, "commit", "-qm", "By hand")
    git(a.vault, "push", "-q")
    a.sync()
    mine = write(b.vault / "local.txt", "mine")
    with pytest.raises(HostError, match="in the way"):
        b.sync()
    assert mine.read_text() == "mine" and list(a.records()) == [key]


def test_a_removal_is_undone_when_the_rest_of_its_operation_fails(box):
    disk, file = Disk(box.workspace), write(box.workspace / "one.md", "One")
    with disk.lock(Deadline()), pytest.raises(HostError, match="was changed"):
        disk.commit([Change("one.md", b"One", None), Change("two.md", b"Stale", b"")], Deadline())
    assert file.read_text() == "One"


@pytest.mark.parametrize("seed", range(3))
def test_three_clones_converge_with_nothing_lost(machine, seed):
    chance, clones = random.Random(seed), [machine() for _ in range(3)]
    # A text may go only when a machine that had it overwrote it.
    texts, tags, superseded = set(), set(), set()
    keys = [clones[0].save() for _ in range(2)]
    for clone in clones:
        clone.sync()
    for step in range(45):
        clone, word = chance.choice(clones), f"word{step}"
        records = clone.records()
        record = records[chance.choice([key for key in keys if key in records][:3])]
        action = chance.choice(["save", "update", "update", "tag", "supersede", "sync", "sync"])
        if action == "sync":
            clone.sync()
        elif action == "tag":
            clone.ok("update_memory", id=record.id, tags=[*record.tags, word])
            tags.add((record.id, word))
        elif action == "update":
            clone.ok("update_memory", id=record.id, content=word)
            texts = texts - {record.content} | {word}
        else:
            old = [record.id] if action == "supersede" and not record.superseded else []
            keys.append(clone.save(word, supersedes=old))
            texts.add(word)
            superseded.update(old)
    for clone in clones + clones[:2]:
        clone.sync()
    assert clones[0].files() == clones[1].files() == clones[2].files()
    records = clones[0].records()
    assert set(keys) <= records.keys()
    assert texts <= {record.content for record in records.values()}
    assert all(tag in records[key].tags for key, tag in tags)
    assert all(records[key].superseded for key in superseded)
