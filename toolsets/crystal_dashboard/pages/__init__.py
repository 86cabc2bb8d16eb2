"""The function behind each address: `PAGES` are fetched, and `ACTIONS` are posted to."""

from crystal_dashboard.pages import (
    changes,
    conversation,
    notes,
    overviews,
    record,
    records,
    review,
    sessions,
    trash,
    work,
)

PAGES = {
    "/": records.listing,
    "/record": record.page,
    "/record/edit": changes.form,
    "/record/new": changes.new_form,
    "/review": review.page,
    "/review/progress": review.progress,
    "/sessions": sessions.timeline,
    "/session": conversation.page,
    "/notes": notes.listing,
    "/note": notes.note,
    "/handoffs": work.handoffs,
    "/tasks": work.tasks,
    "/trash": trash.listing,
    "/briefing": overviews.briefing,
    "/activity": overviews.activity,
    "/sets": overviews.sets,
}
ACTIONS = {
    "/record/edit": changes.save,
    "/record/new": changes.create,
    "/record/mark": changes.mark,
    "/record/move": changes.move,
    "/record/forget": changes.forget,
    "/review": review.settle,
    "/session/forget": sessions.forget_session,
    "/note": notes.save,
    "/note/forget": notes.forget,
    "/handoffs/mark": work.mark_handoff,
    "/tasks/move": work.move_task,
    "/trash/restore": trash.restore,
    "/trash/purge": trash.purge,
    "/undo": changes.undo,
}
