"""A client recalls a detail from the middle of another brand's session, after `setup` alone."""

import pytest

from clients.steps import Say, Shell

DETAIL = "The kiln firmware drops packets above 48 kilobytes."


@pytest.mark.parametrize(
    ("first", "second"), [("claude-code", "codex"), ("codex", "gemini"), ("gemini", "claude-code")]
)
def test_a_detail_that_no_summary_holds_is_recalled_by_another_brand(box, clients, first, second):
    clients.setup(first, second)
    (box.workspace / "probe.sh").write_text(f"echo '{DETAIL}'\n")
    work = [Shell("echo starting"), Shell("sh probe.sh"), Shell("echo finished"), Say("Checked.")]
    clients.ask(first, "Check the devices.", *work)
    [summary] = box.home.glob("data/tools/vault/sessions/*/note/*.md")
    assert "48 kilobytes" not in summary.read_text()

    question = {"query": "Above what size does the kiln firmware drop packets?"}
    session = clients.ask(second, "Look it up.", ("recall", question))
    assert "48 kilobytes" not in session.opening
    [reply] = session.results
    assert DETAIL in reply and first in reply
