"""How many acknowledged saves are on disk after four processes saved at once."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.corpus import Sample, sample
from benchmarks.servers import Server
from benchmarks.wire import Connection

PROCESSES, SAVES = 4, 25


def survivors(server_type: type[Server]) -> str:
    with TemporaryDirectory() as folder:
        subject = server_type(Path(folder))

        def save_all(number: int, server: Connection) -> list[str]:
            acknowledged = []
            for turn in range(SAVES):
                mark, record = f"mark{number}x{turn}x", sample(number * SAVES + turn)
                with suppress(RuntimeError):
                    subject.save(server, Sample(record.title, f"{mark} {record.content}"))
                    acknowledged.append(mark)
            return acknowledged

        with ExitStack() as running, ThreadPoolExecutor(PROCESSES) as pool:
            servers = [running.enter_context(subject.start()) for _ in range(PROCESSES)]
            marks = [
                mark for saved in pool.map(save_all, range(PROCESSES), servers) for mark in saved
            ]
        files = subject.home.rglob(subject.files)
        stored = b"".join(file.read_bytes() for file in files if file.is_file())
        return f"{sum(mark.encode() in stored for mark in marks)} of {len(marks)}"
