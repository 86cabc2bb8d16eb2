"""The `session` set: the briefing, recall, tasks and grounded answers."""
