"""Running a command in this process."""

from click.testing import CliRunner

from crystal_host import HostError
from crystal_host.cli.root import root
from postgres_server import PASSWORD


def command(*words, status=0):
    """All that it prints, with the message of its failure."""
    done = CliRunner().invoke(root, list(map(str, words)))
    if not isinstance(done.exception, HostError | SystemExit | None):
        raise done.exception
    said = done.output + (str(done.exception) if isinstance(done.exception, HostError) else "")
    assert done.exit_code == status, said
    assert PASSWORD not in said
    return said
