"""The `capture` set: what sessions did, and what a workspace already knows."""
