"""Memories are checked against a real git checkout."""

import subprocess
import sys
from itertools import count
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from crystal_host import Caller, Remote
from crystal_records import Vault, review
from crystal_records.review import Review
from crystal_records.staleness.checkout import Checkout
from crystal_records.staleness.evidence import Evidence
from crystal_records.staleness.gathering import Mentions
from crystal_records.staleness.source import Source
from support import write

CACHE = '''MAX_AGE = 30


def refresh_cache(store, retries=3):
    """Fill it again."""
    for attempt in range(retries):
        entries = store.load_entries(attempt)
        if entries:
            return sorted(entries, key=len)
    raise LookupError("cache is empty")


def other(a, b):
    return a + b
'''
REFRESH = CACHE[CACHE.index("def refresh") : CACHE.index("def other")]
REWRITTEN = "def refresh_cache(queue):\n    queue.put(Job.now())\n    return None\n\n\n"
FACT = "refresh_cache in src/cache.py tries 3 times, then says 'cache is empty'."


class Project:
    def __init__(self, box):
        self.box, self.root = box, box.workspace
        self.git("init", "-qb", "main")
        self.git("config", "user.name", "Ada Byron")
        self.git("config", "user.email", "ada@example.com")
        self.write("src/cache.py", CACHE)
        self.commit()

    def git(self, *arguments):
        done = subprocess.run(["git", *arguments], cwd=self.root, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def write(self, path, text):
        return write(self.root / path, text)

    def commit(self):
        self.git("add", "-A")
        self.git("commit", "-qm", "Change")

    def save(self, content=FACT, **more):
        result = self.box.call("remember", title="A fact", content=content, json=True, **more)
        assert not result.is_error, result.text
        return result.data["id"]

    def marks(self, id, **options):
        heading = self.box.ok("read_record", id=id, **options).partition("\n")[0]
        return heading[heading.find("[") :] if "[" in heading else ""

    def file(self, id):
        return next(self.box.home.rglob(f"*-{id[:8]}.md"))


@pytest.fixture
def project(box):
    return Project(box)


def test_saving_notes_the_checkout_and_keeps_it_out_of_search(project, box):
    id, commit = project.save(), project.git("rev-parse", "HEAD")[:12]
    assert "evidence: [src/cache.py | " in project.file(id).read_text()
    shown = box.ok("read_record", id=id)
    assert f"Saved by Ada Byron on main at {commit}\n" in shown
    assert "evidence" not in shown
    for tool in ("search_memory", "recall"):
        assert id in box.ok(tool, query="refresh_cache")
        assert id not in box.ok(tool, query=f"Byron {commit} main")


@pytest.mark.parametrize(
    ("fact", "old", "new", "reason"),
    [
        (FACT, "refresh_cache", "reload", "refresh_cache is no longer defined in src/cache.py"),
        (FACT, "retries=3", "retries=5", "3 is no longer in refresh_cache"),
        (FACT, "is empty", "is bare", '"cache is empty" is no longer in src/cache.py'),
        ("refresh_cache is slow", REFRESH, REWRITTEN, "refresh_cache was rewritten"),
        ("MAX_AGE is half a minute", "30", "60", "MAX_AGE was rewritten"),
        (
            "cache.py calls load_entries",
            "load_entries(attempt)",
            "get(attempt)  # was load_entries",
            "load_entries is no longer in src/cache.py",
        ),
    ],
)
def test_a_memory_is_stale_while_its_ground_is_gone(project, box, fact, old, new, reason):
    id = project.save(fact)
    assert project.marks(id) == ""
    project.write("src/cache.py", CACHE.replace(old, new))
    assert project.marks(id) == f"[stale: {reason}]"
    brief = box.ok("get_project_brief")
    assert reason in brief
    assert brief.count("confirm=true") == 1
    project.write("src/cache.py", CACHE)
    assert project.marks(id) == ""


@pytest.mark.parametrize(
    "text",
    [
        CACHE.replace("a + b", "b - a"),
        CACHE.replace(
            "(store, retries=3)", "(\n    store: Store,\n    retries: int = 3,\n) -> list"
        ),
        CACHE.replace("Fill it again.", "Many other words. " * 20)
        .replace('"c', "'c")
        .replace('y"', "y'"),
        CACHE.replace("    for", "# A long remark on why this loop is here.\n    for"),
        CACHE.replace("\n", "\r\n").encode("utf-16"),
    ],
)
def test_a_file_that_merely_changed_is_not_enough(project, text):
    id = project.save()
    project.write("src/cache.py", text)
    assert project.marks(id) == ""


@pytest.mark.parametrize(
    ("suffix", "code"),
    [
        (".ts", "export const loadUser = async (id: string) => {\n  return get(id, 3);\n};\n"),
        (".go", "func (s *Store) loadUser(id int) error {\n\treturn s.get(id, 3)\n}\n"),
        (".java", "class A {\n  public User loadUser(int id) {\n    return get(id, 3);\n  }\n}\n"),
        (".rs", "pub fn loadUser(id: u32) -> User {\n    get(id, 3)\n}\n"),
    ],
)
def test_other_languages(project, suffix, code):
    project.write(f"user{suffix}", code)
    id = project.save("loadUser tries 3 times", files=[f"user{suffix}"])
    project.write(f"user{suffix}", code.replace("3)", "4) /* was 3 */"))
    assert project.marks(id) == "[stale: 3 is no longer in loadUser]"


@pytest.mark.parametrize("is_committed", [True, False])
@pytest.mark.parametrize("fact", [FACT, "Keep src/cache.py small"])
def test_renames_are_followed(project, is_committed, fact):
    id = project.save(fact)
    (project.root / "src/cache.py").unlink()
    project.write("lib/store.py", CACHE + "# Moved.\n")
    if is_committed:
        project.commit()
        project.git("mv", "lib/store.py", "lib/shelf.py")
        project.commit()
    assert project.marks(id) == ""
    project.git("add", "-A")
    project.git("rm", "-rqf", "lib")
    assert project.marks(id) == "[stale: src/cache.py was deleted]"


def test_a_shared_file_name_means_the_file_that_holds_the_name(project):
    project.write("a/settings.json", '{\n  "retry_limit": 4,\n  "port": 1\n}\n')
    project.write("b/settings.json", "{}\n")
    id = project.save("retry_limit is 4 in settings.json")
    project.write("a/settings.json", '{\n  "retry_limit": 5,\n  "port": 4\n}\n')
    assert project.marks(id) == "[stale: 4 is no longer in retry_limit]"


def test_a_moved_definition_is_followed_but_not_a_namesake(project):
    id = project.save()
    project.write("src/cache.py", CACHE.replace(REFRESH, ""))
    project.write("src/refresh.py", REFRESH)
    assert project.marks(id) == ""
    project.write("src/refresh.py", REWRITTEN)
    assert "no longer defined" in project.marks(id)


@pytest.mark.parametrize("change", [{"confirm": True}, {"content": "src/cache.py: MAX_AGE is 30"}])
def test_confirming_or_correcting_renews_the_evidence(project, box, change):
    id = project.save()
    project.write("src/cache.py", CACHE.replace("=3", "=5"))
    box.ok("remember", id=id, importance=5)
    assert "stale" in project.marks(id)
    box.ok("remember", id=id, **change)
    assert project.marks(id) == ""
    project.git("rm", "-f", "src/cache.py")
    assert "was deleted" in project.marks(id)


def test_confirming_needs_a_memory_and_its_checkout(project, box):
    assert "needs the id" in box.error("remember", title="New", content=FACT, confirm=True)
    assert "only in a checkout" in box.error("remember", id=project.save(repo="mill"), confirm=True)


def test_the_vault_tools_note_and_renew_evidence(project, box):
    fields = {"agent": "me", "title": "Small", "content": "Keep it small"}
    cited = box.ok("save_memory", kind="risk", relatedFiles=["./src/cache.py"], **fields).split()[
        -1
    ]
    named = box.ok("save_context", **fields | {"content": FACT}).split()[-1]
    project.git("rm", "src/cache.py")
    assert "was deleted" in project.marks(cited)
    assert "was deleted" in project.marks(named)
    box.ok("update_memory", id=named, content="There is no cache now.")
    assert project.marks(named) == ""


@pytest.mark.parametrize("deletes_branch", [True, False])
@pytest.mark.parametrize("how", ["--no-ff", "--squash"])
def test_a_branch_is_named_until_it_is_merged(project, how, deletes_branch):
    project.git("switch", "-qc", "queue")
    project.write("src/queue.py", "def drain_queue():\n    return 7\n")
    project.commit()
    id = project.save("drain_queue gives 7")
    assert project.marks(id) == ""
    project.git("switch", "-q", "main")
    assert project.marks(id) == "[from unmerged branch queue]"
    project.git("merge", how, "--no-commit", "queue")
    project.commit()
    if deletes_branch:
        project.git("branch", "-D", "queue")
    assert project.marks(id) == ""
    project.write("src/queue.py", "def drain_queue():\n    return 8\n")
    project.commit()
    assert project.marks(id) == "[stale: 7 is no longer in drain_queue]"


def test_a_branch_that_is_behind_does_not_make_a_memory_stale(project):
    project.git("branch", "old")
    project.write("src/queue.py", "def drain_queue():\n    return 7\n")
    project.commit()
    id = project.save("drain_queue gives 7")
    project.git("switch", "-q", "old")
    assert project.marks(id) == ""


def test_a_branch_that_is_behind_makes_a_memory_stale_by_its_own_changes(project):
    project.git("branch", "old")
    project.write("src/cache.py", CACHE.replace("a + b", "b - a"))
    project.commit()
    id = project.save()
    project.git("switch", "-q", "old")
    project.write("src/cache.py", CACHE.replace("=3", "=5"))
    assert project.marks(id) == "[stale: 3 is no longer in refresh_cache]"
    project.git("rm", "-qf", "src/cache.py")
    assert project.marks(id) == "[stale: src/cache.py was deleted]"


@pytest.mark.parametrize(
    ("how", "is_committed", "has_reflog"),
    [
        ("--ff", False, True),
        ("--ff", True, True),
        ("--squash", False, True),
        ("--ff", False, False),
    ],
)
def test_a_branch_may_go_on_after_its_merge(project, how, is_committed, has_reflog):
    project.git("config", "core.logAllRefUpdates", str(has_reflog))
    project.git("switch", "-qc", "dev")
    project.write("flag.py", "FLAG_X = 1\n")
    if is_committed:
        project.commit()
    merged = project.save("FLAG_X in flag.py is 1.")
    project.git("add", "-A")
    project.git("commit", "-qm", "Flag", "--allow-empty")
    project.git("switch", "-q", "main")
    assert project.marks(merged) == "[from unmerged branch dev]"
    project.git("merge", how, "dev")
    project.git("commit", "-qm", "Merge", "--allow-empty")
    project.git("switch", "-q", "dev")
    project.write("more.py", "MORE_X = 2\n")
    later = project.save("MORE_X in more.py is 2.")
    project.commit()
    project.git("switch", "-q", "main")
    assert (project.marks(merged), project.marks(later)) == ("", "[from unmerged branch dev]")
    project.git("rm", "-q", "flag.py")
    project.commit()
    assert project.marks(merged) == "[stale: flag.py was deleted]"


@pytest.mark.parametrize("is_committed", [True, False])
def test_a_detached_worktrees_memory_is_unmerged(project, box, is_committed):
    project.git("worktree", "add", "-q", "--detach", str(box.root / "side"))
    project.root = box.root / "side"
    project.write("det.py", "DET_X = 1\n")
    if is_committed:
        project.commit()
    saved_at = project.git("rev-parse", "HEAD")[:7]
    save = ("call", "remember", "title=Detached", "content=DET_X in det.py is 1.")
    id = box.run(*save, cwd=project.root).stdout.split("ID: ")[1].split()[0]
    if not is_committed:
        project.commit()
    tip, project.root = project.git("rev-parse", "HEAD"), box.workspace
    assert project.marks(id) == f"[from unmerged branch HEAD at {saved_at}]"
    project.git("merge", tip)
    assert project.marks(id) == ""
    project.git("rm", "-q", "det.py")
    assert project.marks(id) == "[stale: det.py was deleted]"


def test_a_late_citation_counts_and_too_many_are_unchecked(project, monkeypatch):
    files = [project.write(f"f{number}.py", f"x = {number}").name for number in range(21)]
    prose = "Some words here. " * 700
    ids = [project.save(prose), project.save(prose + "See f20.py."), project.save(files=files)]
    monkeypatch.setattr("crystal_records.staleness.gathering.MAX_FILES", 20)
    ids.append(project.save("Made together.", files=files))
    (project.root / "f20.py").unlink()
    deleted = "[stale: f20.py was deleted]"
    assert list(map(project.marks, ids)) == ["", deleted, deleted, "[unchecked]"]


@pytest.mark.parametrize(
    ("path", "text", "command"),
    [
        ("Makefile", "lint:\n\truff\ntest:\n\ttrue\n", "make test"),
        ("package.json", '{"scripts": {"lint": "ruff", "test": "true"}}', "npm run test"),
    ],
)
def test_a_command_rests_on_the_file_that_defines_it(project, path, text, command):
    project.write(path, text)
    id = project.save(f"Run `{command}` first.")
    project.write(path, text.replace("lint", "style").replace("true", "pytest"))
    assert project.marks(id) == ""
    project.write(path, text.replace("test", "check"))
    assert project.marks(id) == f"[stale: test is no longer in {path}]"
    (project.root / path).unlink()
    assert project.marks(id) == f"[stale: {path} was deleted]"


@pytest.mark.parametrize("tool", ["task-write", "update_memory"])
def test_the_summary_and_a_tasks_archive_go_stale(project, box, tool):
    box.ok("repo-summarize", signals=["Nothing yet"])
    box.ok("repo-summarize", signals=[FACT])
    task = box.call("task-write", title="Ship it", changed_files=["src/cache.py"], json=True)
    box.ok("task-write", id=task.data["id"], status="in_progress", comment="Begun")
    comment = {"comment": "Done"} if tool == "task-write" else {}
    box.ok(tool, id=task.data["id"], status="completed", **comment)
    assert "Summary of" not in box.ok("agent-context")
    project.git("rm", "-q", "src/cache.py")
    briefing = box.ok("agent-context")
    for title in ("Summary of workspace", "Completed Task: Ship it"):
        assert f"{title} [stale: src/cache.py was deleted]" in briefing


def test_only_its_own_checkout_judges_a_memory(project):
    own, others = project.save(), [project.save(repo="mill"), project.save(is_global=True)]
    project.git("rm", "src/cache.py")
    assert "stale" in project.marks(own)
    assert [project.marks(id) for id in others] == ["[unchecked]", ""]
    remote = Caller(remote=Remote("token", False, False, repo="workspace"))
    assert project.marks(own, caller=remote) == "[unchecked]"
    project.git("remote", "add", "origin", "../renamed.git")
    assert "stale" in project.marks(own)


@pytest.mark.skipif(sys.platform == "win32", reason="needs symbolic links")
def test_nothing_outside_the_workspace_or_ignored_is_read(project, box):
    outside = write(box.root / "outside.py", "OTHER = 1\n")
    (project.root / "link.py").symlink_to(outside)
    project.write(".gitignore", "local.py\n")
    project.write("local.py", "OTHER = 1\n")
    paths = ["../outside.py", str(outside), "link.py", ".git/config"]
    assert (
        "evidence"
        not in project.file(project.save("Some files", files=[*paths, "local.py"])).read_text()
    )
    id = project.save()
    saved = project.file(id).read_text()
    for path in paths:
        project.file(id).write_text(saved.replace("[src/cache.py |", f"[{path} |"))
        assert project.marks(id) == "[unchecked]"
    option = f"--output={box.root / 'written'}"
    project.file(id).write_text(
        saved.replace(": main", f": {option}").replace("git_commit: ", f"git_commit: {option} #")
    )
    assert project.marks(id) == ""
    assert not (box.root / "written").exists()


def test_reading_writes_nothing_and_runs_nothing_from_the_config(project, box):
    id = project.save()
    project.write("kept.py", "one = 1\n")
    project.write(".gitattributes", "* filter=mine diff=mine\n")
    project.commit()
    for key in ("core.fsmonitor", "filter.mine.clean", "diff.mine.textconv", "diff.external"):
        project.git("config", key, f"touch '{(box.root / 'ran').as_posix()}'; cat")
    project.write("kept.py", "one = 2\n")
    (project.root / "src/cache.py").unlink()
    files = [project.root / ".git/index", project.file(id)]
    before = [(file.read_bytes(), file.stat().st_mtime_ns) for file in files]
    assert "was deleted" in project.marks(id)
    assert Checkout.holding(project.root).changed_files() == ["kept.py", "src/cache.py"]
    assert [(file.read_bytes(), file.stat().st_mtime_ns) for file in files] == before
    assert not (box.root / "ran").exists()


def test_without_git_a_missing_file_proves_nothing(project, monkeypatch):
    id = project.save()
    monkeypatch.setenv("PATH", "")
    project.write("src/cache.py", CACHE.replace("=3", "=5"))
    assert "3 is no longer" in project.marks(id)
    (project.root / "src/cache.py").unlink()
    assert project.marks(id) == "[unchecked]"


def test_a_linked_worktree_knows_its_branch_and_changes(project, box):
    project.git("worktree", "add", "-qb", "side", str(box.root / "side"))
    project.git("pack-refs", "--all")
    project.root = box.root / "side"
    project.write("done.py", "")
    project.commit()
    project.write("new.py", "")
    checkout = Checkout.holding(project.root)
    assert (checkout.branch, checkout.commit) == ("side", project.git("rev-parse", "HEAD"))
    assert checkout.changed_files() == ["new.py", "done.py"]


def test_a_successor_inherits_what_it_was_not_given(project, box):
    old = project.save(type="mistake", importance=5, tags=["cache"], pinned=True, is_global=True)
    new = project.save(supersedes=old)
    kept = {"namespace: user", "memory_type: mistake", "importance: 5", "tags: [cache]"}
    assert kept | {"pinned: true"} <= set(project.file(new).read_text().splitlines())
    last = project.save(supersedes=new, importance=2, pinned=False)
    assert "importance: 2" in project.file(last).read_text()
    assert "pinned" not in project.file(last).read_text()
    assert "cannot change" in box.error("remember", id=last, is_global=False)


@given(st.text("ab_.|~ \"'`(=):#/*\\\n0") | st.text())
def test_any_text_can_be_read_as_a_memory_as_evidence_or_as_code(text):
    assert all(name in text for name in Mentions.of(text).names)
    evidence = Evidence.parse(f"a.py | 0123abcd | {text}")
    assert evidence is None or Evidence.parse(str(evidence)) == evidence
    assert Source(".py", f"def ab():\n    {text}").definition("ab")[:2] == ["def", "ab"]
    assert Source(".py", CACHE).defines(text) == bool(Source(".py", CACHE).definition(text))


def test_asking_whether_a_name_is_defined_parses_nothing(monkeypatch):
    monkeypatch.delattr("crystal_records.staleness.source.tokens")
    names = ["refresh_cache", "MAX_AGE", "refresh", "cache", "load_entries", "other.", ""]
    assert list(filter(Source(".py", CACHE).defines, names)) == ["refresh_cache", "MAX_AGE"]


def test_a_function_that_has_not_changed_is_not_parsed(project, monkeypatch):
    id = project.save("refresh_cache calls load_entries.")
    hinted = "(store: dict[str, list[int]] | None, retries: int = 3) -> list[str]"
    project.write("src/cache.py", CACHE.replace("(store, retries=3)", hinted))
    monkeypatch.delattr("crystal_records.staleness.source.tokens")
    assert project.marks(id) == ""


def test_a_word_that_is_left_only_in_a_hint_does_not_count_as_unchanged():
    hint = "Annotated[int, Limit(most=5)]"
    body = "".join(f"    step_{number}(a)\n" for number in range(300))
    file = Source(".py", f"def run(a: {hint}):\n{body}")
    assert file.is_unchanged("run", file.sketch("run"), ["step_1"])
    assert not file.is_unchanged("run", file.sketch("run"), ["Limit"])


@pytest.mark.parametrize(
    ("path", "before", "after", "fact"),
    [
        ("req.txt", "django==4.2", "django==5.1", "req.txt pins `django==4.2`."),
        ("ci.yml", "time-limit: 15", "time-limit: 30", "`time-limit` in ci.yml is 15."),
        ("c.json", 'port": 80', 'port": 8080', "`port` in c.json is 80."),
        ("c.yml", "mode: fast", "mode: slow", "`mode` in c.yml is fast."),
    ],
)
def test_a_changed_pin_or_setting_is_stale(project, path, before, after, fact):
    project.write(path, f'{{"a": 1, "{before}}}\n' if "json" in path else f"  {before}\n")
    project.commit()
    id = project.save(fact)
    project.write(path, f"# A comment\n  {before}\n")
    assert project.marks(id) == ""
    project.write(path, f"  {after}\n")
    assert f'"{before}" is no longer in {path}' in project.marks(id)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_side_branchs_memory_of_code_that_it_did_not_touch_can_go_stale(project, encoding):
    project.write("src/cache.py", f"{CACHE}\n".encode(encoding))
    project.commit()
    project.git("checkout", "-qb", "side")
    project.write("src/new.py", "NEW_LIMIT = 1\n")
    project.commit()
    shared, own = project.save(), project.save("NEW_LIMIT in src/new.py is 1.")
    project.git("checkout", "-q", "main")
    assert project.marks(shared) == "[from unmerged branch side]"
    project.write("src/cache.py", CACHE.replace(REFRESH, REWRITTEN))
    project.commit()
    assert project.marks(shared).startswith("[stale: ")
    assert project.marks(own) == "[from unmerged branch side]"


def test_a_renamed_file_keeps_its_memories_and_confirming_a_deleted_one_warns(project):
    id = project.save()
    project.git("mv", "src/cache.py", "src/core.py")
    project.commit()
    assert id in project.box.ok("recall", current_file_path="src/core.py")
    project.git("rm", "-q", "src/core.py")
    project.commit()
    review = project.box.run("vault", "review").stdout
    assert "Stale (1)" in review and "confirm=true" in review
    assert "can no longer be checked" in project.box.ok("remember", id=id, confirm=True)


@pytest.mark.parametrize("offset", [0, 10, 13])
def test_every_hit_on_a_page_of_recall_is_checked(project, offset):
    for number in range(16):
        project.box.ok("save_context", agent="a", title=f"Fact {number}", content=FACT)
    project.write("src/cache.py", CACHE.replace(REFRESH, ""))
    found = project.box.call("recall", query="cache tries", offset=offset, limit=3, json=True)
    assert len(found.data["stale"]) == 3


def test_recall_orders_stale_and_sound_hits_alike_whatever_the_page(project):
    for number in range(14):
        content = "The cache tries hard. " * (number // 3) + FACT
        if number % 3 == 2:
            content = "Some say that a cache of nuts tries a squirrel's memory."
        project.box.ok("save_context", agent="a", title=f"Fact {number}", content=content)

    def page(offset, limit):
        asked = {"query": "cache tries", "offset": offset, "limit": limit, "json": True}
        data = project.box.call("recall", **asked).data
        return [(row[0], row[0] in data.get("stale", ())) for row in data["rows"]]

    before = [key for key, _ in page(0, 14)]
    project.write("src/cache.py", CACHE.replace(REFRESH, ""))
    whole = page(0, 14)
    assert [key for key, _ in whole] != before and sum(stale for _, stale in whole) == 10
    assert [row for offset in range(14) for row in page(offset, 1)] == whole


def test_a_review_goes_on_where_it_stopped_and_never_runs_out_of_time(project, monkeypatch):
    ids = {project.save() for _ in range(3)}
    project.write("src/cache.py", CACHE.replace(REFRESH, ""))
    vault = Vault(project.box.host.context("vault"))
    found = Review([vault.namespace()])
    found.renew(vault)
    for done in (1, 2, 3):
        # As if the records before had used up the call's time, and this one the slice's.
        vault.checkout.until = 0
        monkeypatch.setattr(review, "time", SimpleNamespace(monotonic=count().__next__))
        found.check(vault, until=0.5)
        assert (found.checked, len(found.stale)) == (done, done)
    assert set(found.stale) == ids
