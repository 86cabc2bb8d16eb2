"""Measurements through real MCP connections. See docs/benchmarks.md."""
