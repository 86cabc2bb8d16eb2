"""The plugin file that stands in for a client's hook settings."""

import pytest

from install.helpers import entry, run
from support import write


@pytest.mark.parametrize("client", ["opencode", "cline"])
def test_a_plugin_is_brought_up_to_date_and_removed(box, client):
    run("install", client, "--capture")
    plugin = entry(box, client).hook_file
    written = plugin.read_text("utf-8")
    assert entry(box, client).hook and "turn-end" in written
    assert "nothing changed" in run("install", client)

    write(plugin, written.replace("async function runHook(", "async function older("))
    run("install", client)
    assert plugin.read_text("utf-8") == written

    run("uninstall", client)
    assert not plugin.exists()


def test_another_plugin_of_that_name_is_left_alone(box):
    theirs = write(box.user / ".cline/plugins/crystal-host.js", "export default {};\n")

    assert str(theirs) in box.command("install", "cline", fails=True)
    assert theirs.read_text("utf-8") == "export default {};\n"
