"""`recall` covers this repo, user-wide memories and notes, and says when it found little."""

import json

import pytest

from crystal_host import Caller, Remote

pytestmark = pytest.mark.both_backends


@pytest.fixture(autouse=True)
def words_only(box):
    box.configure(settings={"vault": {"semantic": False}})


def remember(box, title, content, **more):
    return box.call("remember", title=title, content=content, json=True, **more)


def test_user_wide_memories_are_found_in_every_repo_and_others_only_on_request(box):
    remember(box, "Rebase", "I rebase, and never merge.", is_global=True)
    remember(box, "Kiln branches", "Kiln branches rebase weekly.", repo="kiln")
    here = box.ok("recall", query="rebase", repo="mill")
    assert "[user-wide]" in here and "Kiln" not in here
    assert "[repo: kiln]" in box.ok("recall", query="rebase", repo="mill", all_repos=True)
    assert "2 total" in box.ok("recall", all_repos=True)


def test_a_note_is_found_and_read_by_the_id_that_recall_shows(box):
    box.ok("memory_write", name="git", title="Git habits", body="Never force-push to main.")
    assert "id: global/git)" in box.ok("recall", query="force-push")
    assert box.ok("recall", id="global/git").endswith("Never force-push to main.")
    for switch in ({"disabledToolSets": ["memory"]}, {"disabledTools": ["memory_read"]}):
        box.configure(settings={"vault": {"semantic": False}}, **switch)
        assert "No memories found" in box.ok("recall", query="force-push")


@pytest.mark.folder_only
def test_a_projects_notes_are_searched_only_once_it_is_trusted_and_never_remotely(box):
    box.run("memory", "enable")
    box.ok("memory_write", name="sieve", title="Sieve", body="Use the fine one.", scope="project")
    assert "No memories found" in box.ok("recall", query="sieve")
    box.error("recall", id="project/sieve")
    box.run("trust", input="y\n")
    assert "project/sieve" in box.ok("recall", query="sieve")
    remote = Caller(remote=Remote("guest", read_only=False, private=True))
    assert "No memories found" in box.call("recall", remote, query="sieve").text


def test_a_file_alone_gives_that_files_memories(box):
    remember(box, "Given", "The queue is bounded.", files=["src/upload.py"])
    remember(box, "Named", "Retries live in src/upload.py for now.")
    remember(box, "Other", "The src folder has no upload tests in py.", files=["src/other.py"])
    for path in ("src/upload.py", "./src/upload.py", str(box.workspace / "src" / "upload.py")):
        found = box.ok("recall", current_file_path=path)
        assert found.startswith("### Results: 2 memories") and "Other" not in found


@pytest.mark.parametrize("namespace", ["kiln", "project/Kiln", "team/kiln"])
def test_a_look_alike_namespace_is_named_with_the_way_to_read_and_merge_it(box, namespace):
    box.ok("save_context", agent="a", title="Glaze", content="Cobalt", namespace=namespace)
    for tool in ("recall", "agent-context"):
        notice = box.ok(tool, query="cobalt", repo="kiln")
        assert f"vault move --from {namespace} --to project/kiln" in notice
    assert "Glaze" in box.ok("recall", query="cobalt", repo=notice.split('repo="')[1].split('"')[0])


CORRECTIONS = [
    ("Uploads retry three times.", "Uploads retry 5 times."),
    ("The build requires Python 3.9.", "The build now requires Python 3.11."),
    ("Always squash commits before merging.", "Never squash commits before merging."),
    ("Sessions are cached in Redis.", "Sessions are cached in Memcached instead of Redis."),
    ("We use npm to install packages.", "We use pnpm to install packages."),
]
NO_CORRECTIONS = [
    ("Fixed flaky login test in PR 101.", "Fixed flaky login test in PR 117."),
    ("We use pytest for the backend tests.", "We use vitest for the frontend tests."),
    ("The read timeout limit is 5 seconds.", "The write timeout limit is 30 seconds."),
    ("Uploads retry three times.", "Uploads are compressed with zstd level 3."),
    ("Never commit generated files.", "Generated files live in the build folder of each package."),
]


@pytest.mark.parametrize(("old", "new"), CORRECTIONS + NO_CORRECTIONS)
def test_a_save_names_the_older_memory_that_it_may_correct(box, old, new):
    code = remember(box, "First", old).data["code"]
    named = f"This may correct [{code}]" in remember(box, "Second", new).text
    assert named == ((old, new) in CORRECTIONS)


@pytest.mark.folder_only
def test_review_lists_contradictions_and_duplicates_once_and_changes_nothing(box):
    texts = [*CORRECTIONS[0], "The oven is fired on Mondays.", "The oven is fired on Mondays!"]
    ids = [remember(box, text[:7], text).data["id"] for text in texts]
    files = {path: path.read_bytes() for path in box.home.rglob("*.md") if "note" in path.parts}
    found = json.loads(box.run("vault", "review", "--json").stdout)
    assert [[record["id"] for record in pair] for pair in found["contradictions"]] == [ids[:2]]
    assert [[record["id"] for record in pair] for pair in found["duplicates"]] == [ids[2:]]
    assert "Likely contradictions (1)" in box.run("vault", "review").stdout
    assert files == {path: path.read_bytes() for path in files}
