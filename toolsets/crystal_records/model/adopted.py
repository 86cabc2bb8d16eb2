"""Records that `adopt` copied from files, which some clients load by themselves."""

from collections.abc import Container, Iterable

from crystal_agents.clients import CLIENT_NAMES, usual_name
from crystal_records.model.record import Recipients, Record

ADOPTER = "adopt"
"""The `agent` of such a record."""

PERSONAL = "adopted_personal"
"""The key that marks a record whose source is one person's, such as a file that git ignores."""

ADOPTION_KEYS = (
    *("adopted_from", "adopted_digest", PERSONAL),
    *("loaded_by", "retired", "source_status"),
)


def file_of(place: str) -> str:
    return place.partition(" # ")[0]


def is_client_memory(name: str) -> bool:
    return name.startswith(tuple(f"{client}:memory/" for client in CLIENT_NAMES))


def has_personal_name(name: str) -> bool:
    return is_client_memory(name) or name.lower().endswith(
        (".local.md", ".local.mdc", ".override.md")
    )


def is_personal(record: Record, personal_files: Container[str] = ()) -> bool:
    files = [file_of(place) for place in record.items("adopted_from")]
    if record.text(PERSONAL).lower() == "true":
        return True
    return bool(files) and all(has_personal_name(name) or name in personal_files for name in files)


def is_loaded_by(record: Record, client: str) -> bool:
    """Whether this client has the record's text already, so that telling it would waste room."""
    return reaches(client, record.items("loaded_by"))


def reaches(client: str, loaders: Iterable[str]) -> bool:
    names = Recipients.reaching(usual_name(client))
    return any(loader in names for loader in loaders)
