"""Standard input and output, as lines of the protocol."""

import json
import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import Queue
from typing import BinaryIO

from crystal_host.front.malformed import WireMessage, oversized, refusal

MAX_LINE_BYTES = 32 * 1024 * 1024


def claim_stdout() -> BinaryIO:
    """Take standard output for ourselves. What any other code or child prints goes to stderr."""
    sys.stdout.flush()
    claimed = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    return claimed


def claim_stdin() -> BinaryIO:
    """Take standard input for ourselves. Any other code or child reads nothing."""
    claimed = os.fdopen(os.dup(0), "rb")
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    return claimed


class Pipes:
    """Reading never waits for writing, so a client that does not read cannot deadlock us."""

    def __init__(self) -> None:
        self._incoming, self._outgoing = claim_stdin(), claim_stdout()
        self._unsent: Queue[WireMessage] = Queue()

    def start(self, receive: Callable[[str], None]) -> None:
        """Call `receive` on another thread with each line, and with "" when the input ends."""
        threading.Thread(target=self._read, args=[receive], name="stdin", daemon=True).start()
        threading.Thread(target=self._send_queued, name="stdout", daemon=True).start()

    def send_soon(self, message: WireMessage) -> None:
        self._unsent.put(message)

    def drain(self) -> None:
        self._unsent.join()

    def write(self, line: str) -> None:
        """Send a line now, after those that are queued."""
        self.drain()
        self._write(line)

    def _write(self, line: str) -> None:
        self._outgoing.write(line.encode())
        self._outgoing.flush()

    def _send_queued(self) -> None:
        while True:
            message = self._unsent.get()
            with suppress(OSError):
                self._write(json.dumps(message, separators=(",", ":")) + "\n")
            self._unsent.task_done()

    def _read(self, receive: Callable[[str], None]) -> None:
        with suppress(OSError):
            while raw := self._incoming.readline(MAX_LINE_BYTES):
                if len(raw) == MAX_LINE_BYTES and not raw.endswith(b"\n"):
                    self.send_soon(oversized(raw, self._skip_to_end(raw), MAX_LINE_BYTES))
                elif error := refusal(line := raw.decode("utf-8-sig", "replace")):
                    self.send_soon(error)
                elif line:
                    receive(line)
        receive("")

    def _skip_to_end(self, start: bytes) -> bytes:
        end = start
        while not end.endswith(b"\n") and (more := self._incoming.readline(MAX_LINE_BYTES)):
            end = end[-1000:] + more
        return end
