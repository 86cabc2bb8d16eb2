"""`crystal-host check`, on real repositories."""

import json

import pytest
from click.testing import CliRunner

from crystal_host.cli.root import root
from crystal_records.staleness import dead_references
from crystal_records.staleness.checkout import Checkout
from crystal_records.staleness.gathering import evidence_fields
from repositories import commit, git, repository
from support import write

CODE = "MAX_RETRIES = 3\n\n\ndef load_config():\n    return 1\n\n\nclass Store:\n    pass\n"


@pytest.fixture
def repo(box, tmp_path, monkeypatch):
    folder = repository(tmp_path, "acme/api")
    write(folder / "src/core/config.py", CODE)
    write(folder / "Makefile", "lint test: all\n\ttrue\nrelease-notes:\n\ttrue\n")
    write(folder / "package.json", '{"scripts": {"build": "tsc", "test:unit": "jest"}}')
    write(folder / ".golangci.yaml", "linters: {}\n")
    write(folder / ".gitignore", "dist/\n*.log\n")
    save(folder)
    monkeypatch.chdir(folder)
    return folder


def save(folder):
    git(folder, "add", "-A")
    git(folder, "commit", "-qm", "Change")
    return git(folder, "rev-parse", "--short", "HEAD")


def run(*arguments):
    return CliRunner().invoke(root, ["check", *map(str, arguments)], catch_exceptions=False)


def findings(*arguments):
    done = run("--format", "json", *arguments)
    found = json.loads(done.output)["findings"]
    assert done.exit_code == bool(found)
    return found


def names(*arguments):
    return [finding["name"] for finding in findings(*arguments)]


def test_a_renamed_file_has_its_line_its_commit_and_its_new_name(repo):
    commit(repo, "AGENTS.md", "# Notes\n\nSettings are read\nin `config.py`.\n")
    assert run().exit_code == 0
    git(repo, "mv", "src/core/config.py", "src/core/settings.py")
    moved = save(repo)
    assert run().output.splitlines()[0] == (
        f"AGENTS.md:4: config.py no longer exists (commit {moved}). "
        "Did you mean src/core/settings.py?"
    )


@pytest.mark.parametrize(
    ("text", "file", "old", "new", "suggestion"),
    [
        ("Call `load_config()`.", "src/core/config.py", "_config", "_configs", "load_configs"),
        ("`MAX_RETRIES` is 3.", "src/core/config.py", "= 3", "= 5", ""),
        ("Set `MAX_RETRIES = 3`.", "src/core/config.py", "= 3", "= 5", ""),
        ("Run `make release-notes`.", "Makefile", "-notes", "-note", "release-note"),
        ("```sh\nnpm run test:unit\n```", "package.json", ":unit", ":units", "test:units"),
        ("Run `pnpm build`.", "package.json", "build", "compile", ""),
    ],
)
def test_a_definition_a_value_or_a_task_that_changed(repo, text, file, old, new, suggestion):
    commit(repo, "CLAUDE.md", text)
    assert findings() == []
    write(repo / file, (repo / file).read_text().replace(old, new))
    assert [finding["removed_in"] for finding in findings()] == [""]
    changed = save(repo)
    (finding,) = findings()
    assert (finding["removed_in"], finding["suggestion"]) == (changed, suggestion)
    assert (findings("--since", "HEAD~"), findings("--since", "HEAD")) == ([finding], [])


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("Read `.golangci.yml`.", ".golangci.yml"),
        ("The commands are in `src/core/commands`.", "src/core/commands"),
        ("See `src/core/Config.py:12`.", "src/core/Config.py"),
        ("See [the guide](docs/guide.md#top).", "docs/guide.md"),
        ("@docs/style.md", "docs/style.md"),
        ("- `config.py` - Types (`Store`, `TemporaryStore`)", "TemporaryStore"),
        ("Run `make lint && make deploy`.", "make deploy"),
    ],
)
def test_what_never_existed_is_found_even_in_a_shallow_clone(repo, tmp_path, text, name):
    commit(repo, "AGENTS.md", text)
    git(tmp_path, "clone", "-q", "--depth=1", repo.as_uri(), "shallow")
    assert names() == names("--workspace", tmp_path / "shallow") == [name]


