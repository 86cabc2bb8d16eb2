"""Search by meaning, with the real model."""

import json
import os
import shutil
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import anyio
import pytest
from filelock import FileLock

from crystal_records import Vault
from crystal_records.storage.indexing.embedding import is_installed
from support import text_of, write

NAME = "Xenova/all-MiniLM-L6-v2"
QUESTION = "which database do we use"
FACTS = {
    "Postgres": "We settled on PostgreSQL for storing orders, because of its transactions.",
    "Sign-in": "People log in with OAuth tokens that expire after an hour.",
    "Releases": "Every Friday the pipeline ships a container to production.",
}
DOWNLOAD = f"""
from huggingface_hub import hf_hub_download
for file in ("tokenizer.json", "onnx/model_quantized.onnx"):
    hf_hub_download({NAME!r}, file)
"""


def unavailable(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


@pytest.fixture(scope="module", autouse=True)
def extra():
    if not is_installed():
        unavailable("the semantic extra is not installed")


@pytest.fixture(scope="module")
def hub(tmp_path_factory):
    """A hub cache with the model, downloaded once for all workers."""
    base = tmp_path_factory.getbasetemp()
    home = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "huggingface"
    with FileLock(f"{home}.lock"):
        if not (home / "done").exists():
            env = os.environ | {"HF_HOME": str(home), "HF_HUB_CACHE": str(home / "hub")}
            done = subprocess.run([sys.executable, "-c", DOWNLOAD], env=env, capture_output=True)
            if done.returncode:
                unavailable(f"{NAME} could not be downloaded: {done.stderr[-300:]}")
            (home / "done").touch()
    return home / "hub"


@pytest.fixture
def folder(hub):
    return next(hub.glob("models--*/snapshots/*"))


@pytest.fixture
def ids(box, folder):
    box.configure(settings={"vault": {"semantic_model": str(folder)}})
    return fill(box)


def remember(box, title, content):
    saved = box.call(
        "remember", type="decision", title=title, content=content, importance=3, json=True
    )
    assert not saved.is_error, saved.text
    return saved.data["id"]


def fill(box):
    return {title: remember(box, title, content) for title, content in FACTS.items()}


def titles(box, query):
    result = box.call("recall", query=query, json=True)
    assert "words only" not in result.text
    return [row[2] for row in result.data["rows"]]


def vector_file(box):
    [file] = box.home.glob("cache/vault/*/vectors/*/*/*.db")
    return file


def sql(box, script):
    with closing(sqlite3.connect(vector_file(box), isolation_level=None)) as database:
        return database.execute(script).fetchall()


def count_embeddings(box):
    """Has the database itself note each vector that any process adds from now on."""
    sql(box, "CREATE TABLE made (digest)")
    sql(box, "CREATE TRIGGER t AFTER INSERT ON vectors BEGIN INSERT INTO made VALUES (1); END")
    return lambda: len(sql(box, "SELECT * FROM made"))


async def reply_holding(client, text, query=QUESTION):
    with anyio.fail_after(30):
        while text not in (reply := text_of(await client.call_tool("recall", {"query": query}))):
            await anyio.sleep(0.1)
    return reply


@pytest.mark.both_backends
def test_a_paraphrase_finds_its_record_and_an_unrelated_query_none(box, ids):
    assert titles(box, QUESTION)[0] == "Postgres"
    assert titles(box, "how does authentication work")[0] == "Sign-in"
    assert titles(box, "deployment schedule")[0] == "Releases"
    assert titles(box, "banana bread recipe") == []


def test_an_exact_token_beats_a_closer_meaning(box, ids):
    remember(box, "Printer", "The office printer shows ERR_4471 when it jams.")
    remember(box, "Outage", "The database connection failed with ERR_4472.")
    assert titles(box, "ERR_4471")[0] == "Printer"
    assert titles(box, "database connection failure ERR_4471")[0] == "Printer"


@pytest.mark.both_backends
def test_vectors_follow_edits_of_the_newest_record(box, ids):
    assert titles(box, "pets") == []
    box.ok("remember", id=ids["Releases"], title="Dogs", content="Cats and puppies are welcome.")
    assert titles(box, "pets") == ["Dogs"]
    assert "Dogs" not in titles(box, "deployment schedule")


def test_reindex_keeps_vectors_and_drops_those_of_old_text(box, ids):
    titles(box, QUESTION)
    made = count_embeddings(box)
    box.ok("remember", id=ids["Releases"], content="We now ship on Mondays.")
    assert "Embeddings are up to date." in box.run("vault", "reindex").stdout
    assert titles(box, QUESTION)[0] == "Postgres"
    assert made() == 1
    assert sql(box, "SELECT count(*) FROM vectors") == [(3,)]


def test_no_vector_is_dropped_by_an_index_that_another_process_has_begun_anew(box, ids):
    titles(box, QUESTION)
    store = Vault(box.host.context("vault")).store
    store.database.replace()
    store.embedder.drop_unused()
    assert sql(box, "SELECT count(*) FROM vectors") == [(3,)]


def test_two_processes_never_embed_the_same_text(box, ids):
    titles(box, QUESTION)
    made = count_embeddings(box)
    for number in range(20):
        content = f"Item {number} is in stock. " * 60
        box.ok("save_memory", agent="a", kind="note", title=f"Note {number}", content=content)
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda _: box.run("vault", "reindex"), range(2)))
    assert made() == 20


