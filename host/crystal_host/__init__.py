"""The tool host's public API. A plugin imports from here and from nowhere deeper.

`__init__.pyi` lists the names. Each loads on first use, because a server answers its client's
handshake before it imports anything slow, and a hook imports only what it needs.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
