"""Unrelated repositories never share a namespace. Clones, forks, worktrees and renames do."""

import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from capture.agents import Claude, turn_on
from crystal_host import Caller, Remote, fingerprints
from repositories import call_in, commit, git, repository
from support import write
from syncing import Machine, names_at_tip

pytestmark = pytest.mark.both_backends


def save(box, folder, word):
    content = f"PORT in app.py is set for {word}."
    call_in(box, folder, "remember", title=f"Pin {word}", content=content, pinned=True)
    call_in(box, folder, "create_handoff", to="any", summary=f"Handoff {word}", context="Go on.")


def briefed(box, folder, *words):
    """Those of the words whose pin and handoff are both in the briefing. None may be half there."""
    text = call_in(box, folder, "agent-context")
    assert all((f"Pin {word}" in text) == (f"Handoff {word}" in text) for word in words), text
    return [word for word in words if f"Pin {word}" in text]


def namespaces(box):
    listed = json.loads(box.command("vault", "namespaces", "--json"))
    return {row["namespace"]: row["records"] for row in listed}


def as_of_0_2(box):
    """Leave only what release 0.2 would have stored."""
    from crystal_records import Vault
    from crystal_records.backend import Change

    vault = Vault(box.host.context("vault"))
    with vault.writing(alone=True) as writer:
        for claim in vault.projects.claims():
            writer.changes[claim.path] = Change(claim.path, claim.data, None)
    for folder in ("host/checkouts", "cache/projects"):
        shutil.rmtree(box.home / folder, ignore_errors=True)


def clone(box, source, name, *options, origin=None):
    git(box.root, "clone", "-q", *options, source.as_uri(), box.root / name)
    if origin:
        git(box.root / name, "remote", "set-url", "origin", origin)
    return box.root / name


@pytest.mark.parametrize(
    "made", [{}, {"origin": False}, {"commits": 0}, {"origin": False, "commits": 0}]
)
def test_namesakes_stay_apart_and_the_first_keeps_the_name(box, made):
    acme, globex = (repository(box.root, f"{owner}/api", **made) for owner in ("acme", "globex"))
    save(box, acme, "acme")
    assert "project/api" not in call_in(box, globex, "agent-context")
    assert briefed(box, globex, "acme") == []
    save(box, globex, "globex")
    assert briefed(box, acme, "acme", "globex") == ["acme"]
    assert briefed(box, globex, "acme", "globex") == ["globex"]
    assert list(namespaces(box).values()) == [2, 2] and "project/api" in namespaces(box)
    assert "Pin globex" in call_in(box, globex, "recall", query="port", repo="api")
    assert "stale" not in call_in(box, globex, "recall", query="port", all_repos=True)


def test_a_repo_argument_with_an_owner_tells_namesakes_apart(box):
    acme, globex = (repository(box.root, f"{owner}/api") for owner in ("acme", "globex"))
    save(box, acme, "acme")
    save(box, globex, "globex")
    assert set(namespaces(box)) == {"project/api", "project/globex-api"}
    for folder in (acme, globex, box.workspace):
        for owner, other in (("acme", "globex"), ("globex", "acme")):
            found = call_in(box, folder, "recall", query="port", repo=f"{owner}/api")
            assert f"Pin {owner}" in found and f"Pin {other}" not in found


def test_namesakes_that_save_first_at_the_same_moment_stay_apart(box):
    owners = ["acme", "globex", "initech", "hooli"]
    folders = [repository(box.root, f"{owner}/api") for owner in owners]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda pair: save(box, *pair), zip(folders, owners, strict=True)))
    assert [briefed(box, folder, *owners) for folder in folders] == [[owner] for owner in owners]


def test_clones_forks_and_worktrees_share(box):
    shop = repository(box.root, "acme/shop", commits=3)
    save(box, shop, "shop")
    git(shop, "clone", "-q", ".", "copy")
    git(shop, "worktree", "add", "-q", box.root / "side")
    relatives = [
        shop / "copy",
        box.root / "side",
        clone(box, shop, "fork", origin="https://example.org/ada/market.git"),
        clone(box, shop, "shallow", "--depth=1", origin="ssh://git@Example.org:22/Acme/shop"),
        clone(box, shop, "shallow-fork", "--depth=1", origin="https://example.org/bo/shop"),
    ]
    for folder in relatives:
        assert briefed(box, folder, "shop") == ["shop"], folder
        save(box, folder, folder.name)
    assert namespaces(box) == {"project/shop": 12}
    assert "more than one" not in box.command("doctor", "--workspace", shop)


