"""Running a program with bounded memory, and ending its whole tree on a deadline."""

import errno
import subprocess
import threading
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import IO

from crystal_host.errors import ToolError, describe
from crystal_host.runners.exec.output import Finished
from crystal_host.util.deadline import POLL_SECONDS, Deadline
from crystal_host.util.process_tree import process_tree


def run_process(
    argv: Sequence[str],
    *,
    cwd: Path,
    env: Mapping[str, str],
    stdin: bytes,
    keep_bytes: int,
    deadline: Deadline,
) -> Finished:
    """Run to the end, keeping just over `keep_bytes` of each stream and draining the rest."""
    pipe = subprocess.PIPE
    try:
        process = subprocess.Popen(
            argv, 0, cwd=cwd, env=env, stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True
        )
    except (OSError, ValueError) as error:
        raise ToolError(f"The external process failed to start: {describe(error)}") from None
    assert process.stdin and process.stdout and process.stderr
    stdout, stderr = bytearray(), bytearray()
    failures: list[OSError] = []
    with process_tree(process.pid) as kill:
        threads = [
            _start(partial(_feed, process.stdin, stdin), failures),
            _start(partial(_drain, process.stdout, stdout, keep_bytes), failures),
            _start(partial(_drain, process.stderr, stderr, keep_bytes), failures),
            _start(process.wait, failures),
        ]
        try:
            for thread in threads:
                while thread.is_alive():
                    deadline.check()
                    thread.join(POLL_SECONDS)
        except BaseException:
            kill()
            raise
    if failures:
        raise ToolError(f"The external process stdin or output failed: {describe(failures[0])}")
    return Finished(process.returncode, bytes(stdout), bytes(stderr))


def _start(work: Callable[[], object], failures: list[OSError]) -> threading.Thread:
    def run() -> None:
        try:
            work()
        except OSError as error:
            failures.append(error)

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    return thread


def _feed(stream: IO[bytes], data: bytes) -> None:
    try:
        with stream:
            rest = memoryview(data)
            while rest:
                rest = rest[stream.write(rest) :]
    except OSError as error:
        # A program is free not to read its input. Windows reports that as EINVAL.
        if error.errno not in (errno.EPIPE, errno.EINVAL):
            raise


def _drain(stream: IO[bytes], kept: bytearray, limit: int) -> None:
    with stream:
        while chunk := stream.read(65536):
            if len(kept) <= limit:
                kept += chunk
