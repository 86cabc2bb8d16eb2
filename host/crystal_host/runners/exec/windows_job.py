"""Reaching a program's orphans on Windows, where a job does the work of a process group."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

_SET_QUOTA_AND_TERMINATE = 0x0101


@contextmanager
def killed_on_failure(pid: int) -> Iterator[None]:
    """If the block raises, end the process and all that it starts from now on. Only on Windows."""
    if sys.platform != "win32":
        yield
    else:
        import ctypes
        from ctypes.wintypes import HANDLE

        kernel = ctypes.WinDLL("kernel32")
        kernel.CreateJobObjectW.restype = kernel.OpenProcess.restype = HANDLE
        job = HANDLE(kernel.CreateJobObjectW(None, None))
        process = HANDLE(kernel.OpenProcess(_SET_QUOTA_AND_TERMINATE, False, pid))
        # This fails if the process has ended already, and the job is then empty.
        kernel.AssignProcessToJobObject(job, process)
        kernel.CloseHandle(process)
        try:
            yield
        except BaseException:
            kernel.TerminateJobObject(job, 1)
            raise
        finally:
            kernel.CloseHandle(job)
