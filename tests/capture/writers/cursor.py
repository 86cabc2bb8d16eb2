import json
import sqlite3
from contextlib import closing, contextmanager
from datetime import timedelta

from capture.writers import Base
from crystal_agents.clients.cursor import database_file

LOGIN = "login-of-the-person"
SCHEMA = f"""
    CREATE TABLE IF NOT EXISTS ItemTable (key TEXT UNIQUE ON CONFLICT REPLACE, value BLOB);
    CREATE TABLE IF NOT EXISTS cursorDiskKV (key TEXT UNIQUE ON CONFLICT REPLACE, value BLOB);
    CREATE TABLE IF NOT EXISTS composerHeaders (composerId TEXT PRIMARY KEY, value TEXT);
    INSERT INTO ItemTable VALUES ('cursorAuth/accessToken', '{LOGIN}');
    INSERT INTO cursorDiskKV VALUES ('cursorAuth/refreshToken', '{LOGIN}');
"""


class Writer(Base):
    """The editor, after published descriptions of its database. No real file was at hand."""

    client = "cursor"
    count = 0
    has_table_of_heads = True

    @property
    def path(self):
        return database_file() / self.id

    def bubble(self, kind, status="generating", **fields):
        self.now, self.count = self.now + timedelta(seconds=1), self.count + 1
        bubble = {"type": kind, "createdAt": self.now.isoformat(), **fields}
        order = [{"bubbleId": str(number + 1)} for number in range(self.count)]
        head = {"composerId": self.id, "lastUpdatedAt": int(self.now.timestamp() * 1000)}
        head["workspaceIdentifier"] = {"uri": {"fsPath": str(self.folder)}}
        rows = {f"composerData:{self.id}": {"status": status, "fullConversationHeadersOnly": order}}
        rows[f"bubbleId:{self.id}:{self.count}"] = bubble if kind else None
        database_file().parent.mkdir(parents=True, exist_ok=True)
        with closing(sqlite3.connect(database_file())) as db, db:
            db.executescript(SCHEMA)
            for key, value in rows.items():
                db.execute("INSERT INTO cursorDiskKV VALUES (?, ?)", (key, json.dumps(value)))
            if self.has_table_of_heads:
                db.execute(
                    "REPLACE INTO composerHeaders VALUES (?, ?)", (self.id, json.dumps(head))
                )
            else:
                row = ("composer.composerHeaders", json.dumps({"allComposers": [head]}))
                db.execute("INSERT INTO ItemTable VALUES (?, ?)", row)
        return self

    def calls(self, tool, arguments, result, **more):
        call = {"name": tool, "params": json.dumps(arguments), "result": json.dumps(result)}
        return self.bubble(2, toolFormerData=call | {"status": "completed", "additionalData": more})

    def asked(self, words):
        return self.bubble(1, text=words)

    def says(self, words):
        return self.bubble(2, "completed", text=words)

    def writes(self, name, text):
        diff = {"lines": [{"type": "added", "content": line} for line in text.splitlines()]}
        return self.calls("edit_file_v2", {"relativeWorkspacePath": name}, {}, precomputedDiff=diff)

    def fails(self, command, output):
        result = {"output": output, "exitCode": 1}
        return self.calls("run_terminal_command_v2", {"command": command}, result)

    def adds_unknown(self):
        return self.bubble(9, text="From a later release")

    @contextmanager
    def half_written(self, words):
        self.bubble(None)
        yield
        self.count -= 1
        self.asked(words)
