"""`vault import`: reading another tool's memory, and adding the items that the vault lacks."""

import json
import os
import uuid
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import click

from crystal_host import (
    Host,
    HostError,
    ToolError,
    echo,
    echo_json,
    json_option,
    one_line,
    pass_host,
    warn,
)
from crystal_records import Record, Value, Vault, Where, Writer, record_path, wikilink
from crystal_records.backend import Progress
from crystal_records.importing.items import SUFFIXES, Item, SourceContents
from crystal_records.importing.writing import Relinker, batches, writing
from crystal_records.long_work import progress_bar
from crystal_records.model.adopted import ADOPTER
from crystal_records.writing.succession import trashed
from crystal_vault.commands.archive import is_archive, restore_archive
from crystal_vault.commands.common import (
    checked_namespace,
    namespace_option,
    open_vault,
    update_index,
)
from crystal_vault.readers import MAX_ITEMS, read_graph, read_notes

# Part of every imported id: with another value, each earlier import would be repeated.
_IDS = uuid.UUID("6d1f0c52-83b7-4a0e-9c55-2e7b41a9d3f8")
_OUTCOMES = ("new", "changed", "present", "forgotten")


@dataclass
class Step:
    """What becomes of one item, with the id, title and path of its record."""

    item: Item
    id: str
    title: str
    path: str
    outcome: Literal["new", "changed", "present", "forgotten", "skipped"]
    earlier_path: str | None = None
    """For a changed item, the record of its first version."""


@click.command("import")
@click.argument("source", type=click.Path(exists=True, path_type=Path))
@click.option(
    "--format",
    type=click.Choice(["memory-jsonl", "basic-memory", "markdown"], case_sensitive=False),
    help="Default: detected.",
)
@namespace_option
@click.option("--dry-run", is_flag=True, help="Show what would be added, and add nothing.")
@json_option
@pass_host
def import_source(
    host: Host,
    source: Path,
    format: str | None,
    namespace: str | None,
    dry_run: bool,
    as_json: bool,
) -> None:
    """Restore an archive, or copy in the memory that another tool holds.

    SOURCE is an archive from `vault export`, the reference MCP memory server's JSONL file, a
    basic-memory project, or a Markdown file or folder. It is never changed, and a second run adds
    only what is new or changed.
    """
    vault = open_vault(host, catch_up=False)
    if format is None and os.access(source, os.R_OK) and is_archive(source):
        if namespace is not None:
            raise HostError("An archive keeps its namespaces. Import it, then use `vault move`.")
        restore_archive(vault, source, dry_run, as_json)
        return
    if namespace is not None:
        namespace = checked_namespace(namespace, "--namespace")
    namespace = vault.namespace(namespace)
    try:
        found = _read_source(source.resolve(), format, vault)
    except OSError as error:
        raise HostError(f"{source} could not be read: {error.strerror}.") from None
    if not found.items and not found.skipped:
        raise HostError(
            f"{source} holds nothing to import. Name a JSONL memory file or a folder of Markdown."
        )
    update_index(vault)
    with progress_bar("Importing") as progress:
        steps = run_import(vault, found, namespace, dry_run, progress)
    if as_json:
        _print_json(vault, found, steps, namespace, dry_run)
    else:
        _print_text(vault, found, steps, namespace, dry_run)
    if found.skipped:
        raise click.exceptions.Exit(1)


def _read_source(path: Path, format: str | None, vault: Vault) -> SourceContents:
    if vault.is_folder and (_within(path, vault.root) or _within(vault.root, path)):
        raise HostError(
            f"{path} overlaps the vault at {vault.root}, which would be imported into itself. "
            "Name a source that neither contains the vault nor lies inside it."
        )
    if not (path.is_dir() or path.is_file()):
        raise HostError(f"{path} is not a regular file or a folder. Save it to a file first.")
    if format is None and path.is_file() and path.suffix.lower() not in SUFFIXES:
        with path.open("rb") as file:
            looks_like_json = b"{" in file.read(8)
        if not looks_like_json and path.suffix.lower() not in (".jsonl", ".ndjson", ".json"):
            raise HostError(f"The format of {path} is not clear. Name it with --format.")
        format = "memory-jsonl"
    if format != "memory-jsonl":
        with progress_bar("Reading") as progress:
            return read_notes(path, format, vault.redact, progress)
    if path.is_dir():
        raise HostError(f"{path} is a folder. Name the JSONL file itself.")
    return read_graph(path, vault.redact)


def _within(inner: Path, outer: Path) -> bool:
    """Comparing the paths is not enough, because some file systems ignore case."""
    inner, outer = inner.resolve(), outer.resolve()
    return inner.is_relative_to(outer) or (
        outer.exists()
        and any(os.path.exists(path) and path.samefile(outer) for path in (inner, *inner.parents))
    )


# Planning and writing


