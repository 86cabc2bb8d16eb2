"""The text of a session's record: parts under headings, whose foreign text is quoted."""

import re

Parts = dict[str, str]
"""Markdown by heading, in order. What stands before the first heading has the heading ""."""

REQUEST, CONCLUSION, FAILURE = "Request", "Conclusion", "Failed command"
PLAN, CHANGED_FILES, LEFT_OUT = "Plan", "Changed files", "Left out"
REMARKS, REPORT, PROPOSAL = "Remarks", "Subagent's result", "Proposal"
CUT_SHORT, LAST_PASSED = "Cut short", "Last command that passed"
REFUSED, SAYING, REPAIR = "The user refused ", ", saying: ", "- Then ran: "
RAN_IN_TURN, EDITS_SINCE = "It ran in turn ", "Files were changed after it."
PROPOSAL_STATUSES = {
    "proposed": "It was proposed, and is not yet approved.",
    "approved": "The user approved it.",
    "refused": "The user refused it.",
    "set aside": "It was proposed. The client noted a refusal with no reason, "
    "as it also does when the user approves a plan for a new session.",
}
PASSED_LATER, NEVER_PASSED = "It passed later.", "It had not passed by the end."
SEE_FIX = f"For the fix, see {CONCLUSION} "
OPEN_STEP, DONE_STEP = "- [ ] ", "- [x] "
IN_PROGRESS = " (in progress)"

EDITED_OUT = "\0"
"""Marks a captured line that a person has taken out of the record. It is never written again."""

_OF_A_TURN = (REQUEST, REMARKS, REPORT, PROPOSAL, CONCLUSION, CUT_SHORT)
_HEADING = re.compile(r"^## (.*)\n?", re.MULTILINE)
_EDITED_OUT_LINE = re.compile(f"^.*{EDITED_OUT}.*\n?", re.MULTILINE)


def quoted(text: str) -> str:
    return "\n".join(f"> {line}".rstrip() for line in text.strip().splitlines())


def unquoted(markdown: str) -> str:
    return "\n".join(line.removeprefix(">").removeprefix(" ") for line in markdown.splitlines())


def as_code(text: str) -> str:
    return "\n".join(f"    {line}".rstrip() for line in text.strip().splitlines())


def joined(parts: Parts) -> str:
    blocks = (f"## {heading}\n\n{text}" if heading else text for heading, text in parts.items())
    return "\n\n".join(block.rstrip() for block in blocks if block)


def split(content: str) -> Parts:
    opening, *rest = _HEADING.split(content.replace("\r\n", "\n"))
    parts = {"": opening.strip("\n")}
    for heading, text in zip(map(str.strip, rest[::2]), rest[1::2], strict=True):
        parts[heading] = f"{parts.get(heading, '')}\n\n{text}".strip("\n")
    return parts


def merged(captured_before: Parts, edited: Parts, captured: Parts) -> Parts:
    """A person's version of the record, with what the session has done since."""
    parts = {}
    for heading in dict.fromkeys(["", *captured, *edited]):
        before, theirs, ours = (p.get(heading, "") for p in (captured_before, edited, captured))
        if theirs == before:
            parts[heading] = ours
        else:
            known = {*before.splitlines(), *theirs.splitlines()}
            added = [line for line in ours.splitlines() if line not in known]
            parts[heading] = "\n".join([theirs, *added]).strip("\n")
    kept = {heading: _EDITED_OUT_LINE.sub("", text).strip("\n") for heading, text in parts.items()}
    return {heading: text for heading, text in kept.items() if text}


def without_later_turns(captured: Parts, edited: Parts) -> Parts:
    """A guess at what was captured before, which brings back nothing that was taken out."""
    last_turn = max(map(turn_of, edited))
    return {heading: text for heading, text in captured.items() if turn_of(heading) <= last_turn}


def turn_of(heading: str) -> int:
    kind, _, number = heading.rpartition(" ")
    return int(number[:9]) if kind in _OF_A_TURN and number.isdecimal() else 0
