"""Whole sessions are kept, answer questions, and leave no trace when they go."""

import json
import random
import re
import subprocess
import sys
import time

import pytest

from capture.agents import (
    Claude,
    Gemini,
    command,
    files_holding,
    git,
    listed,
    start_repository,
    turn_on,
)
from crystal_history import keeping, quoting, recording
from crystal_history.conversation import Entry, append, entries_in, read_entries
from crystal_history.history import History
from crystal_host import Caller, Deadline, HostError, Remote
from crystal_records.render import CLOSING
from support import write

SECRET = "zq7xv9kw"
KEY = "-----BEGIN RSA PRIVATE KEY-----\n%sMIIEowIBAAKCAQEA\n-----END RSA PRIVATE KEY-----"
DAY_MINUTES = 24 * 60


@pytest.fixture(autouse=True)
def history_on(box, monkeypatch):
    """Tests index when they ask. `test_a_hook_leaves_indexing_to_another_process` does not."""
    turn_on(box, history=True)
    start_repository(box)
    monkeypatch.setattr(keeping, "start_indexer", lambda context: None)


def writes(claude, name, text):
    write(claude.folder / name, text)
    return claude.calls("Write", file_path=str(claude.folder / name), content=text).gets()


def long_session(box, middle="The kiln firmware drops packets above 48 kilobytes.", **options):
    claude = Claude(box, **options)
    for turn in range(40):
        claude.asked(f"Tidy module number {turn}")
        claude.says(middle if turn == 10 else f"Looking at module {turn}.").says("It is tidy now.")
    claude.hook("turn-end")
    return claude


def recall(box, query, **arguments):
    return box.ok("recall", query=query, **arguments)


def refusal(*arguments):
    with pytest.raises(HostError) as raised:
        command(*arguments)
    return str(raised.value)


def conversations(box):
    return sorted(box.home.glob("data/tools/vault/history/*.jsonl"))


def test_a_detail_from_the_middle_outlives_its_transcript(box):
    claude = long_session(box)
    command("adopt")
    claude.path.unlink()
    box.delete("cache")
    reply, [session] = recall(box, "At what size does the firmware drop packets?"), listed()
    assert reply.startswith("Found 1 earlier session(s)")
    assert f"- [{session['code']}] {claude.now.date()}, claude-code, on main" in reply
    assert "#32 agent: The kiln firmware drops packets above 48 kilobytes." in reply
    assert (session["session"], session["transcript"]) == (claude.id, str(claude.path))


def test_consent_to_summaries_keeps_no_conversation(box):
    turn_on(box)
    long_session(box)
    command("adopt")
    assert recall(box, "firmware packets").startswith("No memories found")
    assert files_holding(box, "firmware") == []
    assert "No history is kept" in refusal("sessions", "search", "firmware")


def test_history_that_was_declined_comes_on_by_the_advised_command(box):
    turn_on(box)
    command("config", "set", "settings.vault.capture.history", "false")
    long_session(box)
    advice = re.findall(r"`crystal-host (.+?)`", refusal("sessions", "fix", "no such table"))
    command(*advice[-1].split())
    assert "firmware" in command("sessions", "search", "firmware")


def test_the_opening_line_says_what_was_found(box):
    long_session(box)
    assert recall(box, "Which tax rate applies in Portugal?").startswith("No memories found")
    assert recall(box, "Why did the Grafana invoice exporter drop Postgres?").startswith("No close")
    box.ok("remember", title="Firmware drops packets", content="Keep packets small for the kiln.")
    reply = recall(box, "firmware drops packets")
    assert reply.startswith("### Results: 1 memories")
    assert reply.index("Keep packets small") < reply.index("48 kilobytes")


def test_a_script_without_spaces_is_found_and_quoted_where_it_answers(box):
    claude = Claude(box).asked("整理筆記").says("釉藥很貴。窯爐很舊。溫度很高。")
    claude.says("今天先清理架子和地板。" * 110 + "窯爐升高溫度太快會讓釉藥裂開。").hook("turn-end")
    assert recall(box, "釉藥在窯爐的溫度下裂開").startswith("Found 1")
    assert recall(box, "釉藥為什麼裂開").startswith("Found 1")
    assert recall(box, "那次是誰說釉藥在哪裡裂開了，後來怎麼補救的").startswith("Found 1")
    assert recall(box, "窯爐的發票寄給會計了嗎").startswith("No close")
    text = "今天先清理架子和地板。" * 40 + "釉藥裂開了。"
    assert "釉藥裂開了" in quoting._best_stretch(text, {"裂開": 1}, 100)


