"""Ending a server's process, whatever its tools are doing."""

import os
import sys
import threading
from contextlib import suppress
from typing import NoReturn

from crystal_host.host import Host

EXIT_SECONDS = 4


def leave(host: Host, status: int = 0) -> NoReturn:
    # A tool or resource that is stuck must not keep the process alive.
    timer = threading.Timer(EXIT_SECONDS, os._exit, [status])
    timer.daemon = True
    timer.start()
    host.close()
    with suppress(OSError):
        sys.stderr.flush()
    os._exit(status)
