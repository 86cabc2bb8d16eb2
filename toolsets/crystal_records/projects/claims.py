"""Claims: small files in the vault that say which repository a namespace belongs to.

A claim is never edited, so two machines' claims never conflict in a sync.
"""

import os
import re
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import product, takewhile
from typing import NamedTuple, Self

from crystal_host.util.stamps import short_hash
from crystal_records.backend import Backend, Change
from crystal_records.markdown.document import Document, render
from crystal_records.markdown.frontmatter import Unusable, Value, parse_time
from crystal_records.model.names import folder_of
from crystal_records.model.reach import project_namespace
from crystal_records.model.record import strings

FOLDER = "_projects/"
DEFAULT = "default"
PREFIX = project_namespace("")
"""How the namespaces of repositories and folders begin."""

# An SSH alias, such as `work` or `github.com-work`, may stand for any host.
_ALIAS = re.compile(r"[^.]*|.*\.[^.]*[-_][^.]*")
_BODY = "This file says which repository the namespace belongs to. Agents never see it.\n"


class Claim(NamedTuple):
    created: float
    path: str
    namespace: str
    fingerprints: frozenset[str]
    is_unproven: bool
    """Whether the namespace had records then, of which none showed whose they were."""

    data: bytes

    @classmethod
    def parse(cls, path: str, data: bytes) -> Self | None:
        """None for a file that is no usable claim."""
        try:
            fields = Document.parse(data).fields
        except Unusable:
            return None
        if not isinstance(namespace := fields.get("namespace"), str):
            return None
        created = parse_time(str(fields.get("created")))
        seconds = created.timestamp() if created else 0
        fingerprints = frozenset(strings(fields.get("fingerprints")))
        return cls(seconds, path, namespace, fingerprints, "unproven" in fields, data)


class Tally(NamedTuple):
    """How many of a namespace's records this repository wrote, and how many another did."""

    ours: int = 0
    foreign: int = 0
    is_alike: bool = False
    """Whether the files that they cite are here, more often unchanged than missing."""

    came_later: bool = False
    """Whether another repository on this machine saved there first."""


@dataclass
class Project:
    namespace: str
    """Where its new records go."""

    also_in: list[str] = field(default_factory=list)
    """Other namespaces that hold earlier records of it."""

    fingerprints: list[str] = field(default_factory=list)
    """Those of the checkout, and those that other clones have claimed the namespace with."""

    needs_claim: bool = False
    of_others: list[str] = field(default_factory=list)
    """The namespaces that only other repositories have claimed."""

    is_unproven: bool = False
    """For the claim: see `Claim.is_unproven`."""

    in_doubt: str = ""
    """A namespace of its name or URL, whose records may be this repository's after all."""


# A server needs every claim at each call of a hook. By the file's place and stamp.
_parsed: dict[tuple[str, str], Claim | None] = {}


def read_claims(backend: Backend) -> list[Claim]:
    """The oldest first."""
    claims = []
    for path, stamp in backend.stamps(FOLDER).items():
        key = (backend.place_of(path), stamp)
        with suppress(OSError, Unusable):
            if key not in _parsed and (stored := backend.read(path)):
                _parsed[key] = Claim.parse(path, stored[0])
        claims.append(_parsed.get(key))
    return sorted(filter(None, claims))


def new_claim(namespace: str, fingerprints: Collection[str], is_unproven: bool = False) -> Change:
    path = f"{FOLDER}{folder_of(namespace)}-{os.urandom(4).hex()}.md"
    fields: dict[str, Value] = {"namespace": namespace, "fingerprints": sorted(fingerprints)}
    fields |= {"created": datetime.now(UTC).isoformat(), "unproven": is_unproven or None}
    return Change(path, None, render(fields, _BODY))


def values(fingerprints: Iterable[str], kind: str) -> list[str]:
    prefix = f"{kind}:"
    return sorted(item.removeprefix(prefix) for item in fingerprints if item.startswith(prefix))


def are_related(first: Iterable[str], second: Iterable[str]) -> bool:
    """First commits decide where both are known, since a URL can be reused or set by mistake."""
    first, second = set(first), set(second)
    if not (shared := first & second):
        return False
    if values(shared, "root") or values(shared, "checkout"):
        return True
    both_have_roots = values(first, "root") and values(second, "root")
    return bool(values(shared, "begun") or not both_have_roots) and _share_url(first, second)


def _share_url(first: Iterable[str], second: Iterable[str]) -> bool:
    ours, theirs = ([url.partition("/") for url in values(one, "url")] for one in (first, second))
    return any(
        host == other or ("/" in path and any(map(_ALIAS.fullmatch, (host, other))))
        for (host, _, path), (other, _, other_path) in product(ours, theirs)
        if path == other_path
    )


def claimants(claims: Iterable[Claim]) -> dict[str, list[set[str]]]:
    """For each namespace, the fingerprints of each repository that claims it. The first owns it."""
    found: dict[str, list[set[str]]] = {}
    for claim in claims:
        repositories = found.setdefault(claim.namespace, [])
        related = [known for known in repositories if are_related(known, claim.fingerprints)]
        if not related:
            repositories.append(set(claim.fingerprints))
            continue
        related[0].update(claim.fingerprints, *related)
        for merged in related[1:]:
            repositories.remove(merged)
    return found