def test_a_shallow_namesake_stays_apart(box):
    save(box, repository(box.root, "acme/api"), "acme")
    globex = repository(box.root, "globex/api", commits=2)
    shallow = clone(box, globex, "ci/api", "--depth=1", origin="https://example.org/globex/api")
    assert briefed(box, shallow, "acme") == []
    save(box, shallow, "globex")
    assert briefed(box, globex, "acme", "globex") == ["globex"]


@pytest.mark.parametrize("commits", [0, 1])
def test_the_memory_follows_a_repository_through_renames(box, commits):
    folder = repository(box.root, "shop", origin=False, commits=commits)
    save(box, folder, "shop")
    folder = folder.rename(box.root / "market")
    assert briefed(box, folder, "shop") == ["shop"]
    git(folder, "remote", "add", "origin", "git@example.org:acme/store.git")
    assert briefed(box, folder, "shop") == ["shop"]
    git(folder, "remote", "set-url", "origin", "git@example.org:acme/bazaar.git")
    commit(folder, "app.py", "HOST = 'none'\n")
    assert briefed(box, folder, "shop") == ["shop"]
    assert ("stale" in call_in(box, folder, "agent-context")) == bool(commits)
    elsewhere = clone(box, folder, "elsewhere", origin="git@example.org:acme/bazaar.git")
    assert briefed(box, elsewhere, "shop") == ["shop"]


def test_a_new_repository_in_an_old_ones_folder_starts_empty(box):
    folder = repository(box.root, "api", origin=False)
    save(box, folder, "old")
    folder.rename(box.root / "gone")
    folder = repository(box.root, "api", origin=False, commits=0)
    commit(folder, "main.go", "package main\n")
    assert briefed(box, folder, "old") == []


@pytest.mark.parametrize(
    "url", ["https://example.org/acme/shop.git # work", '"https://example.org/acme/shop.git" ; a']
)
def test_a_comment_in_gits_config_is_no_part_of_the_name(box, url):
    folder = repository(box.root, "checkout", origin=False)
    with (folder / ".git" / "config").open("a") as config:
        config.write(f'[remote "origin"]\n\t# url = old/wrong.git\n\turl = {url}\n')
    save(box, folder, "shop")
    assert namespaces(box) == {"project/shop": 2}


def test_folders_outside_git_stay_apart_and_still_see_default(box):
    first, second = box.root / "a" / "notes", box.root / "b" / "notes"
    for folder in (first, second):
        folder.mkdir(parents=True)
        save(box, folder, folder.parent.name)
    box.ok("remember", title="Shared long ago", content="From release 0.2.", repo="default")
    assert [briefed(box, folder, "a", "b") for folder in (first, second)] == [["a"], ["b"]]
    assert "Shared long ago" in call_in(box, second, "agent-context")
    first = first.rename(box.root / "a" / "letters")
    assert briefed(box, first, "a", "b") == ["a"]
    (box.root / "a" / "notes").mkdir()
    assert briefed(box, box.root / "a" / "notes", "a", "b") == []
    git(first, "init", "-q")
    assert briefed(box, first, "a", "b") == ["a"]


def test_a_namesakes_stopped_sessions_are_not_briefed(box):
    turn_on(box)
    acme, globex = (repository(box.root, f"{owner}/api") for owner in ("acme", "globex"))
    Claude(box, folder=acme).asked("Add retries").edits("upload.py").hits_quota()
    assert "Add retries" in call_in(box, acme, "agent-context")
    assert "Add retries" not in call_in(box, globex, "agent-context")
    as_of_0_2(box)
    assert "Add retries" not in call_in(box, globex, "agent-context")
    save(box, globex, "globex")
    assert "Add retries" in call_in(box, acme, "agent-context")


@pytest.mark.parametrize("keeps_log", [True, False], ids=["this machine", "another machine"])
def test_older_records_stay_with_their_writer_whoever_comes_first(box, keeps_log):
    acme, globex = (repository(box.root, f"{owner}/api") for owner in ("acme", "globex"))
    save(box, acme, "acme")
    as_of_0_2(box)
    if not keeps_log:
        (box.home / "host" / "activity.jsonl").unlink(missing_ok=True)
    assert briefed(box, globex, "acme") == []
    save(box, globex, "globex")
    git(acme, "remote", "set-url", "origin", "git@example.org:acme/gateway.git")
    assert briefed(box, acme, "acme", "globex") == ["acme"]
    assert namespaces(box) == {"project/api": 2, "project/globex-api": 2}


