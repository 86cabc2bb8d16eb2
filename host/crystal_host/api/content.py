"""Reading MCP content blocks, which come from a tool and so may have any shape."""

from collections.abc import Mapping
from typing import Any

from crystal_host.util.text import one_line

Block = Mapping[str, Any]


def text_block(text: str) -> Block:
    return {"type": "text", "text": text}


def text_in(block: Block) -> str | None:
    """The text of a text block or of an embedded text resource."""
    text = _body(block).get("text")
    return text if isinstance(text, str) and block.get("type") in ("text", "resource") else None


def with_text(block: Block, text: str) -> Block:
    body = {**_body(block), "text": text}
    return {**block, "resource": body} if block["type"] == "resource" else body


def binary_size(block: Block) -> int:
    """The bytes in an image, a sound or an embedded binary resource."""
    encoded = _body(block).get("blob" if block.get("type") == "resource" else "data")
    return len(encoded.rstrip("=")) * 3 // 4 if isinstance(encoded, str) else 0


def label(block: Block) -> str:
    """One line that stands for a block where the block itself cannot be shown."""
    body, size = _body(block), binary_size(block)
    facts = [body.get(key) for key in ("name", "uri", "mimeType", "description")]
    known = ", ".join(map(str, filter(None, [*facts, size and f"{size} bytes"])))
    return f"[{one_line(str(block.get('type')), 40)}: {one_line(known, 2000)}]"


def _body(block: Block) -> Block:
    resource = block.get("resource") if block.get("type") == "resource" else None
    return resource if isinstance(resource, Mapping) else block
