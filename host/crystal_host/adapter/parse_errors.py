"""Over HTTP too, a request that cannot be parsed gets an error with its id."""

import json

from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from crystal_host.front.malformed import refusal


def with_matchable_errors(app: ASGIApp) -> ASGIApp:
    """Replace the SDK's own refusal of such a request, which often has no id."""

    async def serve(scope: Scope, receive: Receive, send: Send) -> None:
        body = bytearray()
        replaced = False

        async def keep_body() -> Message:
            message = await receive()
            body.extend(message.get("body", b""))
            return message

        async def send_or_replace(message: Message) -> None:
            nonlocal replaced
            if message.get("status") == 400 and (
                error := refusal(body.decode(errors="surrogateescape").removeprefix("\ufeff"))
            ):
                replaced = True
                response = Response(json.dumps(error), 400, media_type="application/json")
                await response(scope, receive, send)
            if not replaced:
                await send(message)

        await app(scope, keep_body, send_or_replace)

    return serve
