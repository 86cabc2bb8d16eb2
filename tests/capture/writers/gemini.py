import uuid

from capture.agents import Gemini
from capture.writers import Base


class Writer(Gemini, Base):
    def _call(self, tool, output, **arguments):
        call = {"id": uuid.uuid4().hex, "name": tool, "status": "success", "args": arguments}
        call["result"] = [{"functionResponse": {"response": {"output": output}}}]
        return self.append(id=uuid.uuid4().hex, type="gemini", content="", toolCalls=[call])

    def writes(self, name, text):
        return self._call("write_file", "Created it.", file_path=name, content=text)

    def fails(self, command, output):
        return self._call("run_shell_command", f"Output: {output}\nExit Code: 1", command=command)

    def adds_unknown(self):
        return self.append(id=uuid.uuid4().hex, type="hologram")
