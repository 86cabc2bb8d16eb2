"""The `crystal-host` command."""


def main() -> None:
    from crystal_host.cli.root import run

    run()
