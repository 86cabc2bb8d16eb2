import json
import uuid
from datetime import timedelta

from capture.writers import Base
from support import write


class Writer(Base):
    client = "cline"
    messages = ()

    @property
    def path(self):
        folder = self.box.user / ".cline" / "data" / "sessions" / self.id
        return folder / f"{self.id}.messages.json"

    def message(self, role, block, **more):
        self.now += timedelta(seconds=1)
        stamp = {"id": uuid.uuid4().hex, "ts": int(self.now.timestamp() * 1000)}
        self.messages = [*self.messages, {"role": role, "content": [block], **stamp, **more}]
        write(self.path.with_name(f"{self.id}.json"), json.dumps({"cwd": str(self.folder)}))
        write(self.path, json.dumps({"messages": self.messages}))
        return self

    def calls(self, tool, arguments, result):
        self.message("assistant", {"type": "tool_use", "id": "1", "name": tool, "input": arguments})
        return self.message("user", {"type": "tool_result", "tool_use_id": "1", "content": result})

    def asked(self, words):
        tagged = f'<user_input mode="act">{words}</user_input>'
        self.message("user", {"type": "text", "text": tagged})
        reminder = {"type": "text", "text": "[SYSTEM] Go on."}
        return self.message("user", reminder, metadata={"userRunSpan": 0})

    def says(self, words):
        return self.message("assistant", {"type": "text", "text": words})

    def writes(self, name, text):
        result = json.dumps({"query": f"edit:{name}", "success": True})
        return self.calls("editor", {"path": str(self.folder / name), "new_text": text}, result)

    def fails(self, command, output):
        result = {"query": command, "result": f"[Command exited with code 1]\n{output}"}
        return self.calls("run_commands", {"commands": [command]}, [result | {"success": False}])

    def adds_unknown(self):
        return self.message("user", {"type": "hologram"})
