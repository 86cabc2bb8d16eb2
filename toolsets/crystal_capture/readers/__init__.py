"""Reads the clients' own transcripts into threads. A transcript is never changed.

A subagent's transcript is not read: its parent's thread holds only what the parent did itself.
"""

from crystal_capture.readers.finding import Transcript, transcript_at, transcripts_in
from crystal_capture.readers.progress import Progress
from crystal_capture.readers.reading import read_on

__all__ = ["Progress", "Transcript", "read_on", "transcript_at", "transcripts_in"]
