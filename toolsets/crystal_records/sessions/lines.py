"""How a reply shows a session in brief. Whoever shows these lines puts them inside the fence."""

from collections.abc import Sequence

from crystal_host import one_line
from crystal_records.search.terms import meaningful_terms, terms
from crystal_records.sessions.session import ENDINGS, FailedCommand, Session

MAX_FILES = 12
OUTPUT_CHARS = 300


def heading(session: Session, state: str = "") -> str:
    branch = f" on branch {one_line(session.branch, 100)}" if session.branch else ""
    state = state or ENDINGS.get(session.ending, "is over")
    return (
        f"- [{one_line(session.record.code, 100)}] A {session.agent} session{branch} {state} "
        f"(last active {session.last_active:%Y-%m-%d %H:%M} UTC)."
    )


def labelled(label: str, text: str, limit: int) -> list[str]:
    return [f"  {label}: {one_line(text, limit)}"] if text.strip() else []


def files(label: str, paths: Sequence[str]) -> list[str]:
    more = f", and {len(paths) - MAX_FILES} more" if paths[MAX_FILES:] else ""
    names = ", ".join(one_line(path, 120) for path in paths[:MAX_FILES])
    return [f"  {label}: {names}{more}"] if paths else []


def failure(failed: FailedCommand) -> str:
    label = "Failed, then passed" if failed.passed_later else "Failed"
    output = one_line(failed.output)
    end = f"...{output[-OUTPUT_CHARS:]}" if output[OUTPUT_CHARS:] else output
    return f"  {label}: `{one_line(failed.command, 200)}`" + (f", ending: {end}" if end else "")


def last_said(sessions: Sequence[Session]) -> list[str]:
    """An earlier turn's "Done" must not pass for the answer to the latest request."""
    speaker = next((session for session in reversed(sessions) if session.conclusions), None)
    if not speaker:
        return []
    is_current = speaker is sessions[-1] and speaker.has_spoken_since_request
    label = "Last said" if is_current else "Said before the latest request"
    return labelled(label, speaker.conclusions[-1], 400)


def _failure_asked_about(session: Session, query: str) -> list[str]:
    """The one that shares most words with the question, or else the last, and what fixed it."""
    asked = set(meaningful_terms(query))

    def shared(failed: FailedCommand) -> int:
        return len(asked.intersection(terms(f"{failed.command} {failed.output}")))

    if (best := max(reversed(session.failures), key=shared, default=None)) is None:
        return []
    is_last_said = [best.fix] == session.conclusions[-1:]
    return [failure(best), *labelled("Said once it passed", "" if is_last_said else best.fix, 400)]


def in_recall(session: Session, query: str, passage: str) -> str:
    requests = session.requests or [""]
    return "\n".join(
        [
            heading(session),
            *labelled("Request", requests[0], 300),
            *labelled("Latest request", requests[-1] if requests[1:] else "", 200),
            *labelled("Matched", passage, 400),
            *files("Changed", session.changed_files),
            *_failure_asked_about(session, query),
            *labelled("Next steps", "; ".join(session.open_steps), 300),
            *last_said([session]),
        ]
    )
