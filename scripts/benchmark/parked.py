"""Resident memory for each chat turn that is waiting on an open model call."""

import asyncio
import contextlib
import resource
from collections.abc import Callable

from jobs import scripted_model
from load import chat_body, drive_async, rss_mb
from upstream import ANSWER, CHAT_PATH, Server

# From a model's URL to the server under test.
Start = Callable[[str], contextlib.AbstractContextManager[Server]]
SPARE_FILES = 200
# This client cannot connect many more before the server tires of waiting for their requests.
A_WAVE = 100


def most_runs() -> int:
    """What the limit of open files allows: a run has a client's connection and a model's."""
    return (resource.getrlimit(resource.RLIMIT_NOFILE)[1] - SPARE_FILES) // 2


async def kib_a_run(start: Start, runs: int) -> float:
    """Raises unless all are at the model at once, and all are then answered."""
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    gate, parked = asyncio.Event(), 0

    async def held(_: str) -> tuple[str, int]:
        nonlocal parked
        parked += 1
        await gate.wait()
        parked -= 1
        return ANSWER, 6

    async with scripted_model(held) as model:
        with start(model) as server:
            url = server.url + CHAT_PATH
            gate.set()
            await drive_async(url, chat_body, 50, 1)
            before = rss_mb(server.pid)
            gate.clear()
            async with asyncio.timeout(180), asyncio.TaskGroup() as group:
                for sent in range(0, runs, A_WAVE):
                    wave = min(A_WAVE, runs - sent)
                    group.create_task(drive_async(url, chat_body, wave, wave, 120))
                    while parked < sent + wave:
                        await asyncio.sleep(0.005)
                await asyncio.sleep(2)
                during = rss_mb(server.pid)
                gate.set()
    return 1024 * (during - before) / runs
