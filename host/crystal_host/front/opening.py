"""A client's first request, which settles how every later one is answered."""

import json
from typing import Any, NamedTuple

from crystal_host.front.malformed import WireMessage

LISTS = ("tools/list", "prompts/list")
# From 2026-07-28 there is no handshake, and each request carries these in its `_meta`.
_ENVELOPE = [
    f"io.modelcontextprotocol/{name}"
    for name in ("protocolVersion", "clientCapabilities", "clientInfo")
]


class Opening(NamedTuple):
    stateless: bool
    revision: str
    capabilities: dict[str, Any]
    client: str

    @property
    def variant(self) -> str:
        """The cache's name for this kind of client. Clients of one kind get the same replies."""
        samples = self.capabilities.get("sampling") is not None
        return f"{self.revision} stateless={self.stateless} sampling={samples}"

    def requests(self) -> dict[str, WireMessage]:
        """The parameters of each request that the front can answer for such a client."""
        client = {"name": self.client, "version": "1"}
        if self.stateless:
            envelope = dict(zip(_ENVELOPE, (self.revision, self.capabilities, client), strict=True))
            return {method: {"_meta": envelope} for method in ("server/discover", *LISTS)}
        hello = {"protocolVersion": self.revision, "capabilities": self.capabilities}
        return {"initialize": hello | {"clientInfo": client}} | {method: {} for method in LISTS}


def read_request(line: str) -> WireMessage | None:
    try:
        message = json.loads(line)
    except (ValueError, RecursionError):
        return None
    match message:
        case {"jsonrpc": "2.0", "method": str(), "id": int() | str()}:
            request: WireMessage = {"params": {}} | message
            return request if isinstance(request["params"], dict) else None
    return None


def opening_of(request: WireMessage) -> Opening | None:
    """What a request says of its client, if it says anything."""
    params = request["params"]
    stateless = request["method"] != "initialize"
    if not stateless:
        said = [params.get(name) for name in ("protocolVersion", "capabilities", "clientInfo")]
    elif isinstance(meta := params.get("_meta"), dict):
        said = [meta.get(name) for name in _ENVELOPE]
    else:
        return None
    match said:
        case [str(revision), dict(capabilities), {"name": str(client), "version": str()}]:
            return Opening(stateless, revision, capabilities, client)
    return None
