"""The `vault` commands."""

import click

from crystal_vault.commands import (
    archive,
    browsing,
    importing,
    migrating,
    namespaces,
    trash,
    upkeep,
)

vault = click.Group(
    "vault",
    help="Search, show and maintain the vault's records.",
    commands=[
        browsing.search,
        browsing.list_records,
        browsing.show,
        browsing.review,
        upkeep.publish,
        namespaces.list_namespaces,
        namespaces.move,
        namespaces.separate,
        trash.forget_items,
        trash.list_trash,
        trash.restore_items,
        trash.purge,
        archive.export,
        importing.import_source,
        migrating.migrate,
        upkeep.init,
        upkeep.reindex,
        upkeep.sync,
    ],
)
