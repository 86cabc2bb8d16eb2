"""Stale memories, contradictions and duplicates, and settling one or many of them."""

import time
from collections.abc import Callable
from contextlib import suppress

from starlette.responses import Response

from crystal_dashboard.rendering import record_body, side_by_side
from crystal_dashboard.visit import EVERY_NAMESPACE, Notice, Shown, Visit
from crystal_host import HostError
from crystal_records import Record
from crystal_records.review import Review, checked_in_full, keep_both, keep_one, pair_of
from crystal_records.staleness.changes import CodeChange, change_under, code_state
from crystal_records.staleness.dead_claims import DeadClaims

SECONDS_IN_A_REQUEST = 0.4


def page(visit: Visit) -> Response:
    with visit.state.reviewing:
        review = _advance_review(visit, with_pairs=True)
        stale = _still_stale(visit, review, visit.page_end)[visit.offset :]
        pairs = _still_related(visit, review, visit.page_end)[visit.offset :]
    vault, claims = visit.vault, []
    checkout = vault.checkout if visit.namespace in (EVERY_NAMESPACE, vault.namespace()) else None
    if checkout:
        claims = DeadClaims.of(checkout, vault.context).found.claims
    return visit.render(
        "review.html",
        review=review,
        stale=[(s.record, record_body(vault, s.record), *beside_code(visit, s)) for s in stale],
        pairs=[
            (relation, older, newer, side_by_side(older.record.content, newer.record.content))
            for relation, older, newer in pairs
        ],
        is_checked=bool(checkout),
        claims=claims,
        is_later=False,
        more=max(len(review.stale), len(review.pairs)) > visit.page_end,
    )


def beside_code(visit: Visit, shown: Shown) -> tuple[str, CodeChange | None]:
    """How a button names a checked record as it is shown, and the change that made it stale."""
    record, checkout = shown.record, visit.vault.checkout
    item = f"{record.id}@{shown.version}~{code_state(checkout, record)}"
    return item, change_under(checkout, record) if checkout and record.stale else None


def progress(visit: Visit) -> Response:
    """An open page asks for this again and again, which is what moves a long review on."""
    with visit.state.reviewing:
        review = _advance_review(visit, with_pairs=True, may_restart=False)
    return visit.render("review_progress.html", review=review, is_later=True)


def stale_memories(visit: Visit, wanted: Callable[[Record], bool]) -> tuple[list[Record], Review]:
    """Those found so far, for the list of memories."""
    with visit.state.reviewing:
        review = _advance_review(visit, with_pairs=False)
        _still_stale(visit, review, visit.page_end)
        return list(filter(wanted, review.stale.values())), review


def settle(visit: Visit) -> Response:
    """A button names what to do, and its own item. Without one, it means the selected items."""
    name, _, own = visit.form.get("do", "").partition(" ")
    items = [own] if own else [value for field, value in visit.fields if field == "item"]
    if name not in _ACTIONS or not items:
        raise HostError("Select at least one memory, then choose what to do.")
    done, act = _ACTIONS[name]
    chosen, refusals, caveats = [], [], []
    # Pairs can share a memory, so every version is checked before the first change.
    for item in items:
        try:
            chosen.append([_as_shown(visit, named) for named in item.split("\t")[:2]])
        except (HostError, OSError) as error:
            refusals.append(str(error))
    settled: list[str] = []
    # The oldest go first, while the memories that take their place still stand.
    for records in sorted(chosen, key=lambda records: (records[0].order, records[0].id)):
        if name == "confirm" or records[0].id not in settled:
            try:
                caveats.append(act(visit, *records))
                settled.append(records[0].id)
            except (HostError, OSError) as error:
                refusals.append(str(error))
    page = visit.back("/review")
    if not settled:
        return visit.tell(Notice(" ".join(refusals), is_problem=True), page)
    left = f"Left {len(refusals)} as they were: {' '.join(refusals)}" if refusals else ""
    return visit.done(" ".join(filter(None, [done.format(len(settled)), left, *caveats])), page)


