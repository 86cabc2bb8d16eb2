"""Reads what is new in a transcript, within limits of time and memory."""

import copy
import hashlib
import os
from typing import BinaryIO

from crystal_capture.readers.builder import UNREAD_REQUEST, Builder
from crystal_capture.readers.fields import Unreadable, parsed
from crystal_capture.readers.finding import READERS, Transcript
from crystal_capture.readers.progress import Progress
from crystal_capture.thread import Thread
from crystal_host import Deadline

LONGEST_LINE = 4 * 2**20
# Of a longer backlog, only the first request and the latest bytes are read, unless there is time.
LONGEST_BACKLOG, LATEST_BYTES = 16 * 2**20, 4 * 2**20
_BYTES_PER_SECOND = 20 * 2**20
_FINGERPRINT_BYTES = 512


def read_on(transcript: Transcript, progress: Progress | None, deadline: Deadline) -> Progress:
    """A new `Progress` that includes the lines added since `progress`, as far as time allows."""
    progress = copy.deepcopy(progress) if progress else _start(transcript)
    try:
        with transcript.path.open("rb") as file:
            if progress.offset and progress.fingerprint != _fingerprint(file, progress.offset):
                progress = _start(transcript)
            _read_lines(file, Builder(progress), deadline)
            progress.fingerprint = _fingerprint(file, progress.offset)
    except FileNotFoundError:
        # Clients delete old transcripts. What was read of this one still holds.
        progress.caught_up = True
    except OSError as error:
        Builder(progress).could_not_read(f"the file ({error.strerror})")
    return progress


def _start(transcript: Transcript) -> Progress:
    progress = Progress(Thread(transcript.client, session_id=""))
    Builder(progress).place(folder=transcript.folder)
    return progress


def _read_lines(file: BinaryIO, builder: Builder, deadline: Deadline) -> None:
    progress, size = builder.progress, os.fstat(file.fileno()).st_size
    progress.caught_up = False
    file.seek(progress.offset)
    while seconds := deadline.remaining():
        affordable = max(LONGEST_BACKLOG, seconds * _BYTES_PER_SECOND)
        is_past_opening = builder.thread.turns or progress.offset > LONGEST_LINE
        if is_past_opening and size - progress.offset > affordable:
            _skip_to(size - LATEST_BYTES, file, builder)
        line = file.readline(LONGEST_LINE)
        is_whole = line.endswith(b"\n")
        if not is_whole and len(line) < LONGEST_LINE:
            progress.caught_up = True
            return
        if not progress.in_skipped_line:
            _read_line(line, builder)
        progress.in_skipped_line = not is_whole
        progress.offset += len(line)


def _read_line(line: bytes, builder: Builder) -> None:
    try:
        if not line.endswith(b"\n"):
            raise Unreadable(f"a line of more than {LONGEST_LINE // 2**20} MB")
        if not line.isspace():
            READERS[builder.thread.client].read(parsed(line), builder)
    except Unreadable as reason:
        builder.could_not_read(str(reason))


def _skip_to(offset: int, file: BinaryIO, builder: Builder) -> None:
    builder.progress.offset = file.seek(offset)
    builder.progress.in_skipped_line = True
    builder.could_not_read("the middle of a very long transcript")
    # What the agent says next must not pass for its answer to the last request that was read.
    builder.asked(UNREAD_REQUEST)


def _fingerprint(file: BinaryIO, offset: int) -> str:
    length, digest = min(offset, _FINGERPRINT_BYTES), hashlib.sha256()
    for start in (0, offset - length):
        file.seek(start)
        digest.update(file.read(length))
    return digest.hexdigest()[:16]
