"""`recall` among very long records, beside the floor's call."""

from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks.corpus import Sample, sample, write_vault
from benchmarks.servers import Crystal
from benchmarks.speed import wait_for_index
from benchmarks.timing import latency
from benchmarks.wire import FLOOR, Connection

RECORDS, CHARACTERS, CALLS = 200, 200_000, 40
PARTS = 300


def long_sample(number: int) -> Sample:
    text = "\n".join(sample(number * PARTS + part).content for part in range(PARTS))
    return Sample(sample(number).title, text[:CHARACTERS])


def measure() -> dict[str, Any]:
    sought = (sample(number * PARTS + 5 * number) for number in range(CALLS))
    questions = [f"what did we decide about {record.keywords(4)}" for record in sought]
    with TemporaryDirectory() as folder:
        write_vault(Path(folder), RECORDS, long_sample)
        subject = Crystal(Path(folder))
        with subject.start() as server, Connection(FLOOR) as floor:
            wait_for_index(server)
            subject.ask(server, "warm up")
            recall = latency(partial(subject.ask, server), questions)
            echo = latency(lambda _: floor.call("echo"), range(200))
    return {"Recall": recall, "The floor's call": echo, "Multiple": recall.p50 / echo.p50}
