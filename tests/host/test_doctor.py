import json

from support import write


def doctor(box, **options):
    done = box.run("doctor", "--json", check=False, **options)
    found = json.loads(done.stdout)
    assert done.returncode == any(check["level"] == "broken" for check in found)
    return {
        level: "\n".join(f"{c['message']} {c['fix']}" for c in found if c["level"] == level)
        for level in ("ok", "note", "warning", "broken")
    }


def test_a_healthy_set_up_reports_sources_and_a_real_handshake(box):
    box.configure(maxOutputChars=9000, settings={"vault": {"semantic": False}})
    box.ok("save_context", agent="a", title="One", content="Fact")
    box.run("install", "codex")
    found = doctor(box)
    assert not found["broken"] and not found["warning"]
    for line in (
        f"home: {box.home} (CRYSTAL_HOME)",
        "maxOutputChars: 9000 (host.json)",
        "settings.vault.redact_secrets: true (default)",
        "vault (installed): active",
        "crystal-vault (installed): disabled",
        "with 1 record(s)",
        "The handshake succeeded, with 29 tools",
        "codex (user): set up",
    ):
        assert line in found["ok"]


def test_what_only_needs_attention_is_not_broken(box):
    box.add_set("theirs", "raise SystemExit", project=True)
    box.add_set("net", runner="dotnet", assembly="x.dll")
    write(box.home / "data/tools/vault/records/default/note/bad.md", "---\ntags: [oops\n---\n")
    text = box.run("doctor").stdout
    assert "is not trusted" in text and "run `crystal-host trust`" in text
    assert "default/note/bad.md: unparseable frontmatter" in text
    assert text.endswith("Nothing is broken.\n")


def test_each_broken_thing_is_named_with_its_fix(box):
    folder = box.add_set("bad", "import no_such_module")
    box.configure(settings={"vault": {"path": str(write(box.root / "file", ""))}})
    entry = {"mcpServers": {"crystal-host": {"command": str(box.root / "gone"), "args": []}}}
    write(box.user / ".cursor/mcp.json", json.dumps(entry))
    broken = doctor(box)["broken"]
    assert "no_such_module" in broken and f"Mend or remove {folder}" in broken
    assert "config set settings.vault.path" in broken
    assert "gone cannot be run. Run `crystal-host install cursor`" in broken


def test_bad_settings_are_reported_rather_than_fatal(box):
    box.configure(aproval="ask")
    assert "Did you mean 'approval'?" in doctor(box)["broken"]


def test_a_server_that_cannot_start_fails_the_handshake(box):
    write(box.root / "shadow/mcp.py", "raise ImportError('mcp is damaged')")
    assert "mcp is damaged" in doctor(box, env={"PYTHONPATH": str(box.root / "shadow")})["broken"]
