"""Asking a model a question from inside a tool, in terms that no protocol owns."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal


@dataclass(frozen=True)
class ToolOffer:
    name: str
    description: str
    schema: dict[str, Any]


@dataclass(frozen=True)
class ToolUse:
    id: str
    name: str
    arguments: dict[str, Any]
    extra: Any = None
    """What the provider attached to this use, and must be given back with it."""


@dataclass(frozen=True)
class ToolOutput:
    use_id: str
    text: str
    is_error: bool = False


@dataclass(frozen=True)
class Message:
    role: Literal["user", "assistant"]
    text: str = ""
    tool_uses: Sequence[ToolUse] = ()
    tool_outputs: Sequence[ToolOutput] = ()
    stop_reason: str | None = None


@dataclass(frozen=True)
class Sampling:
    """One request to a model. A client that cannot offer tools is sent none."""

    messages: Sequence[Message]
    max_tokens: int
    system: str | None = None
    tools: Sequence[ToolOffer] = ()
    tool_choice: Literal["auto", "none"] = "auto"
