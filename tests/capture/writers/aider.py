from capture.writers import Base


class Writer(Base):
    client = "aider"
    reports_unknown = False

    def __init__(self, box):
        super().__init__(box)
        self.path = self.folder / ".aider.chat.history.md"
        self.add(f"\n# aider chat started at {self.now.astimezone():%Y-%m-%d %H:%M:%S}\n\n")

    def add(self, text):
        with self.path.open("a", encoding="utf-8") as file:
            file.write(text)
        return self

    def _prints(self, *lines):
        return self.add("".join(f"> {line}  \n" for line in lines))

    def asked(self, words):
        return self.add(f"\n#### {words}  \n")

    def writes(self, name, text):
        block = f"{name}\n```\n<<<<<<< SEARCH\n=======\n{text}>>>>>>> REPLACE\n```"
        return self.says(block)._prints(f"Applied edit to {name}")

    def fails(self, command, output):
        question = "Attempt to fix lint errors? (Y)es/(N)o [Yes]: y"
        return self._prints(f"## Running: {command}", output, question)

    def says(self, words):
        return self.add(f"\n{words}\n\n")._prints("Tokens: 9 sent, 9 received.")

    def adds_unknown(self):
        return self._prints("Hologram: on")