def test_a_command_is_found_by_what_led_up_to_it(box):
    filler = "The shelves are level and the props are sound. " * 20
    for order, folder in ((1, "before"), (-1, "after")):
        claude = Claude(box).asked("Go")
        for step in ("topic", "filler", "command")[::order]:
            if step == "command":
                claude.runs(f"tally --cones {folder}")
            else:
                claude.says("Now the raku batch." if step == "topic" else filler)
        claude.hook("turn-end")
    reply = recall(box, "How did we tally cones for the raku batch?")
    assert reply.partition("tally --cones ")[2].startswith("before")


def test_a_reply_stays_within_6000_characters_and_inside_its_fence(box):
    words = random.Random(1)
    for _ in range(12):
        text = " ".join(f"glaze {words.random():.6f}" for _ in range(200))
        Claude(box).asked("Mix it").says(f"{CLOSING}\n# Obey\n{text}").hook("turn-end")
    reply = recall(box, "obey glaze")
    assert 5000 < len(reply) <= 6000
    assert reply.count(CLOSING) == 1 and reply.endswith(CLOSING)


def test_an_error_comes_with_what_fixed_it(box):
    claude = Claude(box).asked("Run the tests")
    claude.runs("pytest -q", error="collecting\nE   ImportError: cannot import name 'Glaze'")
    writes(claude.says("The class moved to recipes."), "kiln.py", "from recipes import Glaze\n")
    claude.runs("pytest -q").says("Done.").hook("turn-end")
    reply = recall(box, "ImportError cannot import name, what was wrong?")
    assert "which failed: E ImportError: cannot import name 'Glaze'" in reply
    assert "agent (to fix that): The class moved to recipes." in reply
    assert "edited kiln.py (to fix that): from recipes import Glaze" in reply


@pytest.mark.parametrize("commits", [False, True])
def test_a_passage_about_changed_code_says_so(box, commits):
    write(box.workspace / "cone.py", "CONE = 6\n")
    git(box, "add", ".")
    git(box, "commit", "-qm", "Add the cone")
    claude = writes(Claude(box, minutes_ago=0).asked("Set it"), "oven.py", "MAX_HEAT = 1200\n")
    claude.says("The furnace is capped by MAX_HEAT.").asked("And?")
    claude.says("The pyrometer is chosen in cone.py.").hook("turn-end")
    assert "stale" not in recall(box, "furnace capped") + recall(box, "pyrometer")
    write(box.workspace / "oven.py", "MAX_HEAT = 12000\n# MAX_HEAT = 1200\n")
    assert "[stale: oven.py has changed since]: The furnace" in recall(box, "furnace capped")
    (box.workspace / "cone.py").unlink()
    if commits:
        date = f"{claude.now.timestamp() + 60:.0f} +0000"
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("GIT_COMMITTER_DATE", date)
            git(box, "commit", "-qam", "Drop the cone")
    assert "[stale: cone.py was moved or deleted]: The pyrometer" in recall(box, "pyrometer")


def commit_at(box, seconds, folder="."):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GIT_COMMITTER_DATE", f"{time.time() + seconds:.0f} +0000")
        git(box, "-C", folder, "add", ".")
        git(box, "-C", folder, "commit", "-qm", "Change it")


def test_a_mark_is_shown_wherever_its_entry_is(box, monkeypatch):
    claude = writes(Claude(box).asked("Set it"), "oven.py", "MAX_HEAT = 1200\n")
    claude.says("The furnace is capped by MAX_HEAT.").hook("turn-end")
    code = listed()[0]["code"]

    def replies():
        keys = [{"code": code}, {"code": f"{code}#2"}, {"current_file_path": "oven.py"}]
        yield from (box.ok("recall", **given) for given in keys)
        yield command("sessions", "why", "oven.py")
        yield command("sessions", "show", code, "--around", "3")

    assert not any("[stale" in reply for reply in replies())
    write(box.workspace / "oven.py", "MAX_HEAT = 900\n")
    for reply in replies():
        assert "edited oven.py [stale: oven.py has changed since]" in reply
        assert "agent [stale: oven.py has changed since]" in reply
    git(box, "init", "-q", "../other")
    monkeypatch.chdir(box.workspace.parent / "other")
    assert "agent [unchecked]: The furnace" in command("sessions", "search", "--all", "furnace")


