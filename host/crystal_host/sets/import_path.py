"""Noticing that a module which a set could not import may since have been installed."""

import sys
import time
from pathlib import Path

from crystal_host.util.stamps import Stamps, stamps

# An installer makes a package's folder before it fills it, so the first try may come too soon.
FOLLOW_UP_SECONDS = (2, 10, 60)


class ImportPath:
    """Watches the folders of `sys.path`, whose stamps change when a package is put in one."""

    def __init__(self) -> None:
        self._seen: Stamps = ()
        self._follow_ups: list[float] = []

    def mark(self) -> None:
        """Count changes from now on."""
        self._seen = _folder_stamps()

    def worth_retrying(self) -> bool:
        """True once for each change, and once more at each of the follow-up times after it."""
        now = time.monotonic()
        if (current := _folder_stamps()) != self._seen:
            self._seen = current
            self._follow_ups = [now + seconds for seconds in FOLLOW_UP_SECONDS]
            return True
        is_due = any(moment <= now for moment in self._follow_ups)
        self._follow_ups = [moment for moment in self._follow_ups if moment > now]
        return is_due


def caused_by_import(error: BaseException | None) -> bool:
    """Whether this is an ImportError, or was raised while one was being handled."""
    while error and not isinstance(error, ImportError):
        error = error.__context__
    return error is not None


def _folder_stamps() -> Stamps:
    return stamps(map(Path, sys.path))
