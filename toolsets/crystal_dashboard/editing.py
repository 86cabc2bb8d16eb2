"""A form that replaces stored text: it saves only the changed fields, and only over what was seen.

The form sends each field as it was seen beside what was typed, so the dashboard keeps no drafts.
Only the page that shows both versions has the button that saves `over` the present one.
"""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

from starlette.responses import Response

from crystal_dashboard.visit import Fields, Notice, Visit, log_if_unexpected
from crystal_records.writing.writer import Outdated

SEEN = "seen_"
NEW = "new"
"""The version of what is not stored yet, and so cannot be overtaken."""


class Stored(NamedTuple):
    version: str
    fields: Fields


class Draft(NamedTuple):
    """What a form shows."""

    stored: Stored
    seen: Fields
    typed: Fields
    overtaken: Fields | None = None
    """After a conflict, the fields on which the person began."""

    @property
    def clashes(self) -> bool:
        return bool(_clashes(_changed(self.typed, self.seen), self.seen, self.stored))


def as_line(text: str) -> str:
    """The text as a browser's one-line field would send it back."""
    return as_text(text).replace("\n", "")


def as_text(text: str) -> str:
    return re.sub(r"\r\n?", "\n", text).replace("\0", "\ufffd")


def show(visit: Visit, template: str, stored: Stored, **values: Any) -> Response:
    """The form as the stored text now is, with the changes of a save that was just refused."""
    draft = Draft(stored, stored.fields, stored.fields)
    if visit.notice and visit.notice.is_problem:
        sent = visit.notice.form
        seen = _seen(sent, stored)
        changed = _changed(sent, seen)
        draft = Draft(
            stored,
            seen=stored.fields | {name: seen[name] for name in changed},
            typed=stored.fields | changed,
            overtaken=seen if _is_overtaken(sent, stored) else None,
        )
    return visit.render(template, draft=draft, **values)


def save(
    visit: Visit, read: Callable[[], Stored], write: Callable[[Fields], Response], form_page: str
) -> Response:
    """`write` gets the fields that are to change. If anything fails, the form comes back."""
    form = visit.form
    try:
        stored = read()
        is_compared = form.get("over") == stored.version
        changed = form if is_compared else _changed(form, _seen(form, stored))
        changed = _changed(changed, stored.fields)
        if changed and not is_compared and _is_overtaken(form, stored):
            raise Outdated
        return write(changed)
    except Exception as error:
        log_if_unexpected(error)
        refusal = Notice(f"{error} Nothing was saved, and your text is kept.", is_problem=True)
        return visit.tell(refusal, visit.back(form_page, "shown_at"))


def _seen(form: Fields, stored: Stored) -> Fields:
    return {name: form.get(SEEN + name, text) for name, text in stored.fields.items()}


def _changed(typed: Fields, seen: Fields) -> Fields:
    given = seen.keys() & typed.keys()
    return {name: typed[name] for name in given if typed[name].rstrip() != seen[name].rstrip()}


def _clashes(changed: Fields, seen: Fields, stored: Stored) -> set[str]:
    """The fields that someone else has changed too, and in another way."""
    if stored.version == NEW:
        return set()
    return _changed(changed, stored.fields).keys() & _changed(seen, stored.fields).keys()


def _is_overtaken(form: Fields, stored: Stored) -> bool:
    """A draft that came back into a fresh page has that page's version, so its fields count too."""
    seen = _seen(form, stored)
    is_behind = form.get("version", stored.version) != stored.version
    return is_behind or bool(_clashes(_changed(form, seen), seen, stored))
