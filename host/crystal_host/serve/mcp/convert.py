"""Translating between the host's types and MCP's."""

import base64
import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import mcp_types as types
from mcp_types.version import MODERN_PROTOCOL_VERSIONS, is_version_at_least
from pydantic import ConfigDict, TypeAdapter, ValidationError

from crystal_host.api.context import HostedTool
from crystal_host.api.sampling import Message, Sampling, ToolUse
from crystal_host.api.values import Answer, Block, Image, Result, label, text_block, text_in
from crystal_host.prompts import Attachment
from crystal_host.util.text import well_formed

_BLOCK: TypeAdapter[types.ContentBlock] = TypeAdapter(
    types.ContentBlock, config=ConfigDict(defer_build=True)
)
_FIRST_REVISION = {"audio": "2025-03-26", "resource_link": "2025-06-18"}


def listed_tool(hosted: HostedTool, revision: str = types.LATEST_PROTOCOL_VERSION) -> types.Tool:
    rules, output = hosted.rules, hosted.listing.get("outputSchema", {})
    # In the handshake era, structured data is always an object.
    promised = output.get("type") == "object" or revision in MODERN_PROTOCOL_VERSIONS
    return types.Tool(
        name=hosted.name,
        description=well_formed(hosted.tool.description),
        title=hosted.listing.get("title"),
        input_schema=hosted.schema,
        output_schema=output if output and promised else None,
        annotations=types.ToolAnnotations(
            read_only_hint=rules.read_only,
            destructive_hint=rules.destructive and not rules.read_only,
            idempotent_hint=rules.idempotent or rules.read_only,
            open_world_hint=rules.open_world,
        ),
    )


def listed_prompt(attachment: Attachment) -> types.Prompt:
    title, description = well_formed(attachment.title), well_formed(attachment.description)
    return types.Prompt(name=attachment.name, title=title, description=description or title)


def call_result(result: Result, revision: str) -> types.CallToolResult:
    content = [_block(block, revision) for block in result.content]
    if not content:
        content = [_text(result.text)] if result.text else []
        content += map(_image, result.images)
    data = result.data
    if not (data is None or isinstance(data, dict) or revision in MODERN_PROTOCOL_VERSIONS):
        if not result.text:
            content.append(_text(json.dumps(data, ensure_ascii=False)))
        data = None
    return types.CallToolResult(
        content=content or [_text("")], structured_content=data, is_error=result.is_error
    )


def _block(block: Block, revision: str) -> types.ContentBlock:
    """A block that the client would refuse, and the result with it, becomes a line of text."""
    first = _FIRST_REVISION.get(str(block.get("type")))
    if first is None or is_version_at_least(revision, first):
        with suppress(ValidationError):
            return _BLOCK.validate_python(block)
    return _text(text_in(block) or label(block))


def approval_request(question: str, choices: Sequence[Answer]) -> types.ElicitRequest:
    decision = {
        "type": "string",
        "title": "Decision",
        "description": "once: this call. session: until you disconnect. always: in this workspace.",
        "enum": list(choices),
    }
    schema = {"type": "object", "properties": {"decision": decision}, "required": ["decision"]}
    return types.ElicitRequest(
        params=types.ElicitRequestFormParams(message=well_formed(question), requested_schema=schema)
    )


def approval_answer(reply: object, choices: Sequence[Answer]) -> Answer | None:
    # Headless clients answer "cancel", which is nobody's decision.
    if not isinstance(reply, types.ElicitResult) or reply.action == "cancel":
        return None
    given = (reply.content or {}).get("decision") if reply.action == "accept" else None
    return next((choice for choice in choices if choice == given), "deny")


def sampling_params(request: Sampling, with_tools: bool) -> dict[str, Any]:
    params: dict[str, Any] = {
        "messages": list(map(_sampling_message, request.messages)),
        "systemPrompt": request.system,
        "maxTokens": request.max_tokens,
        "modelPreferences": {"intelligencePriority": 0.9, "speedPriority": 0.4},
    }
    if with_tools and request.tools:
        params["toolChoice"] = {"mode": request.tool_choice}
        params["tools"] = [
            {"name": offer.name, "description": offer.description, "inputSchema": offer.schema}
            for offer in request.tools
        ]
    return params


def sampled_message(
    reply: types.CreateMessageResult | types.CreateMessageResultWithTools,
) -> Message:
    blocks = reply.content if isinstance(reply.content, list) else [reply.content]
    return Message(
        "assistant",
        "\n".join(block.text for block in blocks if isinstance(block, types.TextContent)),
        [
            ToolUse(block.id, block.name, block.input)
            for block in blocks
            if isinstance(block, types.ToolUseContent)
        ],
        stop_reason=reply.stop_reason,
    )


def _sampling_message(message: Message) -> dict[str, Any]:
    blocks: list[Block] = [
        {"type": "tool_use", "id": use.id, "name": use.name, "input": use.arguments}
        for use in message.tool_uses
    ]
    for output in message.tool_outputs:
        result = {"content": [text_block(output.text)], "isError": output.is_error}
        blocks.append({"type": "tool_result", "toolUseId": output.use_id, **result})
    if message.text or not blocks:
        blocks.insert(0, text_block(message.text))
    # Revisions before 2025-11-25 take one block, not a list.
    return {"role": message.role, "content": blocks if blocks[1:] else blocks[0]}


def _text(text: str) -> types.TextContent:
    return types.TextContent(text=well_formed(text))


def _image(image: Image) -> types.ImageContent:
    data = base64.b64encode(image.data).decode()
    return types.ImageContent(data=data, mime_type=well_formed(image.mime_type))
