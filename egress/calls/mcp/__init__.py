"""MCP servers: which tools may be called, and how a client is told of a refusal."""
