"""A handoff's body, and which agents its recipient's name reaches."""

from dataclasses import dataclass
from typing import Self

EVERYONE = "any"

_SUMMARY, _CONTEXT = "## Summary", "## Full Context"
# Some clients add this to their name: Codex calls itself "codex-mcp-client".
_CLIENT_SUFFIX = "-mcp-client"


def body(summary: str, context: str) -> str:
    return f"{_SUMMARY}\n{summary}\n\n{_CONTEXT}\n{context}"


def parts(content: str) -> tuple[str, str]:
    """The summary and the full context."""
    summary, _, context = content.removeprefix(_SUMMARY).partition(_CONTEXT)
    return summary, context


def own_names(agent: str) -> list[str]:
    """The recipients that mean exactly this agent, starting with the name that it gave."""
    plain = agent.casefold().removesuffix(_CLIENT_SUFFIX) or agent.casefold()
    return list(dict.fromkeys([agent.casefold(), plain, plain + _CLIENT_SUFFIX]))


@dataclass(frozen=True)
class Recipients:
    """The recipients that reach one agent, casefolded, in a form that an index can look up.

    Two names match if one is the other with more words after a hyphen. So `claude` and
    `claude-code` reach each other, but `worker-1` and `worker-2` do not.
    """

    names: tuple[str, ...]
    prefix: str
    """Any recipient that starts with this reaches the agent too."""

    @classmethod
    def reaching(cls, agent: str) -> Self:
        words = agent.casefold().removesuffix(_CLIENT_SUFFIX).split("-")
        shorter = ["-".join(words[:count]) for count in range(1, len(words) + 1)]
        names = (*shorter, *(name + _CLIENT_SUFFIX for name in shorter), EVERYONE)
        return cls(names, f"{shorter[-1]}-")

    def __contains__(self, recipient: str) -> bool:
        name = recipient.casefold()
        return name in self.names or name.startswith(self.prefix)