def run_import(
    vault: Vault, source: SourceContents, namespace: str, dry_run: bool, progress: Progress
) -> list[Step]:
    """Items that cannot be saved are added to `source.skipped`."""
    forgotten = {item.record.id: item.record for item in trashed(vault.backend)}
    adopted = {
        record.text("import_digest"): record
        for record in vault.newest(Where(namespace, agent=ADOPTER, private=True), MAX_ITEMS)
    }
    steps = []
    # Planning fills the first tenth of the progress bar, and writing the rest.
    for done, item in enumerate(source.items):
        progress(done // 10, len(source.items))
        if same := adopted.get(item.digest):
            steps.append(Step(item, same.id, same.title, same.path, "present"))
        else:
            steps.append(_plan(vault, item, namespace, forgotten))
    relinker = Relinker([(step.item, step.path) for step in steps])
    wanted, done = [step for step in steps if step.outcome in ("new", "changed")], 0
    for batch in batches(wanted):
        progress((len(wanted) + done * 9) // 10, len(wanted))
        with writing(vault, dry_run) as writer:
            for step in batch:
                try:
                    # Another import may have run since the plan was made.
                    if writer.load(step.id):
                        step.outcome = "present"
                    else:
                        _create(writer, step, namespace, source.format, relinker)
                except ToolError as reason:
                    step.outcome = "skipped"
                    source.skipped.append((step.item.place, str(reason)))
        done += len(batch)
    return steps


def _plan(vault: Vault, item: Item, namespace: str, forgotten: dict[str, Record]) -> Step:
    """The first version that was imported has the item's id, and each other one has its own."""
    item_id = uuid.uuid5(_IDS, json.dumps([namespace, item.key]))
    title = one_line(vault.redact(item.title), 200) or "Untitled"
    record_id, earlier_path = str(item_id), None
    live = vault.get(record_id)
    first = live or forgotten.get(record_id)
    is_changed = first is not None and first.text("import_digest") not in (item.digest, "")
    if is_changed:
        earlier_path = live.path if live else None
        record_id = str(uuid.uuid5(item_id, item.digest))
        live = vault.get(record_id)
    if known := live or forgotten.get(record_id):
        return Step(item, record_id, title, known.path, "present" if live else "forgotten")
    path = record_path(namespace, item.kind, title, item.created, record_id)
    return Step(item, record_id, title, path, "changed" if is_changed else "new", earlier_path)


def _create(writer: Writer, step: Step, namespace: str, format: str, relinker: Relinker) -> None:
    item = step.item

    def relinked(text: str) -> str:
        return relinker.rewritten(text, item, step.path)

    fields: dict[str, Value] = {"updated": item.created}
    for key, value in item.fields.items():
        if isinstance(value, list):
            value = list(map(relinked, value))
        fields[key] = relinked(value) if isinstance(value, str) else value
    fields |= {"id": step.id, "title": step.title, "agent": f"import:{format}"}
    fields |= {"imported_from": item.place, "import_digest": item.digest}
    if step.title != item.title:
        fields.setdefault("source_title", item.title)
    lines = [f"First imported as {wikilink(step.earlier_path)}"] if step.earlier_path else []
    content = relinked(item.content)
    writer.create(namespace, item.kind, fields, content, related_lines=lines, created=item.created)


# Reporting


def _print_text(
    vault: Vault, source: SourceContents, steps: list[Step], namespace: str, dry_run: bool
) -> None:
    for label, problems in (("Note on", source.notices), ("Skipped", source.skipped)):
        for place, reason in problems:
            warn(vault.redact(f"{label} {place}: {reason}"))
    for step in steps:
        if step.outcome == "changed" or (dry_run and step.outcome == "new"):
            echo(f"{step.outcome}: {vault.redact(step.item.place)} -> {step.path}")
    counts = Counter(step.outcome for step in steps)
    added = counts["new"] + counts["changed"]
    others = {
        "of them changed in the source (earlier records are kept)": counts["changed"],
        "already there": counts["present"],
        "forgotten earlier": counts["forgotten"],
        "skipped": len(source.skipped),
    }
    rest = "".join(f", {count} {what}" for what, count in others.items() if count)
    verb = "Would import" if dry_run else "Imported"
    line = f"{verb} {added} record(s) from {source.format} into {namespace}{rest}."
    if added and vault.access.has_redacted:
        line += f"\nSecrets {'would be' if dry_run else 'were'} redacted."
    echo(line)


def _print_json(
    vault: Vault, source: SourceContents, steps: list[Step], namespace: str, dry_run: bool
) -> None:
    def listed(problems: list[tuple[str, str]]) -> list[dict[str, str]]:
        return [{"source": vault.redact(at), "reason": vault.redact(why)} for at, why in problems]

    records = [
        {
            "source": vault.redact(step.item.place),
            "outcome": step.outcome,
            "id": step.id,
            "path": step.path,
        }
        for step in steps
        if step.outcome != "skipped"
    ]
    echo_json(
        {
            "format": source.format,
            "namespace": namespace,
            "dry_run": dry_run,
            "counts": {name: sum(step.outcome == name for step in steps) for name in _OUTCOMES},
            "records": records,
            "skipped": listed(source.skipped),
            "notices": listed(source.notices),
        }
    )
