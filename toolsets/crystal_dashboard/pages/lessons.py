"""The inbox of what history proposes: accepting, rewording, publishing and dismissing it."""

import os
import time
from functools import partial
from typing import NamedTuple

from starlette.responses import Response

from crystal_dashboard.pages.sessions import caught_up
from crystal_dashboard.visit import EVERY_NAMESPACE, Notice, Visit, url
from crystal_history.findings import Lesson, Week
from crystal_history.history import History
from crystal_history.keeping import keep_up
from crystal_history.lessons import RULE_CHARS, Lessons
from crystal_host import HostError, one_line, short_hash
from crystal_records import Record, publishing

TABS = {
    "": "Proposed",
    "rule": "Rules",
    "command": "Commands",
    "fix": "Fixes",
    "accepted": "Accepted",
    "dismissed": "Dismissed",
}
FRESH_SECONDS = 300
"""Commands and fixes also depend on the checkout, whose changes nothing announces."""


class Card(NamedTuple):
    lesson: Lesson
    namespace: str
    state: str
    record: Record | None = None
    """The memory of an accepted one."""

    @property
    def version(self) -> str:
        return short_hash(self.lesson.text, 12)

    @property
    def needs_wording(self) -> bool:
        """Whether its text is still a session's, which is not for a repository."""
        if self.record:
            return bool(self.record.text(publishing.QUOTES_SESSION))
        return self.lesson.kind != "command"


def inbox(visit: Visit) -> Response:
    history, caveat = _history(visit)
    own = history.own_namespaces
    namespaces = [own[0], *(name for name in history.sessions.namespaces() if name not in own)]
    chosen = namespaces if visit.namespace == EVERY_NAMESPACE else [visit.namespace]
    projects = [_lessons(visit, history, name) for name in chosen]
    cards = [card for lessons in projects for card in _cards(lessons)]
    tabs = {tab: [card for card in cards if _is_in(tab, card)] for tab in TABS}
    tabs[""].sort(key=lambda card: not card.lesson.is_strong)
    tab = visit.query["show"] if visit.query.get("show") in TABS else ""
    return visit.render(
        "lessons.html",
        history=history,
        caveat=caveat,
        namespaces=sorted({*namespaces, visit.namespace} - {EVERY_NAMESPACE}),
        tabs=[(name, label, len(tabs[name])) for name, label in TABS.items()],
        tab=tab,
        total=len(tabs[tab]),
        cards=tabs[tab][visit.offset : visit.page_end],
        published=publishing.published_ids(visit.vault) if tab == "accepted" else (),
        is_behind=any(lessons.found.is_behind for lessons in projects),
        has_own=any(lessons.found.is_own for lessons in projects),
        commands=[check for lessons in projects for check, _ in lessons.commands()],
        weeks=_added_up([lessons.found.weeks for lessons in projects]),
        this_year=time.gmtime().tm_year,
        rule_chars=RULE_CHARS,
    )


def settle(visit: Visit) -> Response:
    actions = {"accept": _accept, "publish": _publish, "dismiss": _dismiss, "restore": _dismiss}
    if not (action := actions.get(visit.form.get("do", ""))):
        raise HostError(f"Choose one of: {', '.join(actions)}.")
    lessons = _current(visit, visit.form.get("namespace", ""))
    card = _as_seen(visit, lessons)
    with visit.logged(f"{visit.form['do']} lesson"):
        return action(visit, lessons, card)


def _accept(visit: Visit, lessons: Lessons, card: Card) -> Response:
    record = _accepted(visit, lessons, card)
    rebrief = partial(_rebrief, card.namespace)
    text = f"Every briefing now shows “{record.title.removesuffix('.')}”."
    return visit.done(text, _inbox(visit), undo=rebrief, redo=rebrief)


def _publish(visit: Visit, lessons: Lessons, card: Card) -> Response:
    if not (lessons.found.is_own and visit.vault.checkout):
        raise HostError("To publish it, start the dashboard in a git checkout of its repository.")
    if card.needs_wording and "text" not in visit.form:
        raise HostError("It quotes a session. Word it before you publish it.")
    record = _accepted(visit, lessons, card)
    try:
        note = publishing.publish(visit.vault, record.id)
    except (HostError, OSError) as error:
        if not visit.editor.committed:
            raise
        rebrief = partial(_rebrief, card.namespace)
        text = f"Accepted, but nothing was written to the repository. {error}"
        return visit.done(text, _inbox(visit), undo=rebrief, redo=rebrief)
    if not (note.changes or visit.editor.committed):
        return visit.tell(Notice(f"Already published as {note.path}."), _inbox(visit))

    def undo(later: Visit) -> None:
        _rebrief(card.namespace, later)
        if not publishing.take_back(later.vault, note):
            undone = "The memory is as before, but " if later.editor.committed else ""
            raise HostError(f"{undone}{note.path} was edited since, and is kept.")

    def redo(later: Visit) -> None:
        _rebrief(card.namespace, later)
        publishing.publish(later.vault, record.id)

    place = os.path.relpath(note.path, visit.host.places.workspace)
    advice = "Git ignores that file." if note.is_ignored else "Read it, and commit it."
    return visit.done(f"Published as {place}. {advice}", _inbox(visit), undo=undo, redo=redo)


