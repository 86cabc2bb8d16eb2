"""A module for each client that has a reader. Its `Writer` leaves a session as the client does."""

from contextlib import contextmanager

from capture.agents import Agent


class Base(Agent):
    """A subclass has `client`, `path`, and these, each of which returns the writer:

    - `asked(words)`: the person types a request.
    - `writes(name, text)`: the agent makes a file in the workspace.
    - `fails(command, output)`: the agent runs a command that exits with 1.
    - `says(words)`: the agent ends its turn with this answer.
    - `adds_unknown()`: a later release of the client writes a kind of record that we do not know.
    """

    keeps_output = True
    """False where the client records neither a command's output nor whether it failed."""

    reports_unknown = True
    """False where an unknown record cannot be told from the client's bookkeeping."""

    @contextmanager
    def half_written(self, words):
        """While this lasts, the client is in the middle of writing a request."""
        self.asked(words)
        whole = self.path.read_bytes()
        self.path.write_bytes(whole[: whole.rindex(words.encode()) + len(words) // 2])
        yield
        self.path.write_bytes(whole)
