import pytest

FAKE = "sk-" + "a1b2" * 8


def stored(box):
    files = (path for path in box.root.rglob("*") if path.is_file())
    return "".join(f"{path.name} {path.read_bytes()!r}" for path in files)


@pytest.mark.parametrize("field", ["title", "body"])
def test_a_secret_reaches_no_file_and_the_reply_says_so(box, field):
    reply = box.ok("memory_write", **{"name": "a", "title": "T", "body": "B", field: f"Use {FAKE}"})
    assert reply == "Saved global note 'a'.\nSecrets were redacted before saving."
    assert "Use [REDACTED_TOKEN]" in box.ok("memory_read", name="a")
    assert FAKE not in stored(box)


def test_a_note_without_secrets_gets_no_notice(box):
    reply = box.ok("memory_write", name="a", title="Token\n budget", body="max_tokens=100")
    assert reply == "Saved global note 'a'."


@pytest.mark.parametrize("name", [FAKE, "ghp_" + "A1" * 18])
def test_a_secret_name_is_refused_without_being_repeated(box, name):
    replies = box.error("memory_write", name=name, title="T", body="B")
    replies += box.error("memory_read", name=name) + box.error("memory_forget", name=name)
    assert name not in replies + stored(box)
    assert box.ok("memory_list") == "No global notes yet."