def _dismiss(visit: Visit, lessons: Lessons, card: Card) -> Response:
    """Or bring it back."""
    is_back = visit.form["do"] == "restore"
    if card.state != ("dismissed" if is_back else "proposed"):
        raise HostError(f"It is {card.state}, so nothing was changed.")

    def step(undo: bool, later: Visit) -> None:
        _current(later, card.namespace).dismiss(card.lesson.id, undo)

    lessons.dismiss(card.lesson.id, is_back)
    name = one_line(card.lesson.error or card.lesson.text, 80).removesuffix(".")
    text = f"Brought back “{name}”." if is_back else f"Dismissed “{name}”."
    if card.lesson.kind != "rule" and not is_back:
        text += " Agents are no longer told of it."
    undo, redo = partial(step, not is_back), partial(step, is_back)
    return visit.done(text, _inbox(visit), undo=undo, redo=redo)


def _accepted(visit: Visit, lessons: Lessons, card: Card) -> Record:
    if card.state == "dismissed":
        raise HostError("It is dismissed. Bring it back first.")
    return lessons.accept(card.lesson.id, visit.form.get("text"))


def _rebrief(namespace: str, visit: Visit) -> None:
    _current(visit, namespace).leave_for_briefing()


def _as_seen(visit: Visit, lessons: Lessons) -> Card:
    """The form's card, unless a terminal, an agent or another tab has changed it since."""
    form = visit.form
    named = [card for card in _cards(lessons) if form.get("id") in card.lesson.ids]
    if not named:
        raise HostError("That is no longer proposed. Its session may have been forgotten.")
    if not (card := next((card for card in named if card.state == form.get("state")), None)):
        raise HostError(f"That was {named[0].state} meanwhile, so nothing was changed.")
    # A person's own wording does not rest on the first quote.
    is_own_wording = "text" in form and not card.record
    if card.version != form.get("version") and not is_own_wording:
        raise HostError("Its wording changed while you had it open. Read it again.")
    return card


def _cards(lessons: Lessons) -> list[Card]:
    namespace = lessons.found.namespaces[0]
    return [
        *(Card(lesson, namespace, "proposed") for lesson in lessons.proposed()),
        *(Card(lesson, namespace, "accepted", record) for lesson, record in lessons.accepted()),
        *(Card(lesson, namespace, "dismissed") for lesson in lessons.dismissed()),
    ]


def _is_in(tab: str, card: Card) -> bool:
    return tab in ("", card.lesson.kind) if card.state == "proposed" else tab == card.state


def _is_settling(visit: Visit) -> bool:
    """Whether a person is working through the list, which new sessions must not reorder."""
    return bool(visit.form) or "done" in visit.query


def _history(visit: Visit) -> tuple[History, str]:
    if not _is_settling(visit):
        return caught_up(visit)
    history = History(visit.vault.context)
    return history, keep_up(history)


def _current(visit: Visit, namespace: str) -> Lessons:
    history, _ = _history(visit)
    return _lessons(visit, history, visit.vault.namespace(namespace))


def _lessons(visit: Visit, history: History, namespace: str) -> Lessons:
    """Finding takes a second or more, so it is done again only when it must be."""
    lessons = Lessons(history, namespace)
    indexed, earlier = lessons.found.indexed, visit.state.findings.get(namespace)
    if earlier and earlier.still_hold(lessons.found):
        is_recent = time.monotonic() - earlier.begun < FRESH_SECONDS
        earlier.is_behind = earlier.indexed != indexed
        if (is_recent and not earlier.is_behind) or _is_settling(visit):
            lessons.found = earlier
    elif earlier:
        # These notices may quote the session that has gone.
        for key, notice in list(visit.state.notices.items()):
            if notice.form.get("do") in ("dismiss", "restore") and not notice.is_problem:
                visit.state.notices.pop(key, None)
    visit.state.findings[namespace] = lessons.found
    return lessons


def _added_up(projects: list[list[Week]]) -> list[Week]:
    return [
        Week(same[0].monday, sum(w.repeated for w in same), sum(w.hinted for w in same))
        for same in zip(*projects, strict=True)
    ]


def _inbox(visit: Visit) -> str:
    return visit.back(url("/lessons", namespace=visit.form.get("namespace")))