def _as_shown(visit: Visit, named: str) -> Record:
    """The record that a button named, unless it or the code under it has changed since."""
    key, _, seen = named.rpartition("@")
    version, _, code = seen.partition("~")
    record = visit.as_seen(key, version)
    refuse_changed_code(visit, record, code)
    return record


def refuse_changed_code(visit: Visit, record: Record, code: str) -> None:
    if code and code != code_state(visit.vault.checkout, checked_in_full(visit.vault, record)):
        raise HostError(f"The code under “{record.title}” has changed again. Look at it once more.")


def _confirm(visit: Visit, *records: Record) -> str | None:
    """A stale memory still holds, or both of a pair do."""
    if len(records) == 2:
        with visit.logged("keep both"), visit.vault.writing() as writer:
            keep_both(writer, *records)
        return None
    reply = visit.call("remember", id=records[0].id, confirm=True, json=True)
    return f"“{records[0].title}”: {reply.data['caveat']}" if "caveat" in reply.data else None


def _supersede(visit: Visit, *records: Record) -> None:
    """The second takes the place of the first."""
    if len(records) == 1:
        raise HostError(f"“{records[0].title}” needs its new text: use its own Supersede.")
    with visit.logged("supersede"), visit.vault.writing() as writer:
        keep_one(visit.vault, writer, *records)


def _forget(visit: Visit, *records: Record) -> None:
    """Of a pair, the first."""
    visit.call("forget_record", id=records[0].id)


_ACTIONS: dict[str, tuple[str, Callable[..., str | None]]] = {
    "confirm": ("Confirmed {}.", _confirm),
    "supersede": ("Superseded {}.", _supersede),
    "forget": ("Moved {} to the trash.", _forget),
}


def _advance_review(visit: Visit, with_pairs: bool, may_restart: bool = True) -> Review:
    vault, namespaces = visit.vault, visit.where.namespaces
    key = ascii(namespaces)
    is_new = key not in visit.state.reviews
    if is_new:
        visit.state.reviews[key] = Review(namespaces, private=True)
    review = visit.state.reviews[key]
    if is_new or may_restart:
        review.renew(vault)
    until = time.monotonic() + SECONDS_IN_A_REQUEST
    review.check(vault, until)
    if with_pairs:
        review.compare(vault, until)
    return review


def _still_stale(visit: Visit, review: Review, count: int) -> list[Shown]:
    found: list[Shown] = []
    for key in list(review.stale):
        if len(found) == count:
            break
        shown = _if_current(visit, review, key)
        if shown and (record := checked_in_full(visit.vault, shown.record)).stale:
            review.stale[key] = record
            found.append(Shown(record, shown.version))
        else:
            del review.stale[key]
    return found


def _still_related(visit: Visit, review: Review, count: int) -> list[tuple[str, Shown, Shown]]:
    found: list[tuple[str, Shown, Shown]] = []
    for keys in sorted(review.pairs, key=lambda keys: review.pairs[keys].relation):
        if len(found) == count:
            break
        older, newer = (_if_current(visit, review, key) for key in keys)
        is_one_repo = older and newer and _are_in_one_repo(visit, older.record, newer.record)
        if older and newer and is_one_repo and (pair := pair_of(older.record, newer.record)):
            found.append((str(pair.relation), older, newer))
        else:
            del review.pairs[keys]
    return found


def _are_in_one_repo(visit: Visit, first: Record, second: Record) -> bool:
    return visit.vault.is_in(first, second.namespace) or visit.vault.is_in(second, first.namespace)


def _if_current(visit: Visit, review: Review, key: str) -> Shown | None:
    with suppress(HostError):
        shown = visit.shown(key)
        if review.covers(visit.vault, shown.record):
            return shown
    return None
