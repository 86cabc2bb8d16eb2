"""The commands that list namespaces, move records, and separate two repositories of one name."""

import sys
from collections.abc import Container, Iterable
from contextlib import suppress
from pathlib import Path

import click

from crystal_host import Host, HostError, echo, echo_json, json_option, one_line, pass_host
from crystal_records import Document, Record, Unusable, Vault, Where, Writer
from crystal_records.backend import Change
from crystal_records.cards import card_path
from crystal_records.long_work import progress_bar
from crystal_records.model.reach import SESSIONS_PREFIX, project_namespace
from crystal_records.projects import claims
from crystal_records.projects.authorship import Authorship, newest
from crystal_records.projects.lookup import Projects
from crystal_records.sessions.store import Sessions
from crystal_records.staleness.checkout import Checkout
from crystal_records.writing.moving import linked_tasks, move_in_batches, records_in, stage_move
from crystal_records.writing.succession import trashed
from crystal_vault.commands.common import checked_namespace, open_vault
from crystal_vault.tools import CARDS

MAX_CHECKED = 2000


@click.command("namespaces")
@json_option
@pass_host
def list_namespaces(host: Host, as_json: bool) -> None:
    """List the namespaces, each with its number of records."""
    vault = open_vault(host)
    counts = {name: _count(vault, name) for name in vault.namespaces()}
    own = vault.namespace()
    if as_json:
        echo_json([{"namespace": name, "records": count} for name, count in counts.items()])
        return
    for name, count in counts.items():
        echo(f"{count:>7}  {one_line(name)}{' (this workspace)' if name == own else ''}")
    if not counts:
        echo("The vault holds no records yet.")


def _count(vault: Vault, namespace: str) -> int:
    """Without the further namespaces that a read of this one looks in."""
    where = vault.access.allowed(Where(namespace, private=True)).but(also_in=())
    return sum(vault.backend.ask(lambda index: index.count_by_type(where)).values())


@click.command()
@click.argument("ids", nargs=-1)
@click.option("--from", "source", metavar="NAMESPACE", help="Move this whole namespace.")
@click.option("--to", "target", metavar="NAMESPACE", required=True, help="It may already exist.")
@pass_host
def move(host: Host, ids: tuple[str, ...], source: str | None, target: str) -> None:
    """Move records, or a whole namespace, to another namespace. Ids and links are kept."""
    if bool(ids) == (source is not None):
        raise HostError("Name either the records to move, or a namespace with --from.")
    vault = open_vault(host)
    target = vault.namespace_meant(checked_namespace(target, "--to"), leaving=source)
    if source == target:
        raise HostError("--from and --to name the same namespace.")
    if source is None:
        with vault.writing(alone=True) as writer:
            count = stage_move(writer, [_record(vault, key) for key in ids], target)
    else:
        count = _move_namespace(vault, source, target)
    echo(f"Moved {count} record(s) to {target}.")


def _record(vault: Vault, key: str) -> Record:
    if record := vault.get(key):
        return record
    raise HostError(f"Memory not found: {key}. `crystal-host vault list` shows the ids.")


def _move_namespace(vault: Vault, source: str, target: str) -> int:
    projects = vault.projects
    if doubts(vault).get(target) == source:
        target = vault.claim(target)
        if count := _move_older(vault, source, target):
            return count
    records, forgotten = records_in(vault.backend, source), list(_forgotten(vault, source))
    claimed = _claims_on(projects, source)
    if not (records or forgotten or claimed or _cards(vault, source)):
        raise HostError(f"{source} holds no records. `crystal-host vault namespaces` lists them.")
    with progress_bar("Moving") as progress:
        move_in_batches(vault, records, forgotten, target, progress)
    _move_cards(vault, source, target)
    if claimed and target.startswith(project_namespace("")):
        # The repository goes where its records went.
        Sessions(vault).move(source, target)
        # One claim for both, since whoever joins two namespaces wants their repositories to share.
        joined = {item for c in claimed + _claims_on(projects, target) for item in c.fingerprints}
        new = claims.new_claim(target, joined)
        with vault.writing(alone=True) as writer:
            writer.changes[new.path] = new
            _remove_claims(writer, claimed)
    projects.forget_cached()
    return len(records)


def doubts(vault: Vault) -> dict[str, str]:
    """For each repository's namespace, another whose records may be that repository's."""
    own, known = vault.projects.own, vault.projects.claims()
    found = {}
    for namespace, [theirs, *_] in claims.claimants(known).items():
        for name in claims.values(theirs, "name"):
            if project_namespace(name) == namespace:
                continue
            if doubted := claims.choose(name, sorted(theirs), known, {}).in_doubt:
                found[namespace] = doubted
    return found | ({own.namespace: own.in_doubt} if own.in_doubt else {})


