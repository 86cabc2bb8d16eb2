"""Bearer tokens for the HTTP server. Only their hashes are kept."""

import hashlib
import hmac
import re
import secrets
from contextlib import suppress
from dataclasses import asdict, dataclass
from datetime import UTC, datetime

from crystal_host.errors import HostError, suggest
from crystal_host.home.places import Places
from crystal_host.util.textfiles import read_json, update_json

PREFIX = "crystal_"


@dataclass(frozen=True)
class Token:
    name: str
    sha256: str
    created: str
    read_only: bool
    private: bool


class Tokens:
    """The home's `tokens.json`. It is read for every request, so revoking acts at once."""

    def __init__(self, places: Places) -> None:
        self._lock = places.lock_file
        self._file = places.state / "tokens.json"

    def all(self) -> list[Token]:
        with suppress(TypeError):
            tokens = [Token(name, **keys) for name, keys in read_json(self._file).items()]
            if all(re.fullmatch("[0-9a-f]{64}", token.sha256) for token in tokens):
                return tokens
        raise HostError(f"{self._file} is damaged. Delete it and make new tokens.")

    def find(self, secret: str) -> Token | None:
        given = _hashed(secret).encode()
        return next((t for t in self.all() if hmac.compare_digest(t.sha256.encode(), given)), None)

    def new(self, name: str, read_only: bool, private: bool) -> str:
        """Make a token and return its secret, which cannot be had again."""
        if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._@-]{0,63}", name):
            raise HostError("A token's name is 1 to 64 letters, digits, '.', '_', '@' or '-'.")
        # With 256 random bits there is nothing to guess, so a plain hash is enough.
        secret = PREFIX + secrets.token_hex(32)
        created = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"
        keys = asdict(Token(name, _hashed(secret), created, read_only, private))
        with update_json(self._file, self._lock) as tokens:
            if name in tokens:
                raise HostError(f"The token '{name}' exists. Revoke it, or pick another name.")
            tokens[keys.pop("name")] = keys
        return secret

    def revoke(self, name: str) -> None:
        with update_json(self._file, self._lock) as tokens:
            if tokens.pop(name, None) is None:
                raise HostError(
                    f"No token has that name.{suggest(name, tokens)} "
                    "`crystal-host token list` shows them."
                )


def _hashed(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()