def test_records_under_a_garbled_name_stay_visible_and_can_be_gathered(box):
    shop = repository(box.root, "acme/shop")
    head = git(shop, "rev-parse", "HEAD")[:12]
    fields = f"id: a\nkind: note\nnamespace: project/.\ngit_repo: .\ngit_commit: '{head}'\n"
    box.plant({"project/note/a.md": f"---\n{fields}title: Saved in a copy\n---\nText.\n"})
    save(box, shop, "shop")
    assert "Saved in a copy" in call_in(box, shop, "agent-context")
    box.command("vault", "separate", "--workspace", shop)
    assert namespaces(box) == {"project/shop": 3}


def test_saving_to_another_repo_by_name_does_not_take_its_namespace(box):
    shop, blog = (repository(box.root, f"acme/{name}") for name in ("shop", "blog"))
    call_in(box, shop, "remember", title="For the blog", content="Post weekly.", repo="blog")
    assert "For the blog" not in call_in(box, shop, "agent-context")
    assert "For the blog" in call_in(box, blog, "agent-context")


def test_a_repository_follows_its_namespace_when_that_is_moved(box):
    shop = repository(box.root, "acme/shop")
    save(box, shop, "shop")
    box.command("vault", "move", "--from", "project/shop", "--to", "project/market")
    assert briefed(box, shop, "shop") == ["shop"]
    save(box, shop, "more")
    assert namespaces(box) == {"project/market": 4}


def test_reading_claims_nothing(box):
    save(box, repository(box.root, "acme/api"), "acme")
    before = box.stored()
    briefed(box, repository(box.root, "globex/api"))
    assert box.stored() == before


@pytest.mark.folder_only
def test_a_damaged_claim_or_cache_costs_nothing(box):
    acme = repository(box.root, "acme/api")
    save(box, acme, "acme")
    briefed(box, acme)
    for pattern in ("**/_projects/*", "cache/projects/*", "host/checkouts/*"):
        assert [write(file, b"\xff[") for file in box.home.glob(pattern)]
    assert briefed(box, acme, "acme") == ["acme"]


@pytest.mark.folder_only
@pytest.mark.parametrize("syncs_first", [True, False], ids=["in turn", "both offline"])
def test_namesakes_stay_apart_across_a_sync(box, syncs_first):
    git(box.root, "init", "-q", "--bare", "-b", "main", "remote.git")
    a, b = (Machine(box.root / name, box.root / "remote.git", "vault", None) for name in "ab")
    acme, globex = repository(a.root, "acme/api"), repository(b.root, "globex/api")
    save(a, acme, "acme")
    a.sync()
    if syncs_first:
        b.sync()
    save(b, globex, "globex")
    said, _ = b.sync(), a.sync()
    assert ("Moved 2 record(s)" in said) != syncs_first
    for machine in (a, b):
        assert briefed(machine, acme, "acme", "globex") == ["acme"]
        assert briefed(machine, globex, "acme", "globex") == ["globex"]
        machine.close()
    folders = {name.partition("/")[0] for name in names_at_tip(box.root / "remote.git")}
    assert folders == {"project-api", "project-globex-api"}


@pytest.mark.folder_only
def test_a_move_that_is_killed_and_run_again_leaves_nothing_behind(box):
    fields = "kind: note\nnamespace: old\ntitle: T"
    box.plant({f"old/note/{n}.md": f"---\nid: r{n}\n{fields}\n---\nText.\n" for n in range(30)})
    dies = (
        "import os, sys\n"
        "from crystal_host.cli import main\n"
        "unlink, count = os.unlink, iter(range(10))\n"
        "def mortal(path, **options):\n"
        "    if str(path).endswith('.md') and next(count, None) is None: os._exit(9)\n"
        "    unlink(path, **options)\n"
        "os.unlink = mortal\n"
        "main()"
    )
    move = ["vault", "move", "--from", "old", "--to", "new"]
    assert subprocess.run([sys.executable, "-c", dies, *move]).returncode == 9
    assert "Moved 30 record(s)" in box.command(*move)
    assert namespaces(box) == {"new": 30}


def test_a_clone_that_is_behind_is_told_of_older_records_and_gets_them_with_a_pull(box):
    shop = repository(box.root, "acme/shop")
    behind = clone(box, shop, "bo/shop")
    commit(shop, "app.py", "PORT = 1\n")
    save(box, shop, "shop")
    as_of_0_2(box)
    (box.home / "host" / "activity.jsonl").unlink(missing_ok=True)
    assert "Another 2 saved under this name" in call_in(box, behind, "agent-context")
    git(behind, "pull", "-q")
    assert briefed(box, behind, "shop") == ["shop"]


