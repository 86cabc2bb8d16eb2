"""Sampling from an OpenAI-compatible server, such as Ollama or llama.cpp."""

import json
import os
import time
from typing import Any

import httpx2

from crystal_host import Deadline, Message, Sampling, ToolError, ToolUse, one_line, redact
from crystal_records import Endpoint

ATTEMPTS = 3
MAX_PAUSE_SECONDS = 10
MAX_REPLY_BYTES = 4 * 1024 * 1024

_SETTING = "settings.vault.synthesize"
_BUSY = (429, 502, 503)
_THIS_MACHINE = ("localhost", "127.0.0.1", "::1")


def complete(endpoint: Endpoint, request: Sampling, deadline: Deadline) -> Message:
    body: dict[str, Any] = {
        "model": endpoint.model,
        "max_tokens": request.max_tokens,
        "messages": [
            {"role": "system", "content": request.system or ""},
            *(turn for message in request.messages for turn in _turns(message)),
        ],
    }
    # Not every server obeys a tool_choice of "none", so the tools are withheld instead.
    if request.tools and request.tool_choice == "auto":
        body["tools"] = [
            {
                "type": "function",
                "function": {"name": t.name, "description": t.description, "parameters": t.schema},
            }
            for t in request.tools
        ]
    reply = _post_patiently(endpoint, body, deadline)
    try:
        return _message(json.loads(reply)["choices"][0])
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise ToolError(
            f"The model endpoint sent a malformed reply. Check that {_SETTING}.url names an "
            "OpenAI-compatible API, usually ending in /v1."
        ) from None


def _post_patiently(endpoint: Endpoint, body: dict[str, Any], deadline: Deadline) -> bytes:
    key = _key(endpoint)
    for attempt in range(1, ATTEMPTS + 1):
        status, retry_after, reply = _post(endpoint, key, body, deadline)
        if status == 400 and b"max_completion_tokens" in reply and "max_tokens" in body:
            # Newer OpenAI models ask for this name. Many local servers would silently ignore it.
            body["max_completion_tokens"] = body.pop("max_tokens")
            status, retry_after, reply = _post(endpoint, key, body, deadline)
        if status == 200:
            return reply
        pause = int(retry_after[:6]) if retry_after.isdecimal() else attempt / 2
        if status not in _BUSY or attempt == ATTEMPTS or pause > MAX_PAUSE_SECONDS:
            break
        time.sleep(min(pause, deadline.remaining()))
    said = reply[:2000].decode(errors="replace")
    said = one_line(redact(said.replace(key, "[key]") if key else said), 200)
    advice = (
        "It is busy or rate limited; try again later." if status in _BUSY else f"Check {_SETTING}."
    )
    raise ToolError(f"The model endpoint answered HTTP {status}: {said} {advice}")


def _key(endpoint: Endpoint) -> str | None:
    if endpoint.api_key_env is None:
        return None
    key = os.environ.get(endpoint.api_key_env, "").strip()
    if not (key and key.isascii() and key.isprintable()):
        raise ToolError(
            f"The environment variable {redact(endpoint.api_key_env)} holds no usable key. "
            "Set it in the MCP client's entry for this server."
        )
    return key


def _post(
    endpoint: Endpoint, key: str | None, body: dict[str, Any], deadline: Deadline
) -> tuple[int, str, bytes]:
    deadline.check()
    base, mark, query = endpoint.url.partition("?")
    url = base.rstrip("/").removesuffix("/chat/completions") + "/chat/completions"
    headers = {"Content-Type": "application/json"}
    if key:
        headers["Authorization"] = f"Bearer {key}"
    limit = Deadline(endpoint.timeout_seconds, parent=deadline)
    reply = bytearray()
    try:
        with httpx2.stream(
            "POST",
            url + mark + query,
            # As ASCII, because a model's earlier turn may hold half of a surrogate pair.
            content=json.dumps(body),
            headers=headers,
            timeout=limit.remaining(),
            # Records meant for a model on this machine must not travel to a proxy.
            trust_env=httpx2.URL(url).host not in _THIS_MACHINE,
        ) as r:
            for chunk in r.iter_bytes():
                reply += chunk
                if len(reply) > MAX_REPLY_BYTES:
                    raise ToolError(
                        f"The model endpoint's reply is too large. Check {_SETTING}.url."
                    )
                if not limit.remaining():
                    raise httpx2.ReadTimeout("The reply is still arriving.")
            return r.status_code, r.headers.get("retry-after", ""), bytes(reply)
    except httpx2.TimeoutException:
        deadline.check()
        raise ToolError(
            f"The model endpoint timed out after {endpoint.timeout_seconds:g} seconds. "
            f"Raise {_SETTING}.timeout_seconds, or use a smaller model."
        ) from None
    except (httpx2.HTTPError, httpx2.InvalidURL) as error:
        raise ToolError(
            f"The model endpoint at {redact(url)} could not be reached: {error}. "
            f"Start it, or correct {_SETTING}.url."
        ) from None


def _turns(message: Message) -> list[dict[str, Any]]:
    if message.tool_outputs:
        outputs = message.tool_outputs
        return [{"role": "tool", "tool_call_id": o.use_id, "content": o.text} for o in outputs]
    turn: dict[str, Any] = {"role": message.role, "content": message.text}
    if message.tool_uses:
        turn["tool_calls"] = [
            {
                "id": use.id,
                "type": "function",
                "function": {"name": use.name, "arguments": json.dumps(use.arguments)},
                # Gemini refuses a later turn that lacks the thought signature kept here.
                **({"extra_content": use.extra} if use.extra else {}),
            }
            for use in message.tool_uses
        ]
    return [turn]


def _message(choice: Any) -> Message:
    content = choice["message"].get("content") or ""
    text = (
        content if isinstance(content, str) else "".join(part.get("text", "") for part in content)
    )
    uses = []
    for number, use in enumerate(choice["message"].get("tool_calls") or ()):
        arguments = _arguments(use["function"].get("arguments") or {})
        name = str(use["function"]["name"])
        use_id = str(use.get("id") or f"call_{number}")
        uses.append(ToolUse(use_id, name, arguments, use.get("extra_content")))
    return Message("assistant", text, uses, stop_reason=choice.get("finish_reason"))


def _arguments(given: Any) -> dict[str, Any]:
    try:
        return dict(json.loads(given) if isinstance(given, str) else given)
    except (ValueError, TypeError):
        raise ToolError(
            "The model sent a malformed tool call. Try again, or set use_tools to false."
        ) from None
