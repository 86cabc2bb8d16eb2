"""The MCP server: tools, prompts, instructions, and news of changes to them."""

import asyncio
import logging
import threading
from collections.abc import Collection
from importlib.metadata import version
from typing import Any

import mcp_types as types
from mcp import MCPError
from mcp.server.connection import Connection
from mcp.server.lowlevel import NotificationOptions, Server
from mcp.server.models import InitializationOptions
from mcp.server.session import ServerSession
from mcp.server.subscriptions import (
    InMemorySubscriptionBus,
    ListenHandler,
    PromptsListChanged,
    ToolsListChanged,
)

from crystal_host.adapter import convert
from crystal_host.adapter.calls import Calls, Reply, Request, RunningCall
from crystal_host.api.caller import Caller
from crystal_host.errors import HostError, describe
from crystal_host.host import Host
from crystal_host.prompts.attachments import (
    Attachment,
    find_attachments,
    skipped,
    switched_on,
    usable_attachment,
)
from crystal_host.prompts.instructions import instructions, length_warning, render
from crystal_host.sets.catalog import Catalog
from crystal_host.util.text import well_formed

RELOAD_SECONDS = 0.5

log = logging.getLogger(__name__)


def connection_of(request: Request) -> Connection:
    """The SDK's object that lasts as long as the client's session does.

    Low-level handlers have no public way to it. `tests/host/test_sdk.py` guards this attribute.
    """
    return request.session._connection


class HostServer(Server[Any]):
    """Serves a host's tools to the session that `session` describes."""

    def __init__(self, host: Host, session: Caller, attached: Collection[str] = ()) -> None:
        self._bus = InMemorySubscriptionBus()
        super().__init__(
            "crystal-host",
            version=version("crystal-host"),
            on_list_tools=self._list_tools,
            on_call_tool=self._call_tool,
            on_list_prompts=self._list_prompts,
            on_get_prompt=self._get_prompt,
            on_subscriptions_listen=ListenHandler(self._bus),
        )
        self.add_notification_handler(
            "notifications/initialized", types.NotificationParams, self._initialized
        )
        self._host = host
        self._session = session
        self._attached = attached
        self.calls = Calls(host)
        self.lists_outdated = False
        """Set this to have clients told that both lists have changed."""

        self._handshaken: dict[Connection, ServerSession] = {}
        self._reported: set[str] = set()
        self._catalog, self._attachments = self._look()
        for name in attached:
            if session.catalog not in usable_attachment(self._attachments, name).prompts:
                log.warning(
                    "Prompt attachment '%s' adds nothing: it has no %s.md.", name, session.catalog
                )
        self._update()

    def create_initialization_options(self, *args: Any, **kwargs: Any) -> InitializationOptions:
        changes = NotificationOptions(tools_changed=True, prompts_changed=True)
        return super().create_initialization_options(changes)

    def session_of(self, request: Request) -> Caller:
        return self._session

    def attached_texts(self) -> list[str]:
        """The attachments in the instructions, before their placeholders are filled."""
        attachments = switched_on(self._attachments, self._attached)
        return [attachment.prompts.get(self._session.catalog, "") for attachment in attachments]

    async def watch(self) -> None:
        """Open the sets' resources once the handshake is over, then follow changes on disk."""
        await asyncio.sleep(RELOAD_SECONDS)
        threading.Thread(target=self._host.open_resources, daemon=True).start()
        while True:
            try:
                await self._announce_changes()
            except Exception as error:
                self._report([describe(error)])
            await asyncio.sleep(RELOAD_SECONDS)

    async def _announce_changes(self) -> None:
        catalog, attachments = await asyncio.to_thread(self._look)
        outdated, self.lists_outdated = self.lists_outdated, False
        new_tools = outdated or catalog is not self._catalog
        new_prompts = outdated or attachments != self._attachments
        if not (new_tools or new_prompts):
            return
        self._catalog, self._attachments = catalog, attachments
        await asyncio.to_thread(self._update)
        # Stateless clients listen on the bus and handshake clients on their session, so tell both.
        if new_tools:
            await self._bus.publish(ToolsListChanged())
            await self._notify(types.ToolListChangedNotification())
        if new_prompts:
            await self._bus.publish(PromptsListChanged())
            await self._notify(types.PromptListChangedNotification())

    async def _notify(self, notification: types.ServerNotification) -> None:
        # All at once, so that a client that has stopped reading delays no other.
        sending = (
            asyncio.wait_for(session.send_notification(notification), RELOAD_SECONDS)
            for session in self._handshaken.values()
        )
        await asyncio.gather(*sending, return_exceptions=True)

    def _look(self) -> tuple[Catalog, list[Attachment]]:
        return self._host.catalog(), find_attachments(self._host)

    def _update(self) -> None:
        text = well_formed(instructions(self._host, self._session, self._attached))
        self.instructions = text or None
        self._report([*self._host.problems(), *skipped(self._attachments), length_warning(text)])

    def _report(self, problems: Collection[str | None]) -> None:
        for problem in problems:
            if problem and problem not in self._reported:
                log.warning("%s", problem)
        self._reported = set(filter(None, problems))

    async def _initialized(self, request: Request, params: types.NotificationParams) -> None:
        connection = connection_of(request)
        if connection not in self._handshaken:
            self._handshaken[connection] = request.session
            connection.exit_stack.callback(self._handshaken.pop, connection)

    async def _list_tools(self, request: Request, params: object) -> types.ListToolsResult:
        caller = RunningCall(request, self.session_of(request)).caller
        tools = await asyncio.to_thread(self._host.tools, caller)
        listed = [convert.listed_tool(hosted, request.protocol_version) for hosted in tools]
        return types.ListToolsResult(tools=listed)

    async def _call_tool(self, request: Request, params: types.CallToolRequestParams) -> Reply:
        return await self.calls.handle(request, params, self.session_of(request))

    async def _prompts(self) -> list[Attachment]:
        found = await asyncio.to_thread(find_attachments, self._host)
        return [
            attachment
            for attachment in found
            if attachment.usable and self._session.catalog in attachment.prompts
        ]

    async def _list_prompts(self, request: Request, params: object) -> types.ListPromptsResult:
        return types.ListPromptsResult(
            prompts=[
                types.Prompt(
                    name=attachment.name,
                    title=well_formed(attachment.title),
                    description=well_formed(attachment.description or attachment.title),
                )
                for attachment in await self._prompts()
            ]
        )

    async def _get_prompt(
        self, request: Request, params: types.GetPromptRequestParams
    ) -> types.GetPromptResult:
        try:
            attachment = usable_attachment(await self._prompts(), params.name)
        except HostError as error:
            raise MCPError(types.INVALID_PARAMS, well_formed(str(error))) from None
        rendered = render(attachment, self._host, self.session_of(request))
        text = types.TextContent(text=well_formed(rendered))
        return types.GetPromptResult(messages=[types.PromptMessage(role="user", content=text)])