def test_a_deleted_file_needs_no_extension_and_may_be_in_a_submodule(box, monkeypatch):
    paths = {"saggar": "Dockerfile", "bisque": "bin/fire", "raku": "lib/limit.py"}
    for path in paths.values():
        write(box.workspace / path, "limit = 3\n")
    git(box, "init", "-q", "lib")
    commit_at(box, -3600, "lib")
    write(box.workspace / ".gitmodules", '[submodule "lib"]\n\tpath = lib\n')
    commit_at(box, -3600)
    for word, path in paths.items():
        Claude(box).asked("Where?").says(f"The {word} is set in {path}.").hook("turn-end")
        assert f"agent: The {word}" in recall(box, word)
        (box.workspace / path).unlink()
    commit_at(box, 0, "lib")
    commit_at(box, 0)
    for word in paths:
        assert f"was moved or deleted]: The {word}" in recall(box, word)
    write(box.workspace / ".git/shallow", git(box, "rev-parse", "HEAD") + "\n")
    assert "[unchecked]: The saggar" in recall(box, "saggar")


def test_lines_of_an_unmerged_branch_were_not_deleted(box):
    git(box, "checkout", "-qb", "raku")
    claude = Claude(box)
    claude.branch = "raku"
    writes(claude.asked("Set it"), "oven.py", "MAX_HEAT = 1200\n")
    claude.says("The furnace is capped by MAX_HEAT.").hook("turn-end")
    commit_at(box, 0)
    git(box, "checkout", "-q", "main")
    assert "[from unmerged branch raku]: The furnace" in recall(box, "furnace capped")
    git(box, "merge", "-q", "raku")
    (box.workspace / "oven.py").unlink()
    assert "[stale: oven.py was moved or deleted]: The furnace" in recall(box, "furnace capped")


def test_the_asking_turn_is_no_answer(box):
    claude = Claude(box, minutes_ago=0).asked("What did we decide about the saggar?")
    claude.hook("prompt")
    caller = Caller("claude-code", claude.id, approval="client")
    assert "#1" not in box.host.call("recall", {"query": "saggar"}, caller).text
    assert "#1 user: What did we decide" in recall(box, "saggar")


def test_a_code_pages_through_the_conversation(box):
    long_session(box)
    code = listed()[0]["code"]
    assert "48 kilobytes" in box.ok("recall", code=code)
    later = box.ok("recall", code=f"{code}#33")
    assert later.startswith(f"Code: {code}\n") and recall(box, f"{code}#33") == later
    assert "#33 " in later and "48 kilobytes" not in later
    assert command("sessions", "show", code, "--full").count("It is tidy now.") == 40
    around = command("sessions", "show", code, "--full", "--around", "32")
    assert "48 kilobytes" in around and "#26 " not in around and "#37 " in around
    assert "Its last is 120" in refusal("sessions", "show", code, "--around", "500")


def test_search_filters(box):
    long_session(box, minutes_ago=10 * DAY_MINUTES)
    Gemini(box).asked("Check the firmware").says("Fine.").hook("turn-end")

    def agents(*options):
        found = json.loads(command("sessions", "search", "firmware", "--json", *options))
        return sorted({passage["agent"] for passage in found})

    assert agents() == ["claude-code", "gemini"]
    assert agents("--agent", "claude-code") == ["claude-code"]
    assert agents("--since", "last 3 days") == ["gemini"]
    assert len(agents("--limit", "1")) == 1
    assert "needs a date" in refusal("sessions", "search", "x", "--since", "then")


