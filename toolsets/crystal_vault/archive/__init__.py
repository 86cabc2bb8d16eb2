"""The archive that `vault export` writes and `vault import` restores."""