@pytest.mark.parametrize(
    "text",
    [
        "The bundle is `src/dist/app.js`, beside `src/core/run.log`.",
        "Start from `origin/main` or `feature/login`.",
        "Put it in a module, e.g. `src/core/billing.py`.",
        "Tests are in `src/core/test_foo.py` and `src/<name>/main.py`.",
        "Use `os.path.join`, `useEffect` and `github.com/spf13/cobra`.",
        "`src/core/cache.py` was removed.",
        "Run `src/allow.sh` in `contracts/`.",
        "See `Store` and the `mapXToY` functions in `config.py`.",
        "Generated files:\n\n- `src/core/schema.py`",
        "See `core/config.py`, `src/core/config` and [this](https://example.org/a.md).",
        "Always make sure, and just ask. Run `make test`, `pnpm install` and `yarn tsc`.",
        "```python\nopen('src/core/gone.py')\n```",
        "See `src/core/gone.py`. <!-- crystal-check: ignore -->",
        "<!-- crystal-check: ignore -->\n```sh\nmake gone\n```",
        "See `~/.config/app.toml`, `/etc/app.conf` and [that](../other/README.md).",
    ],
)
def test_what_is_no_finding(repo, text):
    commit(repo, "AGENTS.md", text)
    assert findings() == []


def test_what_is_too_large_to_read_or_not_checked_out_is_not_missing(repo):
    scripts = {"description": "long " * 300_000, "scripts": {"build": "tsc"}}
    commit(repo, "package.json", json.dumps(scripts))
    commit(repo, "AGENTS.md", "Run `npm run build`. Call `load_config()` in `src/core/config.py`.")
    assert findings() == []
    git(repo, "sparse-checkout", "set", "docs")
    assert not (repo / "src").exists()
    assert findings() == []


def test_examples_and_samples_are_no_findings(repo):
    commit(repo, "AGENTS.md", "Name a function by its verb, as in these, e.g. `load_config`.")
    commit(repo, "tests/fixtures/app/AGENTS.md", "Run `npm run typecheck`.")
    commit(repo, "src/core/config.py", "")
    assert findings() == []


def test_a_key_that_left_a_file_of_data_is_no_finding(repo):
    commit(repo, "manifest.json", '{\n  "fundingUrl": "none"\n}')
    commit(repo, "AGENTS.md", "A manifest may have `fundingUrl`.")
    commit(repo, "manifest.json", "{}")
    assert findings() == []


def test_a_file_that_is_now_ignored_is_no_finding(repo):
    commit(repo, "AGENTS.md", "Edit `config.py`.")
    git(repo, "rm", "-rq", "src")
    commit(repo, ".gitignore", "src/\n")
    assert findings() == []


def test_a_comment_silences_only_the_next_item(repo):
    write(repo / "AGENTS.md", "<!-- crystal-check: ignore -->\n- [a](a.md)\n- [b](b.md)\n")
    assert names() == ["b.md"]


@pytest.mark.parametrize(
    "block",
    [
        "| Page |\n|---|\n| [a](a.md) |",
        "1. Run:\n\n   ```sh\n   make gone\n   ```\n   - [a](a.md)",
        "<!-- The reason -->\n[a](a.md)",
    ],
)
def test_a_comment_silences_a_whole_block(repo, block):
    write(repo / "AGENTS.md", f"<!-- crystal-check: ignore -->\n{block}\n\n2. [b](b.md)\n")
    assert names() == ["b.md"]


def test_what_lies_behind_an_ignored_link_is_no_finding(repo, tmp_path):
    commit(repo, ".gitignore", ".venv\n")
    commit(repo, "AGENTS.md", "Use [this](.venv/bin/python) in [that](.venv/), and [b](b.md).")
    (repo / ".venv").symlink_to(tmp_path)
    assert names() == ["b.md"]


def test_a_renamed_folder_has_its_new_name(repo):
    commit(repo, "AGENTS.md", "See `src/core/`.")
    git(repo, "mv", "src/core", "src/base")
    save(repo)
    assert [finding["suggestion"] for finding in findings()] == ["src/base"]


def test_a_route_is_a_path_if_it_was_one(repo):
    route = "src/(shop)/[id]/page.tsx"
    write(repo / route, "")
    write(repo / "AGENTS.md", f"See `{route}` and `src/core/[module].py`.")
    save(repo)
    assert names() == []
    (repo / route).unlink()
    assert names() == [route]


def test_a_linked_folder_of_rules_is_read_and_a_broken_link_is_named(repo):
    write(repo / "shared/style.md", "[a](a.md)")
    (repo / ".clinerules").symlink_to("shared")
    assert [finding["file"] for finding in findings()] == ["shared/style.md"]
    (repo / "CLAUDE.md").symlink_to("missing.md")
    assert "'CLAUDE.md' was not fully checked: it leads to no file" in run().output