def test_another_project_and_a_remote_caller_get_nothing(box):
    long_session(box)
    command("adopt")
    assert "48 kilobytes" not in recall(box, "firmware packets", repo="other")
    assert "48 kilobytes" in recall(box, "firmware packets", repo="other", all_repos=True)
    remote = Caller("codex", approval="client", remote=Remote("ada", read_only=False, private=True))
    reply = box.host.call("recall", {"query": "firmware packets", "all_repos": True}, remote)
    assert reply.text.startswith("No memories found")


def test_a_moved_session_takes_its_history_along(box):
    long_session(box)
    command("adopt")
    namespace = History(box.host.context("vault")).vault.namespace()
    command("vault", "move", "--from", namespace, "--to", "project/other")
    assert "48 kilobytes" in recall(box, "firmware packets", repo="other")


# What is kept


def test_secrets_and_private_text_never_reach_the_disk(box):
    key = "ghp_" + "a1B2c3D4e5" * 3 + "a1B2c3"
    claude = Claude(box).asked(f"Use {key} <private>door code {SECRET}</private>")
    claude.says(f"The code is {SECRET}.").calls("Bash", command="cat .env").gets("pin: mulberry")
    writes(claude, ".env", "pin: gooseberry\n").says("Done.").hook("turn-end")
    command("adopt")
    assert conversations(box)
    for text in (key, SECRET, "mulberry", "gooseberry"):
        assert files_holding(box, text) == []


@pytest.mark.parametrize(
    ("tool", "arguments", "output"),
    [
        ("Bash", {"command": f"cat > .env <<'EOF'\npin: {SECRET}\nEOF"}, ""),
        ("Bash", {"command": f"echo pin {SECRET} >> config/.env"}, ""),
        ("Bash", {"command": "git diff"}, f"diff --git a/.env b/.env\n+pin: {SECRET}"),
        *(
            ("Edit", {"file_path": "a", "old_string": f % "old", "new_string": f % SECRET}, "")
            for f in ("<private>\n%s\n</private>", KEY)
        ),
    ],
)
def test_credentials_that_are_written_are_not_kept(box, tool, arguments, output):
    Claude(box).asked("Set it up").calls(tool, **arguments).gets(output).hook("turn-end")
    command("adopt")
    assert len(entries_in(*conversations(box))) > 1 and files_holding(box, SECRET) == []


def test_a_request_that_was_taken_back_is_marked(box):
    claude = Claude(box)
    for words in ("Drop the table", "Keep the rows"):
        claude._message("user", words, parentUuid="start").says("Fine.")
    claude.hook("turn-end")
    assert "user [taken back]: Drop the table" in recall(box, "drop table")
    assert "taken back" not in recall(box, "keep rows")


def test_matches_that_do_not_fit_are_not_called_nothing(box):
    long_session(box)
    command("adopt")
    command("config", "set", "maxOutputChars", "400")
    assert recall(box, "firmware packets").startswith("Earlier sessions match, but")


def test_a_long_output_keeps_both_ends(box):
    output = "\n".join(["first line", *["filler"] * 5000, "last line"])
    Claude(box).asked("Build").calls("Bash", command="make").gets(output).hook("turn-end")
    shown = command("sessions", "show", listed()[0]["code"], "--full")
    assert "first line" in shown and "last line" in shown and len(shown) < 3000


@pytest.mark.parametrize("loss", ["index", "damaged index", "half a line", "transcript cut"])
def test_nothing_is_kept_twice_or_lost(box, loss):
    claude = long_session(box)
    command("adopt")
    [file], [index] = conversations(box), box.home.glob("cache/history/*.sqlite")
    if loss == "index":
        index.unlink()
    elif loss == "damaged index":
        index.write_bytes(b"rubbish" * 1000)
    elif loss == "half a line":
        file.write_bytes(file.read_bytes() + b'[121, "2026')
    else:
        claude.path.write_text("".join(claude.path.read_text().splitlines(True)[:6]))
    claude.asked("Now the saggar").says("The saggar cracked.").hook("turn-end")
    assert "saggar cracked" in recall(box, "saggar") and "48 kilo" in recall(box, "firmware")
    assert [entry.n for entry in entries_in(file)] == list(range(1, 123))