def test_an_origin_that_was_set_by_mistake_joins_nothing(box):
    save(box, repository(box.root, "acme/shop"), "shop")
    blog = repository(box.root, "acme/blog")
    for name in ("shop", "blog"):
        git(blog, "remote", "set-url", "origin", f"git@example.org:acme/{name}.git")
        briefed(box, blog)
    save(box, blog, "blog")
    assert briefed(box, blog, "shop", "blog") == ["blog"]


def begun_otherwise(box, name, url):
    folder = repository(box.root, name, origin=False, commits=0)
    commit(folder, "main.go", f"package {folder.name}\n")
    git(folder, "remote", "add", "origin", url)
    return folder


def doctor(box, folder):
    return " ".join(box.command("doctor", "--workspace", folder).split())


def as_on_another_machine(box):
    shutil.rmtree(box.home / "host" / "checkouts")
    (box.home / "host" / "activity.jsonl").unlink(missing_ok=True)


@pytest.mark.folder_only
@pytest.mark.parametrize("is_same", [False, True])
def test_a_url_alone_joins_nothing_and_one_command_settles_the_doubt(box, is_same):
    old = repository(box.root, "acme/api")
    save(box, old, "old")
    new = begun_otherwise(box, "new", "git@example.org:acme/api.git")
    assert briefed(box, new, "old") == []
    move = "vault move --from project/api --to project/acme-api"
    assert move in doctor(box, new)
    if not is_same:
        save(box, new, "new")
    box.command(*(move if is_same else "vault separate --unrelated").split(), "--workspace", new)
    assert briefed(box, old, "old", "new") == ["old"]
    assert briefed(box, new, "old", "new") == ["old" if is_same else "new"]
    assert "may be those" not in doctor(box, new)


@pytest.mark.folder_only
def test_projects_with_one_template_as_upstream_stay_apart(box):
    first, second = (repository(box.root, name) for name in ("a/one", "b/two"))
    for folder in (first, second):
        git(folder, "remote", "add", "upstream", "https://example.org/all/starter")
    save(box, first, "one")
    assert briefed(box, second, "one") == []


@pytest.mark.folder_only
@pytest.mark.parametrize("evidence", ["first commit's date", "files", "old checkout"])
def test_a_rewritten_history_keeps_its_memory(box, evidence):
    shop = repository(box.root, "acme/shop")
    save(box, shop, "shop")
    if evidence != "files":
        commit(shop, "app.py", "PORT = 1\n")
    git(shop, "checkout", "-q", "--orphan", "fresh")
    git(shop, "commit", "-qm", "Change app.py" if "date" in evidence else "Squash")
    git(shop, "branch", "-M", "main")
    if evidence != "old checkout":
        as_on_another_machine(box)
    fresh = clone(box, shop, "fresh", origin="git@example.org:acme/shop.git")
    save(box, fresh, "fresh")
    assert namespaces(box) == {"project/shop": 4}
    assert "more than one" not in doctor(box, fresh)


@pytest.mark.folder_only
def test_one_command_separates_a_project_that_began_as_a_clone(box):
    shop = repository(box.root, "acme/shop")
    save(box, shop, "shop")
    blog = clone(box, shop, "blog", origin="git@example.org:bo/blog.git")
    save(box, blog, "blog")
    assert "separate --unrelated" in doctor(box, blog)
    box.command("vault", "separate", "--unrelated", "--workspace", blog)
    again = clone(box, blog, "again", origin="https://example.org/bo/blog")
    seen = [briefed(box, folder, "shop", "blog") for folder in (shop, blog, again)]
    assert seen == [["shop"], ["blog"], ["blog"]]


@pytest.mark.folder_only
def test_fetching_or_merging_another_repository_does_not_take_its_records(box):
    lib, app = (repository(box.root, f"acme/{name}") for name in ("lib", "app"))
    save(box, lib, "lib")
    as_of_0_2(box)
    git(app, "fetch", "-q", lib, "main")
    git(app, "merge", "-q", "-s", "ours", "--allow-unrelated-histories", "-m", "Add", "FETCH_HEAD")
    save(box, app, "app")
    assert [briefed(box, folder, "lib", "app") for folder in (lib, app)] == [["lib"], ["app"]]


