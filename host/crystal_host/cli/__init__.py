"""The `crystal-host` command."""

import sys


def main() -> None:
    front = None
    # The front must answer the client before anything slow is imported.
    if "serve" in sys.argv:
        from crystal_host.front.launch import read_launch
        from crystal_host.front.relay import Front

        if launch := read_launch(sys.argv[1:]):
            front = Front(launch)
            front.wait_for_lists()
    from crystal_host.cli.root import run

    run(front)
