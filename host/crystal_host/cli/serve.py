"""The `serve` command."""

import gc

import click

from crystal_host.caller import Caller
from crystal_host.cli.attachments import complete_attachment
from crystal_host.cli.options import approval_option, catalog_option, open_host, place_options
from crystal_host.cli.output import claim_stdin, claim_stdout
from crystal_host.config import ApprovalMode
from crystal_host.manifest import CatalogName


@click.command()
@catalog_option
@approval_option
@click.option("--toolsets", metavar="A,B", help="Load only these sets.")
@click.option(
    "--attach",
    metavar="NAME",
    multiple=True,
    shell_complete=complete_attachment,
    help="Add a prompt attachment for this session. Repeatable.",
)
@place_options
@click.pass_context
def serve(
    ctx: click.Context,
    catalog: CatalogName,
    approval: ApprovalMode | None,
    toolsets: str | None,
    attach: tuple[str, ...],
) -> None:
    """Serve MCP on standard input and output."""
    # Before any plugin is imported, since one may print.
    wire_in, wire_out = claim_stdin(), claim_stdout()
    gc.disable()
    host = open_host(ctx)
    host.serve(toolsets.replace(",", " ").split() if toolsets is not None else None)

    from crystal_host.adapter.server import HostServer
    from crystal_host.adapter.stdio import serve_stdio

    server = HostServer(host, Caller(catalog=catalog, approval=approval), attach)
    # What has loaded so far stays for good, so the collector need never visit it.
    gc.freeze()
    gc.enable()
    serve_stdio(server, host, wire_in, wire_out)