def choose(
    name: str, fingerprints: list[str], claims: list[Claim], tallies: Mapping[str, Tally]
) -> Project:
    """The project of a repository. `tallies` covers the namespaces that it may have written to."""
    repositories = claimants(claims)
    owners = {namespace: first for namespace, (first, *_) in repositories.items()}
    owned = _owned(fingerprints, owners, tallies)
    for namespace in owned:
        if values(owners[namespace], "apart") and not values(owners[namespace], "root"):
            # It began as a clone of another project, whose commits and records say nothing now.
            others = [other for other in owners if other != namespace]
            return Project(namespace, fingerprints=sorted(owners[namespace]), of_others=others)
    most_first = sorted(tallies, key=lambda namespace: -tallies[namespace].ours)
    written_to = [namespace for namespace in most_first if tallies[namespace].ours]
    by_name, longer_names = project_namespace(name), _longer_names(name, fingerprints)

    def may_take(namespace: str) -> bool:
        ours, foreign, is_alike, came_later = tallies.get(namespace, Tally())
        if namespace not in owners:
            return bool(ours or not foreign) and not came_later and _is_a_name(namespace)
        if is_alike and _share_url(fingerprints, owners[namespace]):
            # The same files at the same URL: its history was squashed.
            return True
        # Fingerprints cannot relate a shallow fork to its source, but the records can.
        both_have_roots = values(fingerprints, "root") and values(owners[namespace], "root")
        return bool(ours) and not (foreign or both_have_roots)

    # A namespace that has records is better than an empty one.
    with_records = [one for one in (by_name, *written_to, *tallies) if one in tallies]
    free = filter(may_take, [*with_records, by_name, *longer_names])
    namespace = [*owned, *free, longer_names[-1]][0]
    claimed_too_late = [
        other
        for other, (_, *later) in repositories.items()
        if any(are_related(fingerprints, theirs) for theirs in later)
    ]
    _, *also_in = dict.fromkeys([namespace, *owned, *written_to, *claimed_too_late])
    claimed = owners.get(namespace, set())
    first_claim = next((claim for claim in claims if claim.namespace == by_name), None)
    is_undecided = first_claim.is_unproven if first_claim else by_name in tallies
    # Whoever had our URL first is this repository before a rewrite, or else an unrelated one.
    earlier = takewhile(lambda other: other != namespace, owners)
    doubts = [other for other in earlier if _share_url(fingerprints, owners[other])]
    doubts += [by_name] if is_undecided else []
    settled = (namespace, *also_in, *values(claimed, "apart"))
    return Project(
        namespace,
        also_in,
        sorted(claimed.union(worth_claiming(fingerprints))),
        needs_claim=not claimed.issuperset(worth_claiming(fingerprints)),
        of_others=[other for other in owners if other not in (namespace, *also_in)],
        is_unproven=not claimed and namespace in tallies and not tallies[namespace].ours,
        in_doubt=next((other for other in doubts if other not in settled), ""),
    )


def worth_claiming(fingerprints: Iterable[str]) -> list[str]:
    """A checkout's own marker is left out if it can be, or each new clone would add a claim."""
    lasting = [item for item in fingerprints if not item.startswith("checkout:")]
    return lasting if values(lasting, "root") or values(lasting, "url") else list(fingerprints)


def _owned(
    fingerprints: list[str], owners: Mapping[str, set[str]], tallies: Mapping[str, Tally]
) -> list[str]:
    """The surest first. A shallow clone's URL may have been that of several repositories."""
    related = [name for name in owners if are_related(fingerprints, owners[name])]
    rooted = [name for name in related if values(owners[name], "root")]
    if rooted and not values(fingerprints, "root"):
        # One that has had other URLs too has probably left this one.
        urls = {name: len(values(owners[name], "url")) for name in rooted}
        best = min(rooted, key=lambda name: (-tallies.get(name, Tally()).ours, urls[name]))
        rooted = [name for name in rooted if are_related(owners[best], owners[name])]
    return rooted + [name for name in related if not values(owners[name], "root")]


def free_namespace(name: str, fingerprints: list[str], claims: Iterable[Claim]) -> str:
    """For a repository that leaves the one it has shared."""
    taken = {claim.namespace for claim in claims}
    names = [project_namespace(name), *_longer_names(name, fingerprints)]
    return next((one for one in names if one not in taken), names[-1])


def _longer_names(name: str, fingerprints: list[str]) -> list[str]:
    """For a repository whose name is taken: `project/OWNER-NAME`, then one with a hash."""
    paths = [url.split("/") for url in values(fingerprints, "url")]
    owners = [path[-2] for path in paths if path[2:] and path[-1] == name.lower()]
    surest = next(filter(None, (values(fingerprints, k) for k in ("root", "url", "checkout"))), [])
    digest = short_hash(ascii(surest[:1]), 6)
    names = [f"{owner}-{name}" for owner in owners] + [f"{name[:80]}-{digest}"]
    return list(map(project_namespace, names))


def _is_a_name(namespace: str) -> bool:
    """Release 0.2 also made namespaces such as `project/.` and `project/shop.git # work`."""
    return namespace.startswith(PREFIX) and not re.search(r"/\.+$|\s[#;]", namespace)
