"""What `vault import` does: reading a source, importing it and reporting."""

import os
from collections import Counter
from pathlib import Path

import click
from pydantic import TypeAdapter, ValidationError

from crystal_host import HostError, echo, echo_json, warn
from crystal_records import Vault, arguments
from crystal_records.importing.items import SourceContents
from crystal_records.importing.notes import SUFFIXES, read_notes
from crystal_vault.archive.format import is_archive
from crystal_vault.archive.restoring import restore_archive
from crystal_vault.importing.graph_file import read_graph
from crystal_vault.importing.importer import Step, run_import
from crystal_vault.progress import progress_bar

_OUTCOMES = ("new", "changed", "present", "forgotten")


def import_source(
    vault: Vault,
    source: Path,
    format: str | None,
    namespace: str | None,
    dry_run: bool,
    as_json: bool,
) -> None:
    if format is None and os.access(source, os.R_OK) and is_archive(source):
        if namespace is not None:
            raise HostError("An archive keeps its namespaces. Import it, then use `vault move`.")
        restore_archive(vault, source, dry_run, as_json)
        return
    namespace = vault.namespace(_checked(namespace))
    try:
        found = _read(source.resolve(), format, vault)
    except OSError as error:
        raise HostError(f"{source} could not be read: {error.strerror}.") from None
    if not found.items and not found.skipped:
        raise HostError(
            f"{source} holds nothing to import. Name a JSONL memory file or a folder of Markdown."
        )
    with progress_bar("Indexing") as progress:
        vault.catch_up(None, progress)
    with progress_bar("Importing") as progress:
        steps = run_import(vault, found, namespace, dry_run, progress)
    (_print_json if as_json else _print)(vault, found, steps, namespace, dry_run)
    if found.skipped:
        raise click.exceptions.Exit(1)


def _checked(namespace: str | None) -> str | None:
    try:
        return None if namespace is None else TypeAdapter(arguments.Name).validate_python(namespace)
    except ValidationError:
        raise HostError("--namespace must be text of 1 to 100 characters.") from None


def _read(path: Path, format: str | None, vault: Vault) -> SourceContents:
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


def _print(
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
    if added and vault.saved(line) != line:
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
