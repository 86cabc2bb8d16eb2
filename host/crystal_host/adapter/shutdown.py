"""Ending a server's process, whatever its tools are doing."""

import os
import sys
import threading
from contextlib import suppress
from typing import NoReturn

from crystal_host.host import Host

EXIT_SECONDS = 3

_leaving = threading.Lock()


def leave(host: Host, status: int = 0) -> NoReturn:
    # Never released: a second thread that gets here must not cut the first one short.
    _leaving.acquire()
    # A tool or resource that is stuck must not keep the process alive.
    timer = threading.Timer(EXIT_SECONDS, os._exit, [status])
    timer.daemon = True
    timer.start()
    host.close()
    with suppress(OSError):
        sys.stderr.flush()
    os._exit(status)
