"""Copying a memory into its project's notes, where a team reviews and merges it like code."""

import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from crystal_agents.cleaning import without_private
from crystal_host import HostError, one_line, read_json, redact, short_hash, update_json
from crystal_records.markdown.document import render
from crystal_records.markdown.links import replace_wikilinks
from crystal_records.model.record import SESSION_TYPE, TASK_ARCHIVE_TYPE, Record, strings
from crystal_records.model.where import marks
from crystal_records.note_scopes import (
    REPLACED_BY_NOTES,
    NoteChange,
    bytes_of,
    fields_of,
    notes_in,
    switch_file,
)
from crystal_records.notes import MAX_BODY_CHARS, PUBLISHED_FROM, Note, Notes, file_for
from crystal_records.staleness import listing
from crystal_records.vault import Vault
from crystal_records.writing.succession import linked_in

QUOTES_SESSION = "quotes_session"
"""The key that marks a memory whose text is a session's, and that nobody has worded."""

_DIGEST = "published_digest"
_NOT_SHARED = "(not shared)"
_CODE = r"\b(?:MEM|TASK)-[A-Z2-7]{10}(?:#\w+)?"
_CITATION = rf"Learnt from the sessions (?:{_CODE}[, .]*)+"
_USER_FOLDER = r"(?<![\w.~/-])(?:(?:/home|/Users|[A-Za-z]:[\\/]Users)[\\/][\w.-]+|/root\b)"


class Published(NamedTuple):
    path: str
    is_changed: bool
    is_ignored: bool
    """Whether git would leave it out of a commit."""

    removed: list[str]
    """The notes of the memories that it supersedes."""

    kept: list[str]
    """Those of them that stay, since a person has edited them."""

    changes: list[NoteChange]
    new_files: list[Path]
    """What else had to be made for the project's first note."""


def publish(vault: Vault, key: str) -> Published:
    """Write or renew the memory's note. What a person has edited in that note is never replaced."""
    if (record := vault.get(key)) is None:
        raise HostError("Memory not found. `crystal-host vault list` shows the codes.")
    if vault.checkout is None:
        raise HostError("Run this in a git checkout of the memory's repository.")
    if reason := _refusal(vault, record):
        raise HostError(f"{record.code} was not published: {reason}.")
    title, body = _text_of(record, vault)
    if len(body) > MAX_BODY_CHARS:
        raise HostError(f"A note can hold {MAX_BODY_CHARS:,} characters. Shorten {record.code}.")
    # Branch and commit stay out, since a note moves with its code. A lesson has no evidence yet.
    grounds = record.fields
    if "evidence" not in grounds:
        grounds = vault.grounds(record.namespace, f"{title}\n{body}", record.files)
    evidence = strings(grounds.get("evidence"))
    fields = {PUBLISHED_FROM: record.id, _DIGEST: _digest(title, body)}

    context = replace(vault.context, data_name="memory")
    is_on = read_json(switch := switch_file(context)).get("enabled")
    if is_on is False:
        raise HostError("Project notes are off here. Run `crystal-host memory enable` first.")
    new_files = [] if switch.exists() else [switch]
    if is_on is None:
        with update_json(switch) as keys:
            keys["enabled"] = True
    notes = notes_in("project", context)
    with notes.held(context.deadline):
        old = _note_of(record, notes)
        name = old.name if old else _name(title, record)
        file = file_for(name)
        data = render({**fields, "evidence": evidence}, Note(name, title, body).render().decode())
        is_edited = old is not None and _is_edited(old)
        if old and is_edited and fields_of(old).get(_DIGEST) != fields[_DIGEST]:
            raise HostError(
                f"{notes.place_of(file)} was edited since it was published, and is kept. "
                "Edit it by hand, or delete it and publish again."
            )
        # Git may have checked it out with other line ends.
        before, changes = bytes_of(notes, file), []
        differs = (before or b"").replace(b"\r\n", b"\n") != data
        if is_changed := differs and not is_edited:
            changes.append(NoteChange("project", name, before, data))
            notes.write(name, data, context.deadline)
        removed, kept = list[str](), list[str]()
        for earlier in _predecessors(vault, record):
            if (outdated := _note_of(earlier, notes)) and _is_edited(outdated):
                kept.append(notes.place_of(file_for(outdated.name)))
            elif outdated:
                before = bytes_of(notes, file_for(outdated.name))
                changes.append(NoteChange("project", outdated.name, before, None))
                notes.forget(outdated.name, context.deadline)
                removed.append(notes.place_of(file_for(outdated.name)))
    path = notes.place_of(file)
    # Otherwise the lock and every replaced text would be committed with the notes.
    ignore_file = Path(path).with_name(".gitignore")
    with suppress(FileExistsError), ignore_file.open("xb") as ignored:
        ignored.write(b".lock\n.trash/\n")
        new_files += [ignore_file, ignore_file.with_name(".lock")]
    is_ignored = listing.is_ignored(vault.checkout, path)
    return Published(path, is_changed, is_ignored, removed, kept, changes, new_files)


