"""Swarm jobs through the real route, against a scripted model in this process."""

import asyncio
import contextlib
import json
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from pathlib import Path
from typing import Any

from load import message, read_message, request
from server import data_folder, serving
from upstream import HOST, MODEL

# A script maps a call's last message to the reply and the tokens to report for it.
Script = Callable[[str], Awaitable[tuple[str, int]]]
Json = dict[str, Any]
SLOTS = 512


async def _answer(
    script: Script, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    gone = (asyncio.IncompleteReadError, ConnectionError, asyncio.CancelledError)
    with contextlib.closing(writer), contextlib.suppress(*gone):
        while True:
            first, body = await read_message(reader)
            if not first.startswith(b"post /v1/chat/completions"):
                writer.write(message("HTTP/1.1 404 Not Found", {}))
                continue
            text, tokens = await script(json.loads(body)["messages"][-1]["content"])
            choice = {"message": {"role": "assistant", "content": text}, "finish_reason": "stop"}
            usage = {"prompt_tokens": 0, "completion_tokens": tokens}
            writer.write(message("HTTP/1.1 200 OK", {"choices": [choice], "usage": usage}))


@contextlib.asynccontextmanager
async def scripted_model(script: Script) -> AsyncIterator[str]:
    """Serves the script as a model, and yields its URL."""
    model = await asyncio.start_server(lambda *ends: _answer(script, *ends), HOST, backlog=SLOTS)
    with contextlib.closing(model):
        yield f"http://{HOST}:{model.sockets[0].getsockname()[1]}/v1"


@contextlib.asynccontextmanager
async def swarm(binary: Path, script: Script, sandbox: str) -> AsyncIterator[int]:
    """Starts a server with spare workers and these `[sandbox]` settings, and yields its port."""
    async with scripted_model(script) as url:
        config = (
            f'[[nodes]]\nurl = "{url}"\nmodel = "{MODEL}"\nmax_concurrent = {SLOTS}\n'
            f"context_tokens = 200000\n[swarm]\nworkers = {SLOTS}\n"
            f"[budget]\nrun_tokens = 100000000\n[sandbox]\n{sandbox}"
        )
        with data_folder(binary, config) as home, serving(binary, home) as server:
            yield server.port


async def run_all(port: int, jobs: Iterable[Json], at_once: int) -> list[tuple[Json, float]]:
    """Each job's finished run and the seconds that it took, in the jobs' order."""
    waiting, clock = enumerate(jobs), asyncio.get_running_loop().time
    done: dict[int, tuple[Json, float]] = {}

    async def client() -> None:
        reader, writer = await asyncio.open_connection(HOST, port)
        with contextlib.closing(writer):
            for index, job in waiting:
                start = clock()
                writer.write(request("/api/swarm/jobs", job | {"wait": True}))
                status, body = await read_message(reader)
                if b" 200 " not in status:
                    raise RuntimeError(f"a job was refused: {body.decode()}")
                done[index] = json.loads(body), clock() - start

    await asyncio.gather(*(client() for _ in range(at_once)))
    return [done[index] for index in sorted(done)]
