import uuid

from capture.writers import Base


class Writer(Base):
    client = "copilot"

    def __init__(self, box):
        super().__init__(box)
        self.path = box.user / ".copilot" / "session-state" / self.id / "events.jsonl"
        self.logs("session.start", sessionId=self.id, context={"cwd": str(self.folder)})

    def logs(self, kind, **data):
        return self.append(type=kind, data=data)

    def calls(self, tool, arguments, output=""):
        call = {"toolCallId": uuid.uuid4().hex}
        self.logs("tool.execution_start", **call, toolName=tool, arguments=arguments)
        return self.logs(
            "tool.execution_complete", **call, success=True, result={"content": output}
        )

    def asked(self, words):
        return self.logs("user.message", content=words)

    def writes(self, name, text):
        return self.calls("create", {"path": str(self.folder / name), "file_text": text})

    def fails(self, command, output):
        report = f"{output}\n<shellId: 0 completed with exit code 1>"
        return self.calls("bash", {"command": command}, report)

    def says(self, words):
        return self.logs("assistant.message", content=words, toolRequests=[])

    def adds_unknown(self):
        return self.append(type="hologram")
