"""The tool behind the `receipts` feature."""

from typing import Annotated

from pydantic import Field

from crystal_host import Context, ToolError, tool
from crystal_records import Value, Vault
from crystal_records.arguments import CLEAN, Content, Name, Text100, Text500, Title

Refs = Annotated[list[Annotated[str, Field(max_length=500)]], Field(max_length=50), CLEAN]


@tool(available=lambda call: call.settings.features.receipts)
def write_receipt(
    call: Context,
    agent: Name,
    title: Title,
    summary: Content,
    refs: Refs,
    namespace: Text100 | None = None,
    harness: Text100 | None = None,
    session: Text500 | None = None,
) -> str:
    """Record finished work for good. `refs`: file paths or commits. In English."""
    if any(mark in ref for ref in refs for mark in "\r\n`"):
        raise ToolError("ref must not contain newlines or backticks.")
    vault = Vault(call)
    fields: dict[str, Value] = {"agent": agent, "title": title, "tags": ["receipt"], "refs": refs}
    with vault.writing(reads=False) as writer:
        record = writer.create(
            vault.namespace(namespace),
            "receipt",
            {**fields, "harness": harness, "session": session},
            summary,
            related_lines=[f"`{vault.redact(ref)}`" for ref in refs],
        )
    return vault.saved(f"Receipt saved with ID: {record.id}")
