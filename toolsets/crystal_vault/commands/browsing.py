"""The commands that only read: `search`, `list`, `show` and `review`."""

import sys
import time
from collections.abc import Callable
from typing import Any

import click

from crystal_host import Host, HostError, echo, echo_json, json_option, one_line, pass_host
from crystal_records import KINDS, Record, Vault, render
from crystal_records.long_work import progress_bar
from crystal_records.review import Review, checked_in_full
from crystal_records.staleness.dead_claims import DeadClaims
from crystal_vault import listings
from crystal_vault.commands.common import namespace_option, open_vault

_PAIR_HEADINGS = {"contradiction": "Likely contradictions", "duplicate": "Likely duplicates"}
_NEXT_STEPS = """If one still holds: crystal-host call remember code=CODE confirm=true
To correct it:      crystal-host call remember code=CODE content='...'
To retire it:       crystal-host call remember code=CODE status=archived"""


def _listing_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in (
        json_option,
        click.option("--include-private", is_flag=True, help="Show private records too."),
        click.option("--limit", type=click.IntRange(1, 1000), default=10, show_default=True),
        click.option("--tag", "tags", multiple=True, help="Only with this tag. Repeatable."),
        click.option("--kind", type=click.Choice(KINDS, case_sensitive=False)),
        click.option("--type", type=click.Choice(["context", "handoff"])),
        click.option("--agent", help="Only those that this agent wrote."),
        namespace_option,
    ):
        command = option(command)
    return command


@click.command(context_settings={"ignore_unknown_options": True})
@click.argument("query", nargs=-1, required=True)
@_listing_options
@pass_host
def search(host: Host, query: tuple[str, ...], **options: Any) -> None:
    """Find records that hold every word of QUERY."""
    _print_listing(host, " ".join(query), **options)


@click.command("list")
@_listing_options
@pass_host
def list_records(host: Host, **options: Any) -> None:
    """List the newest records."""
    _print_listing(host, None, **options)


def _print_listing(host: Host, query: str | None, as_json: bool, limit: int, **chosen: Any) -> None:
    vault = open_vault(host)
    where = listings.filters(vault, **chosen)
    # A terminal has no output limit, so nothing is paged.
    room = sys.maxsize
    if as_json:
        found = vault.matching(where, query, limit) if query else vault.newest(where, limit)
        echo_json([_whole_as_data(record) for record in vault.checked(found)])
    elif query is None:
        echo(listings.newest_records(vault, where, limit, 0, room))
    else:
        echo(listings.search_results(vault, where, query, limit, 0, room))


@click.command()
@click.argument("id")
@json_option
@pass_host
def show(host: Host, id: str, as_json: bool) -> None:
    """Print one record whole, by id or short code."""
    vault = open_vault(host)
    record = vault.get(id)
    if record is None:
        raise HostError("Memory not found. `crystal-host vault list` shows the ids.")
    [record] = vault.checked([record])
    if as_json:
        echo_json(_whole_as_data(record))
        return
    lines = [
        f"{key}: {record.text(key) or str(value).lower()}" for key, value in record.fields.items()
    ]
    if marks := render.marks(record):
        lines.append(f"marks:{marks}")
    echo("\n".join([f"path: {vault.backend.place_of(record.path)}", *lines, "", record.content]))


def _whole_as_data(record: Record) -> dict[str, Any]:
    return record.fields | {
        "path": record.path,
        "title": record.title,
        "created": record.created.isoformat().replace("+00:00", "Z"),
        "revision": record.revision,
        "tags": record.tags,
        "content": record.content,
        **render.marks_as_data(record),
    }


@click.command()
@namespace_option
@json_option
@pass_host
def review(host: Host, namespace: str | None, as_json: bool) -> None:
    """List stale memories, likely contradictions and likely duplicates. Changes nothing."""
    vault = open_vault(host)
    namespace = vault.namespace(namespace)
    found = _run_review(vault, namespace)
    stale, unchecked = list(found.stale.values()), sorted(found.unchecked)
    pairs = {
        relation: [
            (checked_in_full(vault, pair.older), checked_in_full(vault, pair.newer))
            for pair in found.pairs.values()
            if pair.relation == relation
        ]
        for relation in _PAIR_HEADINGS
    }
    if as_json:
        data: dict[str, Any] = {"stale": [_review_data(r) | {"reason": r.stale} for r in stale]}
        for relation, listed in pairs.items():
            data[f"{relation}s"] = [list(map(_review_data, pair)) for pair in listed]
        if unchecked:
            data["unchecked"] = unchecked
        echo_json(data)
        return
    if stale:
        echo("\n".join([f"Stale ({len(stale)})", *map(_review_line, stale), ""]))
    for relation, listed in pairs.items():
        if listed:
            echo(f"{_PAIR_HEADINGS[relation]} ({len(listed)}), the older first")
        for older, newer in listed:
            echo(f"{_review_line(older)}\n{_review_line(newer)}\n")
    nothing = f"Nothing to review among the {found.total:,} memories of {one_line(namespace)}."
    echo(_NEXT_STEPS if stale or found.pairs else nothing)
    if vault.checkout is None or namespace != vault.namespace():
        echo("Staleness was not checked: run this in that repository's checkout.")
        return
    if claims := DeadClaims.of(vault.checkout, vault.context).found.claims:
        echo(f"Instructions and notes make {len(claims)} dead claim(s): see `crystal-host check`.")
    if unchecked:
        echo(f"{len(unchecked):,} could not be compared with the code, and are marked [unchecked].")


def _run_review(vault: Vault, namespace: str) -> Review:
    found = Review([namespace])
    found.renew(vault)
    with progress_bar("Reviewing") as progress:
        while not found.is_done:
            progress(found.checked + found.compared, 2 * found.total)
            until = time.monotonic() + 1
            found.check(vault, until)
            found.compare(vault, until)
    return found


def _review_line(record: Record) -> str:
    heading = f"  {record.code}  {record.created.date()}  {render.marked_title(record)}"
    return f"{heading}\n    {one_line(record.content, 160)}"


def _review_data(record: Record) -> dict[str, Any]:
    named = {"id": record.id, "code": record.code, "title": record.title, "path": record.path}
    return named | render.marks_as_data(record)