def test_which_files_are_read(repo):
    read = [
        ".crystal/data/tools/memory/notes/build.md",
        ".cursor/rules/style.mdc",
        ".github/copilot-instructions.md",
        "docs/imported.md",
        "src/AGENTS.md",
    ]
    for name in [
        *read,
        "README.md",
        "src/docs/agents.md",
        "vendor/lib/AGENTS.md",
        "dist/AGENTS.md",
    ]:
        write(repo / name, "Run `make gone`.\n")
    write(repo / "CLAUDE.md", "@docs/imported.md\n")
    (repo / "GEMINI.md").symlink_to("src/AGENTS.md")
    assert [finding["file"] for finding in findings()] == read
    given = findings("README.md", "docs")
    assert [finding["file"] for finding in given] == ["README.md", "docs/imported.md"]


def test_since_reports_only_what_the_change_broke(repo):
    text = "See [old](a.md).\n\nCall `load_config()`.\n"
    commit(repo, "AGENTS.md", text)
    assert names("--since", "HEAD") == []
    git(repo, "rm", "-q", "src/core/config.py")
    write(repo / "AGENTS.md", f"{text}\nSee [new](b.md).\n")
    assert names("--since", "HEAD") == ["load_config", "b.md"]
    save(repo)
    assert names("--since", "HEAD~") == ["load_config", "b.md"]
    assert names("--since", "HEAD") == []


def test_a_note_with_evidence_is_checked_by_it(repo):
    text = "`MAX_RETRIES` in src/core/config.py is 3."
    evidence = evidence_fields(Checkout(repo, repo), "api", text, [], None)["evidence"]
    note = f"---\nevidence: {json.dumps(evidence)}\n---\n# Retries\n\n{text}\n"
    commit(repo, ".crystal/data/tools/memory/notes/retries.md", note)
    assert findings() == []
    commit(repo, "src/core/config.py", CODE.replace("3", "5"))
    assert [finding["message"] for finding in findings()] == ["3 is no longer in MAX_RETRIES."]
    assert findings("--since", "HEAD") == []


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_as_windows_saves_it(repo, encoding):
    (repo / "agents.MD").write_bytes("```sh\r\nmake gone\r\n```\r\n".encode(encoding))
    save(repo)
    assert [(finding["line"], finding["name"]) for finding in findings()] == [(2, "make gone")]


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_history_is_read_in_any_encoding_and_with_any_line_ends(repo, encoding, end):
    text = "See `config.py`, café.\n\n[a](a.md)\n\n`MAX_DEPTH` is 3.\n"
    (repo / "AGENTS.md").write_bytes(text.replace("\n", end).encode(encoding))
    (repo / "limits.py").write_bytes("MAX_DEPTH = 3\n".encode("utf-8-sig"))
    save(repo)
    git(repo, "rm", "-q", "src/core/config.py")
    commit(repo, "limits.py", "MAX_DEPTH = 4\n")
    assert [finding["line"] for finding in findings()] == [1, 3, 5]
    assert names("--since", "HEAD") == []


def test_an_annotation_keeps_a_file_name_as_text(repo):
    write(repo / "a,b%/AGENTS.md", "[a](gone.md)")
    assert run("--format", "github").output.splitlines()[0] == (
        "::error file=a%2Cb%25/AGENTS.md,line=1,title=Dead reference::gone.md does not exist."
    )


def test_what_cannot_be_checked_exits_with_2(repo, tmp_path):
    write(tmp_path / "plain/AGENTS.md", "Hello")
    (repo / "AGENTS.md").write_bytes(b"caf\xe9")
    for arguments, said in [
        (["missing.md"], "does not exist"),
        ([tmp_path / "plain"], "not in a git repository"),
        (["app.py", tmp_path / "plain"], "is outside"),
        (["--since", "--nonsense"], "not a commit"),
        ([], "not UTF-8"),
    ]:
        done = run(*arguments)
        assert done.exit_code == 2
        assert said in done.output


def test_a_file_is_unchecked_when_time_runs_out(repo):
    write(repo / "AGENTS.md", "[a](gone.md)")
    report = dead_references.check(Checkout(repo, repo), ["AGENTS.md"], 0)
    assert (report.findings, list(report.unchecked)) == ([], ["AGENTS.md"])


def test_it_writes_nothing_and_runs_nothing(box, repo, tmp_path):
    commit(repo, "AGENTS.md", "Call `load_config()` in `config.py`. Run `make lint`.")
    commit(repo, ".gitattributes", "* filter=own diff=own\n")
    git(repo, "mv", "src/core/config.py", "src/core/settings.py")
    commit(repo, "src/core/settings.py", "")
    for key in ("filter.own.clean", "diff.own.textconv", "diff.own.command", "core.fsmonitor"):
        git(repo, "config", key, "touch ran; cat")

    def stamps():
        return {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}

    before = stamps()
    assert len(names("--home", tmp_path / "no-home")) == 2
    assert stamps() == before
