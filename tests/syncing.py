"""Machines that sync their vaults through a real git remote."""

import os
import subprocess

import pytest

from crystal_records import Document, Record, Vault
from crystal_records.sync import Choices, sync_vault
from support import Sandbox, write

posix = pytest.mark.skipif(os.name == "nt", reason="needs shell hooks or links")


def git(folder, *arguments, data=b""):
    identity = ["-c", "user.name=Person", "-c", "user.email=person@example.org"]
    command = ["git", *identity, *map(str, arguments)]
    return subprocess.check_output(command, cwd=folder, input=data).decode()


def hook(folder, name, script):
    write(folder / "hooks" / name, f"#!/bin/sh\n{script}\n").chmod(0o755)


class Machine(Sandbox):
    def __init__(self, root, remote, vault, namespace="default"):
        super().__init__(root)
        self.remote, self.vault = remote, self.root / vault
        keys = {"path": str(self.vault), "semantic": False, "features": {"companion": True}}
        self.configure(settings={"vault": keys | {"default_namespace": namespace}})

    def sync(self, **choices):
        said = []
        sync_vault(
            Vault(self.host.context("vault")), str(self.remote), said.append, Choices(**choices)
        )
        return "\n".join(said)

    def save(self, content="Text", **more):
        given = {"agent": "me", "kind": "note", "title": "Title", "content": content, **more}
        return self.ok("save_memory", **given).split()[-1]

    def files(self):
        found = {f.relative_to(self.vault).as_posix(): f for f in self.vault.glob("*/*/*.md")}
        return {path: file.read_bytes() for path, file in found.items() if path[0] != "."}

    def records(self):
        found = [Record.of(path, Document.parse(data), 0) for path, data in self.files().items()]
        assert len({record.id for record in found}) == len(found)
        return {record.id: record for record in found}

    def file(self, key):
        return self.vault / self.records()[key].path


def settle(a, b, **choices):
    said = "\n".join(side.sync(**choices) for side in (a, b, a))
    assert _as_committed(a.files()) == _as_committed(b.files())
    return said


def _as_committed(files):
    """On Windows, a test's own `git pull` or checkout writes CRLF, which sync takes as no edit."""
    if os.name != "nt":
        return files
    return {path: data.replace(b"\r\n", b"\n") for path, data in files.items()}


def tip_of(remote):
    """The names and contents of the files at the remote's tip."""
    return git(remote, "grep", "-a", "", "main", "--") if names_at_tip(remote) else ""


def names_at_tip(remote):
    names = git(remote, "ls-tree", "-r", "--name-only", "main").split()
    return [name for name in names if name.endswith(".md") and not name.startswith("_projects/")]


def everything_in(repository):
    """Every object, whether or not a branch leads to it."""
    command = ["git", "cat-file", "--batch-all-objects", "--batch"]
    return subprocess.check_output(command, cwd=repository)
