"""An MCP server for tests, made with the official package. Stdio unless told otherwise."""

import argparse
import asyncio
import os
import socket
import sys
from collections import defaultdict

import uvicorn
from mcp import MCPError, types
from mcp.server import MCPServer
from mcp.server.mcpserver import Context, Image
from mcp.server.mcpserver.exceptions import ToolError
from starlette.responses import PlainTextResponse

PAGE_SIZE = 2

events: defaultdict[str, asyncio.Event] = defaultdict(asyncio.Event)


def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


def fail() -> str:
    """Report an error."""
    raise ToolError("this tool always fails")


def die() -> str:
    """Exit without answering."""
    print("dying as asked", file=sys.stderr, flush=True)
    os._exit(1)


async def slow(seconds: float) -> str:
    """Answer after a while."""
    events["started"].set()
    try:
        await asyncio.sleep(seconds)
    except asyncio.CancelledError:
        events["cancelled"].set()
        raise
    return "done"


def env(name: str) -> str:
    """Give an environment variable, or `unset`."""
    return os.environ.get(name, "unset")


def add_extras(server: MCPServer) -> None:
    @server.tool()
    async def until(event: str) -> str:
        """Answer once a call of `slow` has been `started`, or `cancelled`."""
        await events[event].wait()
        return event

    @server.tool()
    def pid() -> int:
        """Give this process's id."""
        return os.getpid()

    @server.tool(structured_output=False)
    def chart() -> list:
        """Give a caption and a picture."""
        return ["Sales", Image(data=b"pixels", format="png")]

    @server.tool()
    async def grow(ctx: Context) -> str:
        """Add the tool `sum`, and say so in the way of each version of the protocol."""
        server.add_tool(add, name="sum")
        await ctx.notify_tools_changed()
        await ctx.session.send_tool_list_changed()
        return "grown"


async def paginate(ctx, call_next):
    result = await call_next(ctx)
    if ctx.method != "tools/list":
        return result
    if not isinstance(result, dict):
        result = result.model_dump(by_alias=True, mode="json", exclude_none=True)
    start = int((ctx.params or {}).get("cursor") or 0)
    end = start + PAGE_SIZE
    more = {"nextCursor": str(end)} if end < len(result["tools"]) else {}
    return {**result, "tools": result["tools"][start:end], **more}


async def refuse_initialize(ctx, call_next):
    if ctx.method == "initialize":
        raise MCPError(types.METHOD_NOT_FOUND, "use server/discover")
    return await call_next(ctx)


def behind_key(app, key: str):
    async def guarded(scope, receive, send):
        given = dict(scope.get("headers", [])).get(b"authorization", b"").decode()
        if scope["type"] == "http" and given != f"Bearer {key}":
            # Some real servers quote the key that they refuse.
            await PlainTextResponse(f"refused: {given}", 401)(scope, receive, send)
        else:
            await app(scope, receive, send)

    return guarded


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    option = parser.add_argument
    option("--http", type=int, metavar="PORT", help="serve /mcp on 127.0.0.1")
    option("--socket", action="store_true", help="serve /mcp on the socket in stdin")
    option("--key", help="the bearer token that HTTP requests need")
    option("--extras", action="store_true", help="offer more tools, listed in pages")
    option("--stateless", action="store_true", help="refuse `initialize`")
    options = parser.parse_args()

    middleware = [paginate] if options.extras else []
    if options.stateless:
        middleware.append(refuse_initialize)
    server = MCPServer("test", log_level="WARNING", middleware=middleware)
    server.add_tool(add, annotations=types.ToolAnnotations(read_only_hint=True))
    for tool in (fail, die, slow, env):
        server.add_tool(tool)
    if options.extras:
        add_extras(server)

    if options.http is None and not options.socket:
        server.run()
        return
    app = server.streamable_http_app()
    if options.key:
        app = behind_key(app, options.key)
    config = uvicorn.Config(app, "127.0.0.1", options.http or 0, log_level="warning")
    uvicorn.Server(config).run([socket.socket(fileno=0)] if options.socket else None)


if __name__ == "__main__":
    main()
