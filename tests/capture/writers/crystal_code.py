import json

from capture.writers import Base
from support import write


class Writer(Base):
    """After the program's source. No real file was at hand."""

    client = "crystal-code"
    items = ()

    @property
    def path(self):
        return self.box.home / "sessions" / f"{self.id}.json"

    def adds(self, kind, **item):
        self.items = [*self.items, {"kind": kind, **item}]
        session = {"workspace": str(self.folder), "items": self.items[-1:], "archive": self.items}
        write(self.path, json.dumps(session, indent=2))
        return self

    def calls(self, tool, arguments, output, status):
        self.adds("tool_call", callId="1", name=tool, arguments=json.dumps(arguments))
        return self.adds("tool_result", callId="1", text=output, status=status)

    def asked(self, words):
        return self.adds("message", role="user", text=words)

    def says(self, words):
        return self.adds("message", role="assistant", text=words)

    def writes(self, name, text):
        return self.calls("write", {"path": name, "contents": text}, "Created.", "success")

    def fails(self, command, output):
        return self.calls("bash", {"command": command}, f"exit 1\n{output}", "failure")

    def adds_unknown(self):
        return self.adds("hologram")