def take_back(vault: Vault, published: Published) -> bool:
    """Leave the checkout as `publish` found it. False, with no change, if a note was edited."""
    context = replace(vault.context, data_name="memory")
    if not switch_file(context).exists():
        return not Path(published.path).exists()
    notes = notes_in("project", context)
    with notes.held(context.deadline):
        present = {one: bytes_of(notes, file_for(one.name)) for one in published.changes}
        if any(data not in (one.before, one.after) for one, data in present.items()):
            return False
        for change in (one for one, data in present.items() if data == one.after):
            if change.before is None:
                notes.purge(file_for(change.name), context.deadline)
            else:
                change.reversed().apply(notes, context.deadline)
    for file in () if notes.names() else published.new_files:
        file.unlink(missing_ok=True)
    return True


def published_ids(vault: Vault) -> set[str]:
    """Of the memories that have a note in this checkout."""
    with suppress(HostError, OSError):
        notes = notes_in("project", replace(vault.context, data_name="memory"))
        return {str(fields_of(note).get(PUBLISHED_FROM)) for note in notes.readable()}
    return set()


def without_citation(text: str) -> str:
    """A lesson's text without the list of its sessions."""
    return re.sub(_CITATION, "", text)


def yields_to_memory(note: Note, vault: Vault) -> bool:
    """Whether this vault has the memory itself. If the note was edited, the memory yields."""
    with suppress(HostError):
        record = vault.get(str(fields_of(note).get(PUBLISHED_FROM)))
        if record and vault.is_in(record, None) and not (record.private or marks(record)):
            if not _is_edited(note):
                return True
            # If both have changed, neither is known to be the later.
            if fields_of(note).get(_DIGEST) == _digest(*_text_of(record, vault)):
                vault.context.state.setdefault(REPLACED_BY_NOTES, set()).add(record.id)
    return False


def _refusal(vault: Vault, record: Record) -> str:
    [checked] = vault.checked([record])
    is_work = record.kind in ("task", "handoff", "receipt") or record.type == TASK_ARCHIVE_TYPE
    is_ours = "git_repo" not in record.fields or vault.projects.is_about_us(record)
    reasons = {
        "it is private": record.private,
        "it is a captured session": record.type == SESSION_TYPE,
        "it tells of work, and is no memory": is_work,
        "it is not this repository's": not (is_ours and vault.is_in(record, None)),
        "it was adopted from a file, so share that file": "adopted_from" in record.fields,
        "it quotes a session. Word it with `lessons accept ID --text`": record.text(QUOTES_SESSION),
        f"it is {' and '.join(marks(record))}": marks(record),
        f"it is stale, as {checked.stale}. Correct or confirm it first": checked.stale,
    }
    return next((reason for reason, applies in reasons.items() if applies), "")


def _text_of(record: Record, vault: Vault) -> tuple[str, str]:
    root = vault.checkout.root if vault.checkout else vault.context.workspace
    return one_line(_for_others(record.title, root), 200), _for_others(record.content, root)


def _for_others(text: str, root: Path) -> str:
    """The text without what only this machine may know: its paths, sessions and other records."""
    text = without_citation(without_private(text))
    text = re.sub(_CODE, _NOT_SHARED, text)
    # `[[ -f x ]]` and `[[1, 2]]` are code. Our own links are paths in the vault.
    text = replace_wikilinks(text, lambda link: _NOT_SHARED if _is_ours(link.text) else link.text)
    for folder, short in ((root, "."), (Path.home(), "~")):
        for written in (str(folder), folder.as_posix()):
            text = re.sub(rf"(?<![\w.]){re.escape(written)}(?![\w-])", short, text)
    return redact(re.sub(_USER_FOLDER, "~", text)).strip()


def _is_ours(link: str) -> bool:
    return bool(re.search(r"\d{4}-\d\d-\d\d-", link))


def _predecessors(vault: Vault, record: Record) -> list[Record]:
    chain = [record]
    for later in chain:
        linked = filter(None, map(vault.at, linked_in(vault.backend, later, "supersedes")))
        chain += [one for one in linked if one.id not in {seen.id for seen in chain}]
    return chain[1:]


def _note_of(record: Record, notes: Notes) -> Note | None:
    for note in notes.readable():
        # By name too, since `memory_write` keeps no frontmatter.
        if record.id in note.frontmatter or note.name.endswith(_name("", record)):
            return note
    return None


def _name(title: str, record: Record) -> str:
    words = "-".join(re.findall(r"[a-z0-9]+", title.lower()))[:50].rstrip("-")
    return f"{words}-{short_hash(record.id, 8)}".lstrip("-")


def _is_edited(note: Note) -> bool:
    return fields_of(note).get(_DIGEST) != _digest(note.title, note.body)


def _digest(title: str, body: str) -> str:
    return short_hash(" ".join(f"{title} {body}".split()), 12)
