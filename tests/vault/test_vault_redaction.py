import pytest

from vault.helpers import ALL_FEATURES, configure, hand, ids, save

SECRET = "q7z" * 12
TOKEN = "ghp_" + SECRET
NOTE = {"agent": "a", "title": "t", "content": "c", "namespace": "n"}
WRITES = {
    "save_context": NOTE | {"tags": ["t"]},
    "create_snapshot": NOTE,
    "save_memory": NOTE
    | {"kind": "note", "tags": ["t"], "relatedFiles": ["f"]}
    | dict.fromkeys(["status", "branch", "commit", "nextAction"], "x"),
    "update_memory": {"title": "t", "content": "c", "tags": ["t"], "status": "s"}
    | {"validity": "rejected", "rejected_reason": "r"},
    "create_handoff": dict.fromkeys(["to", "summary", "context", "namespace"], "x"),
    "write_receipt": {"refs": ["r"]}
    | dict.fromkeys(["agent", "title", "summary", "namespace", "harness", "session"], "x"),
    "update_companion": dict.fromkeys(["namespace", "last_session", "threads"], "x"),
}


def traces(box):
    box.close()
    return [
        path
        for path in box.root.rglob("*")
        if SECRET in path.name or (path.is_file() and SECRET.encode() in path.read_bytes())
    ]


@pytest.mark.parametrize("tool", WRITES)
def test_a_token_in_any_field_is_kept_nowhere(box, tool, caplog):
    configure(box, features=ALL_FEATURES)
    base = WRITES[tool] | ({"id": save(box)} if tool == "update_memory" else {})
    for field in WRITES[tool].keys() - {"kind", "validity"}:
        value = [TOKEN] if isinstance(base[field], list) else TOKEN
        reply = box.ok(tool, **base | {field: value})
        assert reply.endswith("\nSecrets were redacted before saving."), field
        assert SECRET not in reply
    assert "redacted" not in box.ok(tool, **base)
    assert traces(box) == []
    assert SECRET not in caplog.text


@pytest.mark.parametrize(
    "wrong",
    [{"kind": TOKEN}, {"supersedes": [TOKEN]}, {"title": f"{TOKEN} " * 9}, {"tags": {"a": TOKEN}}],
    ids=["kind", "supersedes", "title", "tags"],
)
def test_an_error_does_not_repeat_a_token(box, wrong):
    assert SECRET not in box.error("save_memory", **NOTE | {"kind": "note"} | wrong)
    assert traces(box) == []


def test_a_redacted_name_still_finds_its_records(box):
    one = save(box, agent=TOKEN, tags=[TOKEN])
    assert ids(box, agent=TOKEN, tags=[TOKEN]) == [one]
    hand(box, TOKEN)
    assert box.ok("read_handoff", agent=TOKEN).endswith("Ctx")


def test_redaction_can_be_switched_off(box):
    configure(box, redact_secrets=False)
    assert box.ok("read_record", id=save(box, content=TOKEN)).endswith(TOKEN)
