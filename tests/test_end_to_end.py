import pytest

from support import text_of

pytestmark = pytest.mark.anyio


async def test_a_note_saved_through_one_server_is_read_through_another(box, era):
    async with box.connect(mode=era) as client:
        assert (client.protocol_version == "2026-07-28") == (era != "legacy")
        note = {"name": "editor", "title": "Editor", "body": "Uses Helix."}
        assert (
            text_of(await client.call_tool("memory_write", note)) == "Saved global note 'editor'."
        )
    async with box.connect(mode=era) as client:
        read = await client.call_tool("memory_read", {"name": "editor"})
    assert text_of(read) == "# Editor\n\nUses Helix."
    assert box.server_log.read_text() == ""
