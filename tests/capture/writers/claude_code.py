from capture.agents import Claude
from capture.writers import Base


class Writer(Claude, Base):
    def writes(self, name, text):
        return self.calls("Write", file_path=str(self.folder / name), content=text).gets()

    def fails(self, command, output):
        return self.runs(command, error=output)

    def adds_unknown(self):
        return self._message("hologram", "From a later release", uuid="1")
