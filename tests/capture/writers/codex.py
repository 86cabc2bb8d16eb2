from capture.writers import Base


class Writer(Base):
    client = "codex"

    def __init__(self, box):
        super().__init__(box)
        self.path = box.user / ".codex/sessions/2026/01/02" / f"rollout-{self.id}.jsonl"
        meta = {"id": self.id, "cwd": str(self.folder), "history_mode": "paginated"}
        self.append(type="session_meta", payload=meta)

    def _item(self, kind, **fields):
        notice = {"type": "item_completed", "item": {"type": kind, **fields}}
        return self.append(type="event_msg", payload=notice)

    def asked(self, words):
        return self._item("UserMessage", content=[{"text": words}])

    def writes(self, name, text):
        changes = {str(self.folder / name): {"type": "add", "content": text}}
        return self._item("FileChange", status="completed", changes=changes)

    def fails(self, command, output):
        words = ["bash", "-lc", command]
        return self._item("CommandExecution", command=words, aggregated_output=output, exit_code=1)

    def says(self, words):
        return self._item("AgentMessage", content=[{"text": words}], phase="final_answer")

    def adds_unknown(self):
        return self.append(type="hologram")
