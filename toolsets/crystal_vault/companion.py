"""The tools behind the `companion` feature."""

from typing import Annotated

from crystal_host import Context, ToolError, tool
from crystal_records import Vault, read_card, replies, write_cards
from crystal_records.arguments import CLEAN, Text100
from crystal_records.cards import card_path

CARDS = {"last_session": "Last session", "threads": "Threads"}

Card = Annotated[str, CLEAN]

with_companion = tool(available=lambda call: call.settings.features.companion)


@with_companion
def get_companion(call: Context, namespace: Text100 | None = None) -> str:
    """Read the last-session and open-threads cards."""
    vault = Vault(call)
    namespace = vault.namespace(namespace)
    texts = {card: text for card in CARDS if (text := read_card(vault, namespace, card))}
    room, sections = call.max_output_chars - 40, []
    for card, text in texts.items():
        others = sum(map(replies.size, texts.values())) - replies.size(text)
        if replies.size(text) > (share := max(room - others, room // 2)):
            path = card_path(vault, namespace, card)
            place = path if call.caller.remote else vault.backend.place_of(path)
            rest = f"\n[The rest is in {place}]"
            text = replies.cut(text, share - replies.size(rest)) + rest
        sections.append(f"## {CARDS[card]}\n{text}")
    return "\n\n".join(sections) or "No companion cards yet."


@with_companion
def update_companion(
    call: Context,
    namespace: Text100 | None = None,
    last_session: Card | None = None,
    threads: Card | None = None,
) -> str:
    """Replace either card at the end of a session. In English."""
    given = {"last_session": last_session, "threads": threads}
    cards = {card: text for card, text in given.items() if text is not None}
    if not cards:
        raise ToolError("nothing to update: pass last_session or threads.")
    vault = Vault(call)
    write_cards(vault, vault.namespace(namespace), cards)
    return vault.saved("Companion updated.")