@pytest.mark.folder_only
def test_a_shallow_clone_finds_its_repository_under_another_url(box):
    shop = repository(box.root, "acme/shop")
    save(box, shop, "shop")
    commit(shop, "app.py", "PORT = 1\n")
    git(shop, "remote", "set-url", "origin", "git@example.org:acme/store.git")
    briefed(box, shop)

    def shallow(name, path):
        return clone(box, shop, name, "--depth=1", origin=f"git@{path}.git")

    for name, path in [("renamed", "example.org:acme/store"), ("fork", "example.org:bo/shop")]:
        assert briefed(box, shallow(name, path), "shop") == ["shop"]
    as_on_another_machine(box)
    assert "--unshallow" in doctor(box, shallow("far", "example.org:bo/shop"))
    assert briefed(box, shallow("alias", "work:acme/shop"), "shop") == ["shop"]


def test_older_records_that_a_namesake_took_by_coming_first_are_moved_back(box):
    acme, globex = (repository(box.root, f"{owner}/api") for owner in ("acme", "globex"))
    box.ok("remember", title="Of old", content="No evidence.", repo="api")
    save(box, globex, "globex")
    save(box, acme, "acme")
    # As on a server, which has no checkout.
    move = "vault move --from project/api --to project/acme-api"
    assert move in doctor(box, box.workspace)
    box.command(*move.split())
    assert namespaces(box) == {"project/api": 2, "project/acme-api": 3}
    assert briefed(box, globex, "acme", "globex") == ["globex"]
    assert move not in doctor(box, box.workspace)


@pytest.mark.folder_only
@pytest.mark.parametrize("is_claimed", [True, False], ids=["since the claim", "before it"])
def test_the_first_to_save_keeps_the_name_and_is_told_of_the_others_records(box, is_claimed):
    acme, globex = (repository(box.root, f"{owner}/api") for owner in ("acme", "globex"))
    save(box, acme, "acme")
    # As release 0.2 saves.
    call_in(
        box, globex, "remember", title="Late", content="Saved late.", repo="namespace:project/api"
    )
    if not is_claimed:
        as_of_0_2(box)
        save(box, globex, "globex")
    assert "more than one" in doctor(box, acme)
    box.command("vault", "separate", "--workspace", globex)
    assert namespaces(box) == {"project/api": 2, "project/globex-api": 1 if is_claimed else 3}


@pytest.mark.folder_only
def test_what_a_folder_saved_in_default_is_still_seen_after_git_init(box):
    notes, other = (write(box.root / name / "a.txt", "").parent for name in ("notes", "other"))
    for folder in (notes, other):
        call_in(
            box,
            folder,
            "remember",
            title=f"In {folder.name}",
            content="From long ago.",
            repo="default",
        )
    git(notes, "init", "-q")
    assert "In notes" in call_in(box, notes, "agent-context")
    assert "In notes" not in call_in(box, repository(box.root, "acme/api"), "agent-context")
    box.command("vault", "separate", "--workspace", notes)
    assert namespaces(box) == {"default": 1, "project/notes": 1}


def test_folders_in_a_dotfiles_checkout_stay_apart_unless_it_tracks_them(box):
    git(box.user, "init", "-q")
    commit(box.user, "scripts/tidy.sh", "true\n")
    first, second = (write(box.user / "w" / name / "a.txt", "").parent for name in "ab")
    save(box, first, "a")
    save(box, box.user, "dotfiles")
    assert briefed(box, second, "a", "dotfiles") == []
    assert briefed(box, box.user / "scripts", "a", "dotfiles") == ["dotfiles"]


@pytest.mark.folder_only
def test_a_sync_claims_for_records_that_are_older_than_claims(box):
    git(box.root, "init", "-q", "--bare", "-b", "main", "remote.git")
    a, b = (Machine(box.root / name, box.root / "remote.git", "vault", None) for name in "ab")
    acme, globex = repository(a.root, "acme/api"), repository(b.root, "globex/api")
    call_in(a, acme, "create_handoff", to="any", summary="Ship acme", context="Soon.")
    as_of_0_2(a)
    a.sync(), b.sync()
    assert "Ship acme" not in call_in(b, globex, "agent-context")
    a.close(), b.close()


def test_a_token_for_one_repository_does_not_serve_its_namesake(box):
    acme, globex = (repository(box.root, f"{owner}/api") for owner in ("acme", "globex"))
    save(box, acme, "acme")
    for folder in (acme, globex):
        theirs = tuple(fingerprints(box.host.places, folder))
        caller = Caller(remote=Remote("ci", False, False, "api", ("api",), theirs))
        assert ("Pin acme" in box.ok("agent-context", caller=caller)) == (folder == acme)
