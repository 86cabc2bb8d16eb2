"""The `handoffs` set: passing unfinished work from one agent to another."""
