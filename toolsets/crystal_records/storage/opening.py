"""Choosing the backend that the settings name, and connecting a call to it."""

import math
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

from crystal_host import Context, Resource
from crystal_records.backend import Backend
from crystal_records.storage.folder.backend import FolderBackend
from crystal_records.storage.folder.store import Store, folder_store

if TYPE_CHECKING:
    from crystal_records.storage.postgres.backend import DatabaseStore


@Resource
def open_store(context: Context) -> Iterator["Store | DatabaseStore"]:
    if context.settings.database:
        from crystal_records.storage.postgres.backend import database_store

        yield from database_store(context)
    else:
        yield from folder_store(context)


def connect(context: Context, store: "Store | DatabaseStore") -> Backend:
    """Every Vault that one call makes shares that call's connection."""
    backend: Backend
    if isinstance(store, Store):
        backend = FolderBackend(store, context.deadline, context.host.serving)
    else:
        from crystal_records.storage.postgres.backend import PostgresBackend

        backend = PostgresBackend(store, context.deadline, context.host.serving)
    shared: Backend = context.state.setdefault(store, backend)
    return shared


def sessions_folder(context: Context) -> Path:
    return context.data_dir / "sessions"


def has_session_store(context: Context) -> bool:
    return not context.caller.remote and sessions_folder(context).is_dir()


def session_store(context: Context) -> Backend:
    """The folder store of the sessions that stay on this machine."""
    store = context.use(open_session_store)
    if store not in context.state:
        context.state[store] = FolderBackend(store, context.deadline, serving=False)
        left = context.deadline.remaining()
        context.state[store].catch_up(None if left == math.inf else left / 4, or_partial=True)
    backend: Backend = context.state[store]
    return backend


@Resource
def open_session_store(context: Context) -> Iterator[Store]:
    folder = sessions_folder(context).resolve()
    with closing(Store(folder, context.host.places.home / "cache" / "vault")) as store:
        yield store
