"""The clients that we know. Each module here is named after one, and describes it as `CLIENT`."""

import os
from functools import cache
from importlib import import_module

from crystal_agents.client import Client

# Not pkgutil, which takes a hook longer to import than all of this library.
CLIENT_NAMES = sorted(
    file.removesuffix(".py").replace("_", "-")
    for file in os.listdir(os.path.dirname(__file__))
    if file.endswith(".py") and file[0].isalpha()
)


@cache
def client_named(name: str) -> Client:
    """`name` is one of `CLIENT_NAMES`. Only that client's module is imported."""
    client: Client = import_module(f"{__name__}.{name.replace('-', '_')}").CLIENT
    return client


def usual_name(mcp_name: str) -> str:
    """Our name for a client that calls itself something else. Any other name is left as it is."""
    if mcp_name in CLIENT_NAMES:
        return mcp_name  # So a hook need not import the other clients.
    known = (client for client in all_clients() if mcp_name.startswith(tuple(client.mcp_names)))
    return next((client.name for client in known), mcp_name)


def all_clients() -> list[Client]:
    return [client_named(name) for name in CLIENT_NAMES]


def installable_names() -> list[str]:
    return [client.name for client in all_clients() if client.user]
