"""A server that clients reach over HTTP, what they send it, and the options that name it."""

import ipaddress
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote, urlsplit

import click

from crystal_agents.client import TOKEN_ENV, Client
from crystal_host import (
    ATTACH_HEADER,
    PROJECT_HEADER,
    REPO_HEADER,
    HostError,
    ServerLink,
    echo,
    project_header,
    warn,
)

MAX_REPO = 200

# No user name, query or fragment, which may hold a secret, and no `$`, which clients expand.
_URL = re.compile(r"(?ai)https?://[\w.:\[\]-]+(/[\w.~%/:@+=,-]*)?")


@dataclass(frozen=True)
class ServerAddress:
    url: str
    token_env: str
    repo: str
    attach: tuple[str, ...]
    fingerprints: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        # The first two errors do not repeat the value: it may be a token.
        if not (_URL.fullmatch(self.url) and shown_url(self.url)):
            raise HostError(
                "--url needs an address such as https://memory.example.com/mcp, in ASCII, "
                "with no user name, password or query."
            )
        if not re.fullmatch(r"[A-Z_][A-Z0-9_]*", self.token_env):
            raise HostError(
                "--token-env needs the name of an environment variable, in capitals, "
                f"such as {TOKEN_ENV}, and not the token itself."
            )
        if len(self.repo) > MAX_REPO or not self.repo.isprintable():
            raise HostError(f"Give --repo a name of at most {MAX_REPO} printable characters.")
        for name in self.attach:
            if not re.fullmatch(r"(?a)[\w.-]+", name):
                raise HostError(
                    f"With --url, --attach takes letters, digits, '.', '_' and '-', not {name!r}."
                )

    @property
    def link(self) -> ServerLink:
        return ServerLink(self.url, self.token_env, self.repo)

    def entry_for(self, client: Client) -> dict[str, Any]:
        if not (http := client.http):
            raise HostError(
                f"{client.name} cannot use --url: its settings file holds only local commands. "
                "Leave out --url, and share the vault with `crystal-host vault sync`."
            )
        entry, headers = {http.url_key: self.url, **http.keys}, self.headers
        if http.token_key:
            entry[http.token_key] = self.token_env
        else:
            headers = {"Authorization": f"Bearer {http.variable % self.token_env}", **headers}
        return entry | ({http.headers_key: headers} if headers else {})

    @property
    def hook_options(self) -> list[str]:
        # Percent-encoded, since some clients expand a `$` in their settings.
        repo = ["--repo", quote(self.repo, safe="")] if self.repo else []
        return ["--url", self.url, "--token-env", self.token_env, *repo]

    @property
    def headers(self) -> dict[str, str]:
        values = {REPO_HEADER: quote(self.repo, safe=""), ATTACH_HEADER: ",".join(self.attach)}
        values[PROJECT_HEADER] = project_header(self.fingerprints)
        return {name: value for name, value in values.items() if value}


def url_options(command: Callable[..., None]) -> Callable[..., None]:
    command = click.option(
        "--repo",
        metavar="NAME",
        help='With --url: the repository to tell the server, or "" to leave that to the briefing.',
    )(command)
    command = click.option(
        "--token-env",
        metavar="NAME",
        help=f"With --url: the variable that holds the token. Default: {TOKEN_ENV}.",
    )(command)
    return click.option("--url", metavar="URL", help="Connect to a `serve --http` server.")(command)


def explain_url(client: str, address: ServerAddress, project: bool) -> None:
    echo(f"Set {address.token_env} to a token of that server's wherever {client} starts.")
    if not address.repo:
        echo("The entry names no repository. To name one, use --repo NAME.")
        echo("Where a hook briefs the agent, it says which repository to pass to the tools.")
    else:
        echo(f"The entry names the repository '{address.repo}'.")
        if not project:
            warn('That name applies to every project. To avoid this, use --project or --repo "".')
    if warning := cleartext_warning(address.url):
        warn(f"{warning} Use https.")
    if not address.url.endswith("/mcp"):
        warn("The server answers at /mcp. Check the URL, unless a proxy changes the path.")


def shown_url(url: object) -> str | None:
    """An HTTP URL without the parts that may hold a secret. None if it is not one."""
    try:
        parts = urlsplit(url if isinstance(url, str) else "")
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
    except ValueError:
        pass
    return None


def cleartext_warning(url: str) -> str | None:
    parts = urlsplit(url)
    try:
        loopback = ipaddress.ip_address(parts.hostname or "").is_loopback
    except ValueError:
        loopback = parts.hostname == "localhost"
    if loopback or parts.scheme == "https":
        return None
    return f"Plain http sends the token and your records to {parts.hostname} unencrypted."
