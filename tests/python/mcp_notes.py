"""An MCP server for tests that gives back what it was given, at once or in a later call."""

from mcp.server import MCPServer

server = MCPServer("notes", log_level="WARNING")
notes: list[str] = []


@server.tool()
def note(text: str) -> str:
    """Keep a note."""
    notes.append(text)
    return f"Kept: {text}"


@server.tool()
def read() -> str:
    """Give all notes."""
    return "\n".join(notes) or "There are none."


server.run()
