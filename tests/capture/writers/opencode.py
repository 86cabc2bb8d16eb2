import json
import sqlite3
from contextlib import closing, contextmanager
from datetime import timedelta

from capture.writers import Base

SCHEMA = """
    PRAGMA journal_mode = WAL;
    CREATE TABLE IF NOT EXISTS session (id PRIMARY KEY, directory, parent_id, time_updated);
    CREATE TABLE IF NOT EXISTS message
        (id PRIMARY KEY, session_id, time_created, time_updated, data);
    CREATE TABLE IF NOT EXISTS part (id PRIMARY KEY, message_id, session_id, time_updated, data);
"""


class Writer(Base):
    client = "opencode"
    parent = None

    @property
    def path(self):
        return self.box.user / ".local" / "share" / "opencode" / "opencode.db" / self.id

    def tick(self):
        self.now += timedelta(seconds=1)
        return int(self.now.timestamp() * 1000)

    def message(self, role, *parts, again=False, **data):
        """With `again`, the last message changes."""
        now = self.tick()
        self.created = self.created if again else now
        key = f"{self.id}-{self.created}"
        data = {"role": role, "time": {"completed": now}, **data}
        self.path.parent.parent.mkdir(parents=True, exist_ok=True)
        with closing(sqlite3.connect(self.path.parent)) as db, db:
            db.executescript(SCHEMA)
            row = (self.id, str(self.folder), self.parent)
            db.execute("REPLACE INTO session VALUES (?, ?, ?, 0)", row)
            row = (key, self.id, self.created, now, json.dumps(data))
            db.execute("REPLACE INTO message VALUES (?, ?, ?, ?, ?)", row)
            for place, part in enumerate(parts):
                row = (f"{key}-{place}", key, self.id, now, json.dumps(part))
                db.execute("REPLACE INTO part VALUES (?, ?, ?, ?, ?)", row)
        return self

    def calls(self, tool, arguments, again=False, **state):
        state = {"status": "completed", "input": arguments, **state}
        part = {"type": "tool", "tool": tool, "callID": "call", "state": state}
        return self.message("assistant", part, again=again, finish="tool-calls")

    def asked(self, words, again=False):
        return self.message("user", {"type": "text", "text": words}, again=again)

    def says(self, words, again=False):
        part = {"type": "text", "text": words}
        return self.message("assistant", part, again=again, finish="stop")

    def writes(self, name, text):
        return self.calls("write", {"filePath": str(self.folder / name), "content": text})

    def fails(self, command, output, again=False):
        return self.calls("bash", {"command": command}, again, output=output, metadata={"exit": 1})

    def adds_unknown(self):
        return self.message("assistant", {"type": "hologram"})

    @contextmanager
    def half_written(self, words):
        self.message("user")
        yield
        self.asked(words, again=True)
