"""The MCP adapter: the only code that imports `mcp`, which takes most of a second."""
