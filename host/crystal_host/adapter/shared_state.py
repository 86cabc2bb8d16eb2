"""What the gate must know of state that may lie across a network, without stalling the loop."""

import asyncio
import logging
import math
import time
from collections.abc import Callable
from typing import Generic, TypeVar

from crystal_host.errors import HostError, describe
from crystal_host.home.tokens import Token, TokenFile
from crystal_host.host import Host
from crystal_host.util.worker import spawn

T = TypeVar("T")

FRESH_SECONDS = 0.5
PATIENCE_SECONDS = 2

log = logging.getLogger(__name__)


class Unavailable(Exception):
    """The state could not be read. The log says why."""


class Polled(Generic[T]):
    """Asks a question on another thread, one asking at a time, and shares a recent answer."""

    def __init__(self, subject: str, ask: Callable[[], T]) -> None:
        self._subject, self._ask = subject, ask
        self._asking: asyncio.Task[T | None] | None = None
        self._asked_at = -math.inf
        self._last_failure = ""

    async def answer(self, max_age: float = FRESH_SECONDS) -> T:
        oldest = time.monotonic() - max_age
        while True:
            if self._asking is None or (self._asking.done() and self._asked_at < oldest):
                self._asked_at = time.monotonic()
                self._asking = asyncio.create_task(self._ask_on_a_thread())
            recent_enough = self._asked_at >= oldest
            # A request that is cancelled must not cancel what others are waiting for.
            answer = await asyncio.shield(self._asking)
            if answer is None:
                raise Unavailable
            if recent_enough:
                return answer

    async def _ask_on_a_thread(self) -> T | None:
        loop, done = asyncio.get_running_loop(), asyncio.Event()
        answer: T | None = None
        failure = f"no answer came within {PATIENCE_SECONDS} seconds."

        def ask() -> None:
            nonlocal answer, failure
            try:
                answer, failure = self._ask(), ""
            except (Exception, SystemExit) as error:
                failure = describe(error)
            if not loop.is_closed():
                loop.call_soon_threadsafe(done.set)

        spawn(ask)
        giving_up = loop.call_later(PATIENCE_SECONDS, done.set)
        await done.wait()
        giving_up.cancel()
        if failure and failure != self._last_failure:
            log.warning("Could not read %s: %s", self._subject, failure)
        self._last_failure = failure
        return answer


class LiveTokens:
    """The tokens in force. The home's file is read each time, and a plugin's store is polled."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._polled = Polled("the tokens", self._read)
        self._file: TokenFile | None = None
        self._by_hash: dict[str, Token] = {}

    async def find(self, sha256: str) -> Token | None:
        await self.refresh()
        if not self.last_known(sha256):
            # It may have been made a moment ago, or the file may have been damaged.
            await self.refresh(max_age=0)
        return self._by_hash.get(sha256)

    async def refresh(self, max_age: float = FRESH_SECONDS) -> None:
        self._file, self._by_hash = await self._polled.answer(max_age)

    def last_known(self, sha256: str) -> Token | None:
        """Never waits. While a plugin's store is down, this is what it said last."""
        if self._file:
            try:
                self._by_hash = {token.sha256: token for token in self._file.all()}
            except (HostError, OSError):
                return None
        return self._by_hash.get(sha256)

    def _read(self) -> tuple[TokenFile | None, dict[str, Token]]:
        store = self._host.tokens().store
        by_hash = {token.sha256: token for token in store.all()}
        return store if isinstance(store, TokenFile) else None, by_hash


def health_problems(host: Host) -> list[str]:
    problems: list[str] = host.plugins.hook.crystal_health(host=host)
    return problems