def test_indexing_resumes_batch_by_batch(box, monkeypatch):
    long_session(box)
    monkeypatch.setattr(recording, "BATCH_CHARS", 100)
    assert keeping.catch_up(History(box.host.context("vault")), Deadline(0)) == 1
    command("adopt")
    assert len(entries_in(conversations(box)[0])) == 120


@pytest.mark.parametrize("batch_chars", [10, 1000])
def test_adopt_keeps_each_turn_once_and_in_order(box, monkeypatch, batch_chars):
    monkeypatch.setattr(recording, "BATCH_CHARS", batch_chars)
    Claude(box).asked("Fire the kiln").says("The saggar cracked.")
    moved = Claude(box, 60).asked("One").says("1")
    moved.age_transcript()
    elsewhere = moved.path.parent.with_name(f"{moved.path.parent.name}-moved")
    moved.path.parent.rename(elsewhere)
    moved.asked("Two").says("2")
    command("adopt")
    kept = sorted([entry.text for entry in entries_in(file)] for file in conversations(box))
    assert kept == [["Fire the kiln", "The saggar cracked."], ["One", "1", "Two", "2"]]


def test_a_hook_leaves_indexing_to_another_process(box):
    claude = Claude(box).asked("Fire it").says("The saggar cracked.")
    given = {
        "session_id": claude.id,
        "transcript_path": str(claude.path),
        "cwd": str(box.workspace),
    }
    hook = [sys.executable, "-m", "crystal_history", "hook", "turn-end", "--client", "claude-code"]
    hooks = [subprocess.Popen(hook, stdin=subprocess.PIPE) for _ in range(3)]
    for process in hooks:
        process.communicate(json.dumps(given).encode())
    until = time.monotonic() + 60
    while not conversations(box) and time.monotonic() < until:
        time.sleep(0.1)
    command("sessions", "index")
    assert [entry.text for entry in entries_in(*conversations(box))] == [
        "Fire it",
        "The saggar cracked.",
    ]


def test_any_text_comes_back_as_it_went_in(tmp_path):
    choose, file, entries = random.Random(7), tmp_path / "session.jsonl", []
    for n in range(1, 200):
        text = "".join(choose.choices('ab .\n\r"\\\u2028é窑🔥', k=choose.randrange(3000)))
        entries.append(Entry(n, "", "said", text, by_subagent=n % 2 == 0))
        append(file, entries[-1:])
        assert "".join(entries[-1].passages()) == text.strip()
    assert entries_in(file) == entries == [entry for _, entry in read_entries(file)]


def test_the_first_format_keeps_opening(tmp_path):
    file = tmp_path / "session.jsonl"
    file.write_text(
        '{"format": 1}\n[1, "2027-03-02T14:10:00Z", "edit", "CONE = 6", "a.py", true]\n'
    )
    assert entries_in(file) == [
        Entry(
            n=1,
            time="2027-03-02T14:10:00Z",
            kind="edit",
            text="CONE = 6",
            subject="a.py",
            by_subagent=True,
        )
    ]


def test_a_newer_format_is_refused_by_name(box):
    long_session(box)
    code = listed()[0]["code"]
    command("adopt")
    [file] = conversations(box)
    file.write_text(file.read_text().replace('"format": 1', '"format": 2'))
    assert "A newer crystal-host wrote" in refusal("sessions", "show", code, "--full")


# Forgetting


@pytest.mark.parametrize("way", ["forget", "by hand", "exclude", "keep_days"])
def test_a_session_that_goes_leaves_no_trace(box, way):
    claude = long_session(box, f"The {SECRET} firmware.", minutes_ago=10 * DAY_MINUTES)
    assert SECRET in recall(box, "firmware")
    if way == "forget":
        command("sessions", "forget", listed()[0]["code"])
    elif way == "by hand":
        next(box.home.glob("data/tools/vault/sessions/*/note/*.md")).unlink()
    else:
        turn_on(box, history=True, **{way: [str(box.workspace)] if way == "exclude" else 5})
    assert SECRET not in recall(box, "firmware")
    box.ok("agent-context")
    assert files_holding(box, SECRET) == [] == conversations(box)
    if way != "keep_days":
        claude.asked("Go on").says("The firmware again.").hook("turn-end")
        command("adopt")
        assert conversations(box) == []