def _move_older(vault: Vault, source: str, target: str) -> int:
    """If a namesake claimed `source` only by coming first, move what it found there."""
    claimed = _claims_on(vault.projects, source)
    if not (claimed and claimed[0].is_unproven):
        return 0
    records = [*_records_and_sessions(vault, source), *_forgotten(vault, source).values()]
    older = {record.id for record in records if record.order / 10**6 < claimed[0].created}
    if count := _move_some(vault, source, target, older):
        theirs = claims.claimants(vault.projects.claims())[target][0]
        _claim_apart(vault, target, theirs, source)
        echo(
            f"The repository that now has {one_line(source)} keeps what it saved there. "
            "If both are one project, run this again."
        )
    return count


def _claim_apart(vault: Vault, namespace: str, fingerprints: Iterable[str], other: str) -> None:
    new = claims.new_claim(namespace, {*fingerprints, f"apart:{other}"})
    with vault.writing(alone=True) as writer:
        writer.changes[new.path] = new
    vault.projects.forget_cached()


def _cards(vault: Vault, namespace: str) -> dict[str, tuple[str, bytes]]:
    """Each of the namespace's companion cards, with its path and bytes."""
    found = {}
    for card in CARDS:
        path = card_path(vault, namespace, card)
        with suppress(Unusable):
            stored = vault.backend.read(path)
            if stored and Document.parse(stored[0]).fields.get("namespace") == namespace:
                found[card] = path, stored[0]
    return found


def _move_cards(vault: Vault, source: str, target: str) -> None:
    with vault.writing(alone=True) as writer:
        taken = _cards(vault, target)
        for card, (path, data) in _cards(vault, source).items():
            new_path = card_path(vault, target, card)
            if card in taken or vault.backend.exists(new_path):
                echo(f"{target} has a {card} card of its own, so {path} stays.")
                continue
            writer.put(new_path, None, Document.parse(data).edited({"namespace": target}))
            writer.changes[path] = Change(path, data, None)


@click.command()
@click.argument(
    "checkouts", nargs=-1, type=click.Path(exists=True, file_okay=False, path_type=Path)
)
@click.option(
    "--unrelated",
    is_flag=True,
    help="This is a project of its own, though it shares a first commit, name or URL.",
)
@pass_host
def separate(host: Host, checkouts: tuple[Path, ...], unrelated: bool) -> None:
    """Give each repository that shares this one's namespace its own, with its records.

    It looks at this workspace, at CHECKOUTS, and at the folders where the records were saved.
    """
    vault = open_vault(host)
    if vault.checkout is None:
        raise HostError("Run this in a git checkout of one of the repositories.")
    vault.projects.forget_cached()
    if unrelated:
        _set_apart(vault, vault.checkout)
        return
    names = (vault.projects.own.namespace, *vault.projects.own.also_in)
    records = [record for name in names for record in _records_and_sessions(vault, name)]
    # The first to have saved keeps the name.
    records.sort(key=lambda record: record.order)
    saved_in = dict.fromkeys(map(Authorship(vault.context, vault.checkout).folder_of, records))
    folders = [*(Path(folder) for folder in saved_in if folder), host.places.workspace, *checkouts]
    moved = sum(_gather(vault, folder.resolve()) for folder in folders if folder.is_dir())
    vault.projects.forget_cached()
    if left := mixed_namespaces(vault):
        echo(
            f"{one_line(left[0])} still holds records that seem to be another repository's. Run "
            "this again with the path of its checkout. If that is on another machine, sync, and "
            "run this there."
        )
    elif not moved:
        echo("There is nothing to separate.")


def _set_apart(vault: Vault, checkout: Checkout) -> None:
    """Settle what no evidence can: a doubt, or else a project that began as a clone."""
    projects, source = vault.projects, vault.projects.own.namespace
    if doubted := projects.own.in_doubt:
        _claim_apart(vault, vault.claim(source), projects.own.fingerprints, doubted)
        echo(f"Noted that {one_line(doubted)} is another repository's.")
        return
    authorship = Authorship(vault.context, checkout)
    if not (original := original_of(projects)):
        raise HostError(f"No repository with another origin has claimed {one_line(source)}.")
    name = projects.name or ""
    own = [item for item in projects.fingerprints if item not in original.fingerprints]
    # With several, it was cloned from a checkout here, which must stay where it is.
    kinds = ("url:", "checkout:") if len(claims.values(own, "checkout")) == 1 else ("url:",)
    kept = [f"name:{name}", *(item for item in own if item.startswith(kinds))]
    target = claims.free_namespace(name, kept, projects.claims())

    def is_ours(record: Record) -> bool:
        if folder := authorship.folder_of(record):
            return Path(folder).is_relative_to(checkout.root)
        return record.text("git_repo") == name and f"name:{name}" in own

    records = [*_records_and_sessions(vault, source), *_forgotten(vault, source).values()]
    count = _move_some(vault, source, target, {record.id for record in filter(is_ours, records)})
    _claim_apart(vault, target, kept, source)
    echo(f"Moved {count} record(s) of {checkout.root} from {source} to {target}.")


