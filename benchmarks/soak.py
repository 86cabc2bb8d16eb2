"""A hundred thousand mixed calls to one server, watching its memory, threads and file handles."""

import random
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from benchmarks.corpus import sample
from benchmarks.servers import Crystal

CALLS = 100_000
SAMPLES = 5
# The vault stays this size, so that any growth is the server's and not the data's.
RECORDS = 300


def soak(home: Path) -> Iterator[dict[str, float]]:
    choose, subject = random.Random(0), Crystal(home)
    with subject.start() as server:
        ids = deque(subject.save(server, sample(n)).split()[-1] for n in range(RECORDS))

        def replace_one() -> None:
            ids.append(subject.save(server, sample(choose.randrange(5000))).split()[-1])
            server.call("forget_record", id=ids.popleft())

        def fail() -> None:
            with suppress(RuntimeError):
                server.call("recall", limit=0)

        def words() -> str:
            return sample(choose.randrange(RECORDS)).keywords(2)

        mix = {
            replace_one: 3,
            fail: 10,
            lambda: server.call("update_memory", id=choose.choice(ids), status=words()): 4,
            lambda: server.call("memory_write", name="note", title=words(), body="Text."): 3,
            lambda: server.call("memory_read", name="note"): 15,
            lambda: server.call("read_record", id=choose.choice(ids)): 25,
            lambda: server.call("peek_handoff", agent="codex"): 10,
            lambda: server.call("search_memory", query=words()): 20,
            lambda: server.call("recall", query=words()): 5,
            lambda: server.call("agent-context"): 5,
        }
        server.call("memory_write", name="note", title="Note", body="Text.")
        for stage in range(1, SAMPLES + 1):
            for call in choose.choices(list(mix), list(mix.values()), k=CALLS // SAMPLES):
                call()
            process = server.process
            handles = getattr(process, "num_fds", None) or process.num_handles
            yield {
                "Calls": stage * CALLS // SAMPLES,
                "MiB": server.memory_mib(),
                "Threads": process.num_threads(),
                "File handles": handles(),
            }
