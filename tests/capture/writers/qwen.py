import re
import uuid

from capture.writers import Base


class Writer(Base):
    client = "qwen"
    last_id = None

    @property
    def path(self):
        slug = re.sub("[^A-Za-z0-9]", "-", str(self.folder))
        return self.box.user / ".qwen" / "projects" / slug / "chats" / f"{self.id}.jsonl"

    def logs(self, kind, *parts, **more):
        place = {"parentUuid": self.last_id, "sessionId": self.id, "cwd": str(self.folder)}
        self.last_id = uuid.uuid4().hex
        return self.append(uuid=self.last_id, type=kind, **place, message={"parts": parts}, **more)

    def calls(self, tool, response, **arguments):
        call = {"id": uuid.uuid4().hex, "name": tool}
        self.logs("assistant", {"functionCall": call | {"args": arguments}})
        return self.logs("tool_result", {"functionResponse": call | {"response": response}})

    def asked(self, words):
        return self.logs("user", {"text": words}, provenance="real_user")

    def writes(self, name, text):
        path = str(self.folder / name)
        return self.calls("write_file", {"output": "Created it."}, file_path=path, content=text)

    def fails(self, command, output):
        report = (
            f"Command: {command}\nOutput: {output}\nError: (none)\nExit Code: 1\nSignal: (none)"
        )
        return self.calls("run_shell_command", {"error": report}, command=command)

    def says(self, words):
        return self.logs("assistant", {"text": words})

    def adds_unknown(self):
        return self.logs("hologram")
