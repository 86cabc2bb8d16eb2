import json
import uuid

from capture.writers import Base
from crystal_agents.settings import application_folder
from support import write


class Writer(Base):
    client = "vscode"

    def __init__(self, box):
        super().__init__(box)
        storage = application_folder("Code") / "User" / "workspaceStorage" / "1f2e"
        write(storage / "workspace.json", json.dumps({"folder": self.folder.as_uri()}))
        self.path, self.latest = storage / "chatSessions" / f"{self.id}.jsonl", -1
        self.append(kind=0, v={"version": 3, "sessionId": self.id, "requests": []})

    def responds(self, *parts, **cut):
        return self.append(kind=2, k=["requests", self.latest, "response"], v=parts, **cut)

    def sets(self, key, value):
        return self.append(kind=1, k=["requests", self.latest, key], v=value)

    def asked(self, words, **more):
        self.latest += 1
        request = {"requestId": uuid.uuid4().hex, "timestamp": self.now.timestamp() * 1000}
        request |= {"message": {"text": words}, "response": [], "modelState": {"value": 0}}
        return self.append(kind=2, k=["requests"], v=[request | more])

    def writes(self, name, text):
        uri = {"scheme": "file", "path": (self.folder / name).as_posix()}
        edit = {"kind": "textEditGroup", "uri": uri, "edits": [[{"text": text}], []], "done": True}
        return self.responds({"value": "\n```\n"}, edit, {"value": "\n```\n"})

    def fails(self, command, output):
        details = {
            "kind": "terminal",
            "commandLine": {"original": command},
            "terminalCommandState": {"exitCode": 1},
            "terminalCommandOutput": {"text": output},
        }
        return self.responds({"kind": "toolInvocationSerialized", "toolSpecificData": details})

    def says(self, words):
        return self.responds({"value": words}).sets("modelState", {"value": 1})

    def adds_unknown(self):
        return self.append(kind=9, k=["requests"])
