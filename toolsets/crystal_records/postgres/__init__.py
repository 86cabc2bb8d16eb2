"""The PostgreSQL backend. It needs the extra `postgres`, so import it only when it is chosen."""