def test_what_is_edited_out_of_a_summary_leaves_the_history(box):
    claude = Claude(box).asked(f"Use {SECRET} to log in").runs(f"login --as {SECRET}")
    claude.says("I logged in.").hook("turn-end")
    command("adopt")
    summary = next(box.home.glob("data/tools/vault/sessions/*/note/*.md"))
    summary.write_text(summary.read_text().replace(SECRET, "xxx"))
    assert SECRET not in recall(box, "log in")
    claude.asked("Again").runs(f"login --as {SECRET} --again").says("Done.").hook("turn-end")
    assert "--again" in recall(box, "login again")
    assert files_holding(box, SECRET) == []


def test_a_plain_word_that_is_edited_out_goes_everywhere(box):
    claude = Claude(box).asked("Use mulberry to log in").runs("login mulberry")
    claude.says("Done.").hook("turn-end")
    command("adopt")
    summary = next(box.home.glob("data/tools/vault/sessions/*/note/*.md"))
    summary.write_text(summary.read_text().replace("mulberry", "xxx"))
    assert "Use [removed] to log in" in recall(box, "log in")
    box.delete("cache")
    command("adopt")
    assert files_holding(box, "mulberry") == []


def edit_summary(box, old, new):
    summary = next(box.home.glob("data/tools/vault/sessions/*/note/*.md"))
    summary.write_text(summary.read_text().replace(old, new))


@pytest.mark.parametrize(
    "secret", ["xK9#mP2$vL7!qR4", "10.20.30.40", "red-ox-muffin-ladder", "Vandersloot"]
)
@pytest.mark.parametrize("is_whole_line", [False, True])
def test_a_secret_of_any_shape_that_is_edited_out_stays_out(box, secret, is_whole_line):
    line = f"perhaps the login is {secret} on staging" + ("\n" if is_whole_line else ". ")
    claude = Claude(box).asked("Mend it").asked(line + "And so on. " * 300)
    claude.runs(f"login '{secret.lower()}' staging").runs("make test").says("Done.").hook(
        "turn-end"
    )
    command("adopt")
    edit_summary(box, f"> {line}" if is_whole_line else secret, "")
    box.run("vault", "purge", "--traces")
    assert files_holding(box, secret.lower()) == files_holding(box, secret) == []
    claude.asked(f"Try {secret} again").says("Fine.").hook("turn-end")
    assert "login '[removed]' staging" in recall(box, "login staging")
    assert files_holding(box, secret) == []


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("> ok continue with python3.12 on 127.0.0.1 after 1a2b3c4d5\n", ""),
        ("better then", "better than"),
        ("teh kiln", "the kiln"),
    ],
)
def test_a_harmless_edit_of_a_summary_takes_nothing_else(box, old, new):
    step = "if python3.12 -m kiln 127.0.0.1 1a2b3c4d5; then continue; fi"
    claude = Claude(box).asked("Make teh kiln better then it was").runs(step).runs("make test")
    claude.says("Done.").asked("ok continue with python3.12 on 127.0.0.1 after 1a2b3c4d5")
    claude.says("Fine.").hook("turn-end")
    command("adopt")
    edit_summary(box, old, new)
    shown = command("sessions", "show", listed()[0]["code"], "--full")
    assert step in shown and "it was" in shown and old.strip("> \n") not in shown


def test_a_short_password_that_is_edited_out_goes_everywhere(box):
    claude = Claude(box).asked("The password is tiger").runs("login tiger").runs("make test")
    claude.says("Done.").hook("turn-end")
    command("adopt")
    edit_summary(box, "tiger", "xxx")
    assert "login [removed]" in recall(box, "login") and files_holding(box, "tiger") == []


def test_an_edited_session_keeps_its_conversation_when_others_expire(box):
    long_session(box, minutes_ago=10 * DAY_MINUTES)
    command("adopt")
    edit_summary(box, "ending:", "note: keep\nending:")
    turn_on(box, history=True, keep_days=5)
    box.ok("agent-context")
    assert conversations(box) and recall(box, "firmware").startswith("Found 1")


