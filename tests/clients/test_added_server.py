"""A real client calls a real server's tool through us."""

from mcp_runner.adding import cli
from mcp_runner.real_servers import node_server
from support import write


def test_claude_code_reads_a_file_through_server_filesystem(box, clients):
    write(box.workspace / "cones.txt", "Fire to cone six.")
    write(box.workspace / ".env", "KEY=made-up")
    server = node_server("filesystem", box.workspace)
    cli("tools", "add", "files", "--prefix", "fs", "--path-argument", "path", "--", *server)
    cli("install", "claude-code")
    calls = [("fs_read_text_file", {"path": path}) for path in ("cones.txt", ".env")]

    allowed = ["--allowedTools", "mcp__crystal-host__fs_read_text_file"]
    session = clients.claude("How hot?", *calls, flags=allowed)

    assert "Fire to cone six." in session.results[0]
    assert "credential path" in session.results[1]
