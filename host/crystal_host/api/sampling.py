"""Asking a model a question from inside a tool, in terms that no protocol owns."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal


@dataclass(frozen=True)
class ToolOffer:
    """A tool that the sampled model may use."""

    name: str
    description: str
    schema: dict[str, Any]


@dataclass(frozen=True)
class ToolUse:
    """The sampled model's request to use a tool."""

    id: str
    name: str
    arguments: dict[str, Any]
    extra: Any = None
    """What the provider attached to this use, and must be given back with it."""


@dataclass(frozen=True)
class ToolOutput:
    """The result of a `ToolUse`, to send back to the model."""

    use_id: str
    text: str
    is_error: bool = False


@dataclass(frozen=True)
class Message:
    """One turn of a `Sampling` request, or the model's answer."""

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
