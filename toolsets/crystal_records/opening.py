"""Choosing the backend that the settings name, and connecting a call to it."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from crystal_host import Context, Resource
from crystal_records.backend import Backend
from crystal_records.local.connection import FolderBackend
from crystal_records.local.store import Store, folder_store

if TYPE_CHECKING:
    from crystal_records.postgres.store import DatabaseStore


@Resource
def open_store(context: Context) -> Iterator["Store | DatabaseStore"]:
    if context.settings.database:
        from crystal_records.postgres.store import database_store

        yield from database_store(context)
    else:
        yield from folder_store(context)


def connect(context: Context, store: "Store | DatabaseStore") -> Backend:
    """Every Vault that one call makes shares that call's connection."""
    backend: Backend
    if isinstance(store, Store):
        backend = FolderBackend(store, context.deadline, context.host.serving)
    else:
        from crystal_records.postgres.backend import PostgresBackend

        backend = PostgresBackend(store, context.deadline, context.host.serving)
    shared: Backend = context.state.setdefault(store, backend)
    return shared
