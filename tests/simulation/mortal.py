"""Run a `crystal-host` command and kill it part-way: `mortal.py KIND COUNT OUTBOX ARGUMENT...`.

It dies after COUNT steps of one KIND, just before the next. A `git` step starts git, and a `file`
step renames or removes a Markdown file or a journal. Like a cloud drive that looks at the wrong
moment, it also copies each journal to OUTBOX.
"""

import os
import shutil
import sys
from pathlib import Path

import psutil

from crystal_host.cli import main


def die_after(kind, steps_left, outbox):
    def on_event(event, arguments):
        nonlocal steps_left
        step = "git" if event == "subprocess.Popen" else None
        if event in ("os.rename", "os.remove"):
            file = Path(os.fsdecode(arguments[1 if event == "os.rename" else 0]))
            is_journal = file.name.startswith("journal")
            if is_journal and event == "os.remove" and file.exists():
                shutil.copy(file, outbox)
            step = "file" if is_journal or file.suffix == ".md" else None
        if step == kind:
            if not steps_left:
                print("KILLED", file=sys.stderr, flush=True)
                psutil.Process().kill()
            steps_left -= 1

    sys.addaudithook(on_event)


if __name__ == "__main__":
    die_after(sys.argv[1], int(sys.argv[2]), sys.argv[3])
    del sys.argv[1:4]
    main()
