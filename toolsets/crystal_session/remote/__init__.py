"""For clients that use a server over HTTP: their hooks, and the tools that those call there."""
