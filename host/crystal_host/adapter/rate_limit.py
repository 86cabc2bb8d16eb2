"""How many requests a token may send."""

import math
from time import monotonic

BURST_SECONDS = 5


class RateLimit:
    """Each token has a bucket of a few seconds' requests, which refills at a steady rate."""

    def __init__(self, per_second: int) -> None:
        self.per_second = per_second
        self._full_at: dict[str, float] = {}

    def seconds_to_wait(self, token_name: str) -> int:
        """0 if a request may go ahead, which is then counted."""
        if not self.per_second:
            return 0
        now = monotonic()
        full_at = max(self._full_at.get(token_name, now), now) + 1 / self.per_second
        if (wait := full_at - now - BURST_SECONDS) > 0:
            return math.ceil(wait)
        self._full_at[token_name] = full_at
        return 0