def original_of(projects: Projects) -> claims.Claim | None:
    """The first claim on our namespace, if it was made under another URL than ours."""
    urls = set(claims.values(projects.fingerprints, "url"))
    first = next(iter(_claims_on(projects, projects.own.namespace)), None)
    if first and claims.values(first.fingerprints, "root"):
        return first if urls.difference(claims.values(first.fingerprints, "url")) else None
    return None


def mixed_namespaces(vault: Vault) -> list[str]:
    """Those of the project's namespaces in which another repository has records."""
    projects = vault.projects
    if not (vault.checkout and projects.fingerprints):
        return []
    authorship, mixed = Authorship(vault.context, vault.checkout, projects.claims()), []
    for name in (projects.own.namespace, *projects.own.also_in):
        records = _records_and_sessions(vault, name, MAX_CHECKED)
        verdicts = zip(records, authorship.verdicts(records), strict=True)
        foreign = [record for record, verdict in verdicts if verdict is False]
        # Since our claim, an unknown commit is a teammate's that has not been fetched yet.
        older = filter(authorship.predates_claims, foreign)
        is_sure = name != projects.own.namespace or any(map(authorship.is_from_namesake, foreign))
        if foreign and (is_sure or list(older)):
            mixed.append(name)
    return mixed


def _gather(vault: Vault, folder: Path) -> int:
    """Move one repository's records into its own namespace. Returns how many."""
    if (checkout := Checkout.holding(folder)) is None:
        return 0
    projects = Projects(vault.context, vault.backend, checkout.root)
    with vault.backend.locked(reads=True):
        target = projects.claim(projects.own.namespace)
    authorship, total = Authorship(vault.context, checkout, projects.claims()), 0
    for source in projects.own.also_in:
        records = [*_records_and_sessions(vault, source), *_forgotten(vault, source).values()]
        # True if this repository saved the record, False if another did, and None if unknown.
        verdicts = dict(zip((r.id for r in records), authorship.verdicts(records), strict=True))
        claimed, fingerprints = _claims_on(projects, source), projects.own.fingerprints
        our_claims = [c for c in claimed if claims.are_related(c.fingerprints, fingerprints)]
        is_shared = False in verdicts.values() or our_claims != claimed or source == claims.DEFAULT
        ours = {key for key, verdict in verdicts.items() if verdict or not is_shared}
        count = _move_some(vault, source, target, ours)
        with vault.writing(alone=True) as writer:
            _remove_claims(writer, our_claims)
        if unknown := sum(verdicts[key] is None for key in verdicts.keys() - ours):
            echo(f"{unknown} record(s) do not say where they were saved, and stay in {source}.")
        echo(f"Moved {count} record(s) of {checkout.root} from {source} to {target}.")
        total += count
        projects.forget_cached()
    return total


def _move_some(vault: Vault, source: str, target: str, ids: Container[str]) -> int:
    """Move these records and sessions, and the tasks that are tied to them. Returns how many."""
    live = [record for record in newest(vault.backend, source, sys.maxsize) if record.id in ids]
    live += linked_tasks(vault.backend, live)
    live += [archive for task in live for archive in vault.access.archives(task)]
    live = list({record.id: record for record in live}.values())
    in_trash = [path for path, record in _forgotten(vault, source).items() if record.id in ids]
    count = Sessions(vault).move(source, target, ids) + len(live)
    move_in_batches(vault, live, in_trash, target)
    return count


def _records_and_sessions(vault: Vault, namespace: str, limit: int = sys.maxsize) -> list[Record]:
    return [
        record
        for backend in vault.projects.backends()
        for name in (namespace, SESSIONS_PREFIX + namespace)
        for record in newest(backend, name, limit)
    ]


def _forgotten(vault: Vault, namespace: str) -> dict[str, Record]:
    """By their paths in the trash."""
    items = trashed(vault.backend)
    return {item.path: item.record for item in items if item.record.namespace == namespace}


def _claims_on(projects: Projects, namespace: str) -> list[claims.Claim]:
    return [claim for claim in projects.claims() if claim.namespace == namespace]


def _remove_claims(writer: Writer, removed: Iterable[claims.Claim]) -> None:
    for claim in removed:
        writer.changes[claim.path] = Change(claim.path, claim.data, None)
