"""CPU time for each streamed chunk, with many slow streams at once, beside nginx."""

import asyncio
import contextlib
import json
from collections.abc import Callable
from pathlib import Path

from load import chat_body, cpu_seconds, read_message, request
from server import with_slots
from upstream import CHAT_PATH, HOST, Server, reverse_proxy

STREAMS, CHUNKS = 500, 250
GAP_MS = 20
WORD = " qz"
STREAM_HEAD = (
    b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
)
NOT_FOUND = b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\n\r\n"

# A function that starts the server under test, given its model's port.
Start = Callable[[int], contextlib.AbstractContextManager[Server]]


def _chunk(data: str) -> bytes:
    event = f"data: {data}\n\n".encode()
    return b"%x\r\n%s\r\n" % (len(event), event)


def _delta(text: str, finish: str | None) -> bytes:
    choice = {"index": 0, "delta": {"content": text}, "finish_reason": finish}
    head = {"id": "chatcmpl-mock", "object": "chat.completion.chunk", "created": 1700000000}
    return _chunk(json.dumps(head | {"model": "gpt-4o-mini-2024-07-18", "choices": [choice]}))


async def _send_chunks(callers: list[asyncio.StreamWriter]) -> None:
    """The streams take turns within each gap, so that no server gets them as one batch."""
    word, clock = _delta(WORD, None), asyncio.get_running_loop().time
    start = clock()
    for tick in range(CHUNKS * GAP_MS):
        await asyncio.sleep(start + tick / 1000 - clock())
        for caller in callers[tick % GAP_MS :: GAP_MS]:
            caller.write(word)
    for caller in callers:
        caller.write(_delta("", "stop") + _chunk("[DONE]") + b"0\r\n\r\n")


async def _read_stream(port: int) -> None:
    reader, writer = await asyncio.open_connection(HOST, port, limit=2**20)
    with contextlib.closing(writer):
        writer.write(request(CHAT_PATH, chat_body() | {"stream": True}))
        reply = await reader.readuntil(b"[DONE]")
    if (words := reply.count(WORD.encode())) != CHUNKS:
        raise RuntimeError(f"a stream had {words} of {CHUNKS} words")


async def _microseconds_per_chunk(start: Start) -> float:
    waiting = asyncio.Queue[asyncio.StreamWriter]()

    async def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        while not (await read_message(reader))[0].startswith(b"post"):
            writer.write(NOT_FOUND)
        writer.write(STREAM_HEAD)
        waiting.put_nowait(writer)

    model = await asyncio.start_server(accept, HOST, backlog=STREAMS)
    with contextlib.closing(model), start(model.sockets[0].getsockname()[1]) as server:
        async with asyncio.timeout(120), asyncio.TaskGroup() as group:
            for _ in range(STREAMS):
                group.create_task(_read_stream(server.port))
            callers = [await waiting.get() for _ in range(STREAMS)]
            before = cpu_seconds(server.pid)
            await _send_chunks(callers)
        return 1e6 * (cpu_seconds(server.pid) - before) / (STREAMS * CHUNKS)


def one_round(binary: Path) -> dict[str, float]:
    nginx = asyncio.run(_microseconds_per_chunk(lambda port: reverse_proxy(port, buffering=False)))
    ours = asyncio.run(
        _microseconds_per_chunk(
            lambda port: with_slots(binary, f"http://{HOST}:{port}/v1", STREAMS)
        )
    )
    return {
        "nginx, CPU-µs a streamed chunk": nginx,
        f"streamed chunk at {STREAMS} streams, CPU-µs": ours,
        "streamed chunk, times nginx": ours / nginx,
    }
