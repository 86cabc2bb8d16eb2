"""The tool host's public API. A plugin imports from here and from nowhere deeper.

`exports` lists the names. They load on first use, because a server answers its client's
handshake before it imports anything slow.
"""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from crystal_host.exports import *  # noqa: F403
else:

    def __getattr__(name: str) -> object:
        # `from crystal_host import hooks` also asks here first, and means the submodule.
        if name.isidentifier() and not find_spec(f"{__name__}.{name}"):
            exports = import_module(f"{__name__}.exports")
            globals().update({key: getattr(exports, key) for key in ("__all__", *exports.__all__)})
        if name not in globals():
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*__getattr__("__all__"), *globals()})
