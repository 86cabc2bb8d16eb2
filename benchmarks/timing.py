"""Timing calls."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from statistics import median, quantiles
from typing import TypeVar

T = TypeVar("T")


@dataclass(frozen=True)
class Latency:
    p50: float
    p95: float

    @classmethod
    def of(cls, durations: Iterable[float]) -> "Latency":
        """In milliseconds, from durations in seconds."""
        times = [duration * 1000 for duration in durations]
        return cls(median(times), quantiles(times, n=20, method="inclusive")[-1])

    def __str__(self) -> str:
        return f"{self.p50:.1f} / {self.p95:.1f}"


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def latency(call: Callable[[T], object], inputs: Iterable[T]) -> Latency:
    """Call once with each input, and return the median and 95th percentile in milliseconds."""
    times = []
    for given in inputs:
        started = time.perf_counter()
        call(given)
        times.append(time.perf_counter() - started)
    return Latency.of(times)