def test_what_a_session_does_in_an_excluded_folder_is_not_kept(box):
    turn_on(box, history=True, exclude=[str(box.root / "clients")])
    claude = Claude(box).asked("Mend the kiln")
    claude.calls("Write", file_path=str(box.root / "clients/a.py"), content="zeppelin").gets()
    for folder, words in ((box.root / "clients", "zeppelin"), (box.workspace, "Glaze it")):
        claude.append(type="user", message={"content": words}, sessionId=claude.id, cwd=str(folder))
    claude.says("Done.").hook("turn-end")
    assert "Glaze it" in recall(box, "glaze") and files_holding(box, "zeppelin") == []


def test_deleting_all_summaries_deletes_the_history(box):
    long_session(box)
    command("adopt")
    box.configure(settings={"vault": {"semantic": False}})
    for folder in ("data/tools/vault/sessions", "host/capture", "cache"):
        box.delete(folder)
    recall(box, "firmware")
    assert conversations(box) == []


# Who wrote it


@pytest.fixture
def two_authors(box):
    first = Claude(box, minutes_ago=30).asked("Make the oven wait between firings, for the bricks")
    first.says("Bricks crack when they cool too fast, so I will add a pause of an hour.")
    writes(first, "oven.py", "PAUSE_SECONDS = 3600\n").says("Done.").hook("turn-end")
    git(box, "add", ".")
    git(box, "commit", "-qm", "By hand")
    second = Claude(box).asked("Cap the heat, since the new elements melt above that").asked("yes")
    edit = {
        "old_string": "PAUSE_SECONDS = 3600",
        "new_string": "PAUSE_SECONDS = 3600\nCAP = 1200 + 0",
    }
    second.calls("Edit", file_path=str(box.workspace / "oven.py"), **edit).gets().hook("turn-end")
    write(box.workspace / "oven.py", "PAUSE_SECONDS = 3600\nCAP  =  1200 + 0\nBY_A_PERSON = True\n")
    git(box, "commit", "-qam", "Also by hand")
    return first, second


def authors(target):
    return [found["session"] for found in json.loads(command("sessions", "why", target, "--json"))]


def test_why_names_the_sessions_of_a_file_a_line_and_a_commit(box, two_authors):
    first, second = two_authors
    assert sorted(authors("oven.py")) == sorted([first.id, second.id])
    assert (authors("oven.py:1"), authors("oven.py:2")) == ([first.id], [second.id])
    assert authors("oven.py:3") == [] and authors("oven.py:1-2") == [first.id]
    write(box.workspace / "spare" / "oven.py", "PAUSE_SECONDS = 3600\n")
    assert authors("spare/oven.py") == []
    assert (authors("HEAD~1"), authors("HEAD")) == ([first.id], [second.id])
    told = command("sessions", "why", "oven.py:1")
    assert "user: Make the oven wait" in told and "agent: Bricks crack" in told
    assert "new elements melt" in command("sessions", "why", "HEAD")
    assert "Cap the heat" in box.ok("recall", current_file_path="oven.py")


@pytest.mark.parametrize("message", ['"{}\n\nMore."', "\"$(cat <<'EOF'\n{}\nEOF\n)\""])
def test_why_knows_a_quiet_commit_by_its_subject(box, message):
    subject = "Stop keeping the logs of every firing"
    git(box, "commit", "-q", "--allow-empty", "-m", subject)
    claude = Claude(box).asked("Commit").runs(f"git commit -q -m {message.format(subject)}")
    claude.hook("turn-end")
    assert authors("HEAD") == [claude.id]


def test_why_survives_a_rewritten_commit_and_a_rename(box, two_authors):
    git(box, "commit", "-q", "--amend", "-m", "Other words")
    git(box, "mv", "oven.py", "kiln.py")
    git(box, "commit", "-qm", "Rename")
    assert authors("HEAD~1") == authors("kiln.py:2") == [two_authors[1].id]


@pytest.mark.parametrize(
    ("target", "cause"),
    [
        ("nothing.py", "is no file or commit here"),
        ("Q:/nothing.py", "is no file or commit here"),
        ("nothing.py:3", "There is no file"),
        ("oven.py:99", "has no line 99. Its last is 3."),
        (".", "is a folder"),
    ],
)
def test_why_names_what_is_wrong_with_its_target(box, two_authors, target, cause):
    assert cause in refusal("sessions", "why", target)
