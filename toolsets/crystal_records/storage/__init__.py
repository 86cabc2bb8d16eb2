"""Where a vault is kept: in a folder, or in PostgreSQL.

Every command imports this, so psycopg is imported only once a database is configured.
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from crystal_host import Host
    from crystal_records.storage.postgres.team import Team


def team_of(host: "Host") -> "Team | None":
    """What a team's servers share through the database besides records."""
    if host.given_settings("vault").get("database") is None:
        return None
    from crystal_records.storage.postgres.team import Team

    return Team(host)
