"""Many writers on one vault."""

import asyncio
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack

import pytest

from crystal_host import Caller, Host, locked
from support import text_of

pytestmark = pytest.mark.anyio

WRITERS = 8


async def ask(client, tool, **arguments):
    result = await client.call_tool(tool, arguments)
    assert not result.is_error, text_of(result)
    return text_of(result)


async def compete(box, clients):
    async def each(tool, **arguments):
        return await asyncio.gather(*(ask(client, tool, **arguments) for client in clients))

    saves = [each("save_context", agent="a", title="Log", content="otter") for _ in range(5)]
    ids = {reply.split()[-1] for replies in await asyncio.gather(*saves) for reply in replies}
    assert len(ids) == 5 * WRITERS == len(list(box.home.rglob("note/*.md")))
    for listing in await each("search_memory", query="otter", limit=50):
        assert set(re.findall(r"id: (\S+)", listing)) == ids

    for n in range(5):
        await ask(clients[n], "create_handoff", to="b", summary=f"job-{n}", context="Go on.")
    claims = "".join(await each("read_handoff", agent="b"))
    assert sorted(re.findall(r"job-(\d)", claims)) == list("01234")

    updates = await each("update_memory", id=min(ids), expected_revision=1, content="heron")
    outcomes = sorted(reply.split()[0] for reply in updates)
    assert outcomes == ["Memory"] + ["Revision"] * (WRITERS - 1)


async def test_servers_that_start_together_lose_nothing_and_agree(box):
    async with AsyncExitStack() as stack:
        group = await stack.enter_async_context(asyncio.TaskGroup())
        ready, done = asyncio.Queue(), asyncio.Event()

        async def serve():
            async with box.connect() as client:
                ready.put_nowait(client)
                await done.wait()

        for _ in range(WRITERS):
            group.create_task(serve())
        await compete(box, [await ready.get() for _ in range(WRITERS)])
        done.set()
    assert "Traceback" not in box.server_log.read_text()


async def test_pipelined_calls_lose_nothing_and_agree(box):
    async with box.connect() as client:
        await compete(box, [client] * WRITERS)


def test_a_save_that_times_out_on_the_lock_never_commits(box):
    box.configure(settings={"vault": {"path": "notes"}})
    tools = {"save_context": {}}
    box.add_set(
        "vault", runner="python", module="crystal_vault.tools", timeoutSeconds=1, tools=tools
    )
    note = {"agent": "a", "title": "Once", "content": "otter"}
    with locked(box.home / "notes" / ".agent-mem-vault" / "lock"):
        reply = box.error("save_context", **note)
    assert "timed out after 1 second" in reply
    assert "may still complete" not in reply
    box.ok("save_context", **note)
    box.close()
    assert len(list(box.home.rglob("note/*.md"))) == 1


def test_a_record_that_is_being_updated_never_drops_out_of_a_listing(box):
    key = box.ok("save_context", agent="a", title="Steady", content="0").split()[-1]
    with Host(box.home, box.workspace) as other, ThreadPoolExecutor(1) as pool:
        edits = [{"id": key, "content": str(number)} for number in range(150)]
        writing = pool.submit(lambda: [other.call("update_memory", e, Caller()) for e in edits])
        while not writing.done():
            assert key in box.ok("list_contexts")
        assert not any(result.is_error for result in writing.result())
