"""The `mcp` runner: another MCP server as a tool set."""
