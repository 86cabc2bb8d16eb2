import subprocess

from support import write

BY_HAND = "\ufeff# Tea\r\n\r\n".encode() + b"x" * 9000


def test_replaced_and_forgotten_notes_wait_byte_for_byte(box):
    notes = box.home / "data/tools/memory/notes"
    write(notes / "Tea.MD", BY_HAND)
    for _ in range(2):
        box.ok("memory_write", name="tea", title="Tea", body="Black.")
    box.ok("memory_forget", name="tea")
    waiting = [path.read_bytes() for path in sorted(notes.glob(".trash/tea@*.md"))]
    assert waiting == [BY_HAND, b"# Tea\n\nBlack.\n"]
    assert box.ok("memory_list") == "No global notes yet."


def test_git_does_not_see_a_projects_trash(box):
    subprocess.run(["git", "init", "-q"], check=True)
    box.run("memory", "enable")
    for body in ("Green.", "Black."):
        box.ok("memory_write", name="tea", title="Tea", body=body, scope="project")
    assert len(list(box.workspace.rglob("tea@*.md"))) == 1
    seen = subprocess.check_output(["git", "status", "--porcelain", "-uall"], text=True)
    assert "notes/tea.md" in seen
    assert ".trash" not in seen


def test_a_switch_with_a_trailing_comma_stays_off_and_says_why(box):
    switch = write(box.workspace / ".crystal/data/tools/memory/memory.json", '{"enabled": true,}')
    error = box.error("memory_list", scope="project")
    assert error.startswith("Project memory is not enabled for this workspace.")
    assert str(switch) in error
    assert "line 1" in error
