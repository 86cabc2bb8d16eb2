"""A running server's list of tools, kept up to date."""

from collections.abc import Callable
from contextlib import suppress

import anyio
import mcp_types as types
from mcp import ClientSession
from mcp.client.subscriptions import listen

from crystal_mcp.link.call import Json
from crystal_mcp.link.failures import Fault
from crystal_mcp.link.questions import as_json

MAX_PAGES = 200
MAX_TOOLS = 10_000
PAUSE_SECONDS = 0.2
RELISTEN_SECONDS = 5


class ToolList:
    def __init__(self, on_tools: Callable[[list[Json]], None]) -> None:
        self._on_tools = on_tools
        self._reading = anyio.Lock(fast_acquire=True)
        self._changed = anyio.Event()
        self.stale = True
        self.listening = anyio.Event()

    async def notice(self, message: object) -> None:
        if isinstance(message, types.ToolListChangedNotification):
            self._mark_changed()

    async def refresh(self, session: ClientSession) -> None:
        """Return once `on_tools` has seen every change that was announced before now."""
        async with self._reading:
            if self.stale:
                self.stale = False
                try:
                    self._on_tools(await _all_pages(session))
                except BaseException:
                    self.stale = True
                    raise

    async def follow(self, session: ClientSession) -> None:
        while True:
            await self._changed.wait()
            self._changed = anyio.Event()
            # The list stays stale after a failure, so the next call tries again and reports it.
            with suppress(Exception):
                await self.refresh(session)
            await anyio.sleep(PAUSE_SECONDS)

    async def subscribe(self, session: ClientSession) -> None:
        """A stateless server announces changes only to those who ask."""
        tools = session.discover_result and session.discover_result.capabilities.tools
        while tools and tools.list_changed:
            with suppress(Exception):
                async with listen(session, tools_list_changed=True) as changes:
                    if self.listening.is_set():
                        self._mark_changed()  # A change may have been missed in between.
                    self.listening.set()
                    async for _ in changes:
                        self._mark_changed()
            self.listening.set()
            self.stale = True
            await anyio.sleep(RELISTEN_SECONDS)
        self.listening.set()

    def _mark_changed(self) -> None:
        self.stale = True
        self._changed.set()


async def _all_pages(session: ClientSession) -> list[Json]:
    tools: list[Json] = []
    params = None
    for _ in range(MAX_PAGES):
        page = await session.list_tools(params=params)
        tools += map(as_json, page.tools)
        if len(tools) > MAX_TOOLS:
            break
        if not page.next_cursor:
            return tools
        params = types.PaginatedRequestParams(cursor=page.next_cursor)
    raise Fault("lists tools without end")