@pytest.mark.parametrize("damage", ["overwritten", "table lost"])
@pytest.mark.parametrize("reindex", [False, True])
def test_damaged_vectors_are_made_again(box, ids, damage, reindex):
    titles(box, QUESTION)
    box.close()
    if damage == "overwritten":
        vector_file(box).write_bytes(b"not a database" * 500)
    else:
        sql(box, "DROP TABLE vectors")
    if reindex:
        box.run("vault", "reindex")
        assert sql(box, "SELECT count(*) FROM vectors") == [(3,)]
    else:
        first = box.ok("recall", query=QUESTION)
        assert "Postgres" in first or "words only" in first
    assert titles(box, QUESTION)[0] == "Postgres"


@pytest.mark.anyio
async def test_a_server_embeds_in_the_background_with_a_model_by_name(box, hub):
    fill(box)
    async with box.connect(env={"HF_HUB_CACHE": str(hub)}) as client:
        await reply_holding(client, "Postgres")
        remember(box, "Dogs", "Cats and puppies are welcome.")
        await reply_holding(client, "Dogs", "pets")


@pytest.mark.anyio
async def test_a_server_takes_up_a_model_that_arrives_later(box, folder):
    box.configure(settings={"vault": {"semantic_model": "./model"}})
    fill(box)
    async with box.connect() as client:
        assert "Postgres" in await reply_holding(client, "must hold tokenizer.json", "orders")
        shutil.copytree(folder, box.home / "model")
        await reply_holding(client, "Postgres")


@pytest.mark.anyio
async def test_an_empty_vault_is_not_said_to_be_embedding(box):
    async with box.connect() as client:
        assert "under way" not in text_of(await client.call_tool("recall", {"query": QUESTION}))


@pytest.mark.parametrize("model", [NAME, "./absent", "./broken"])
def test_without_a_model_words_still_match_and_reindex_fails(box, model):
    (box.home / "broken").mkdir(parents=True)
    for name in ("tokenizer.json", "model.onnx"):
        (box.home / "broken" / name).write_text("junk")
    box.configure(settings={"vault": {"semantic_model": model}})
    fill(box)
    reply = box.ok("recall", query="orders")
    assert "Postgres" in reply
    assert "Matched by words only" in reply
    done = box.run("vault", "reindex", check=False)
    assert done.returncode == 1
    assert "Indexed 3 record(s)" in done.stdout
    assert "The embeddings could not be made" in done.stderr


def test_reindex_needs_no_model_with_the_setting_off(box):
    box.configure(settings={"vault": {"semantic": False}})
    assert "mbedding" not in box.run("vault", "reindex").stdout


def test_starting_and_saving_load_no_model_library(box, ids):
    script = """
import sys
from pathlib import Path
from crystal_host import Caller, Host
host = Host(Path(sys.argv[1]), Path.cwd())
host.tools(Caller())
memory = {"type": "pattern", "title": "Tabs", "content": "Indent with tabs.", "importance": 1}
assert not host.call("remember", memory, Caller()).is_error
host.close()
print(sorted({"numpy", "onnxruntime", "tokenizers", "huggingface_hub"} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", script, box.home]).strip() == b"[]"


def test_a_paraphrase_is_a_close_match_and_a_chance_word_is_not(box, ids):
    assert "No close match" not in box.ok("recall", query="which SQL database stores our data")
    assert box.ok("recall", query="which ships did Columbus sail").startswith("No close match")


def test_a_model_that_finds_everything_alike_is_refused(box, folder):
    # The same long opening before every text crowds the vectors together, as E5's are.
    tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
    opening = {"type": "Prepend", "prepend": "a passage of text " * 20}
    tokenizer["normalizer"] = {
        "type": "Sequence",
        "normalizers": [opening, tokenizer["normalizer"]],
    }
    write(box.home / "alike/tokenizer.json", json.dumps(tokenizer))
    shutil.copy(folder / "onnx/model_quantized.onnx", box.home / "alike")
    box.configure(settings={"vault": {"semantic_model": "./alike"}})
    fill(box)
    reply = box.ok("recall", query="orders")
    assert "Postgres" in reply
    assert "rates unrelated texts" in reply


@pytest.mark.postgres_only
@pytest.mark.anyio
async def test_a_replica_embeds_what_others_saved_and_a_purge_removes_it(box, ids, postgres):
    def stored():
        return [len(postgres.sql(f"TABLE crystal_host.index_{t}")) for t in ("vectors", "signs")]

    async with box.connect() as client:
        await reply_holding(client, "Postgres", "relational storage engine")
        await reply_holding(client, "Releases", "deployment schedule")
    box.run("vault", "reindex")
    assert stored() == [3, 3]
    box.configure(settings={"vault": {"semantic": False}})
    box.run("vault", "purge", ids["Postgres"], "--yes")
    assert stored() == [2, 2]


@pytest.mark.postgres_only
def test_without_the_right_to_pgvector_words_match_until_it_is_enabled(box, folder, postgres):
    postgres.new_database("modest")
    postgres.sql("DROP ROLE IF EXISTS modest; CREATE ROLE modest LOGIN")
    postgres.sql("GRANT CREATE ON DATABASE modest TO modest")
    box.database = postgres.url("modest", user="modest")
    box.configure(settings={"vault": {"semantic_model": str(folder)}})
    fill(box)
    reply = box.ok("recall", query="orders")
    assert "Postgres" in reply
    assert "Matched by words only: pgvector is off" in reply
    assert "CREATE EXTENSION vector" in box.run("doctor", check=False).stdout
    postgres.sql("CREATE EXTENSION vector", database="modest")
    assert titles(box, "deployment schedule")[0] == "Releases"
