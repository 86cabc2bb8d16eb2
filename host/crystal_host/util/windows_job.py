"""Reaching a program's orphans on Windows, where a job does the work of a process group."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_SET_QUOTA_AND_TERMINATE = 0x0101


@contextmanager
def job_of(pid: int) -> Iterator[Callable[[], object]]:
    """Gives a function that ends the process and all that it starts from now on.

    Elsewhere than on Windows, the function does nothing.
    """
    if sys.platform != "win32":
        yield lambda: None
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
            yield lambda: kernel.TerminateJobObject(job, 1)
        finally:
            kernel.CloseHandle(job)
