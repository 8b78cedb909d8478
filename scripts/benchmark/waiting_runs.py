"""Resident memory for each run that is waiting on an open model call."""

import asyncio
import contextlib
import resource
from collections.abc import Callable

from jobs import scripted_model
from load import chat_body, drive_async, rss_mb
from server import call
from upstream import ANSWER, CHAT_PATH, Server

# A function that starts the server under test, given its model's URL.
Start = Callable[[str], contextlib.AbstractContextManager[Server]]
SPARE_FILES = 200
# With many more connections at once, the server times out before their requests arrive.
WAVE_SIZE = 100
JOBS = "/api/swarm/jobs"
ONE_CALL = {"task": "What is six times seven?", "samples": 1}


def chats_and_jobs(runs: int) -> tuple[int, int]:
    """Splits the runs into as many chats as the open-file limit allows, and jobs.

    A job needs one socket less than a chat, because no client waits for it.
    """
    files = resource.getrlimit(resource.RLIMIT_NOFILE)[1] - SPARE_FILES
    runs = min(runs, files)
    chats = min(runs, files - runs)
    return chats, runs - chats


async def _answered(server: Server, job: str) -> None:
    while not (run := await asyncio.to_thread(call, server, f"{JOBS}/{job}"))["ended_at"]:
        await asyncio.sleep(0.1)
    if "42" not in (run.get("answer") or ""):
        raise RuntimeError(f"a job that waited has no answer: {run}")


async def kib_per_run(start: Start, chats: int, jobs: int = 0) -> float:
    """Returns the KiB that each waiting run takes.

    Raises unless all runs wait on the model at once, and all are then answered.
    """
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    gate, waiting = asyncio.Event(), 0

    async def held(_: str) -> tuple[str, int]:
        nonlocal waiting
        waiting += 1
        await gate.wait()
        waiting -= 1
        return ANSWER, 6

    async with scripted_model(held) as model:
        with start(model) as server:
            url = server.url + CHAT_PATH
            gate.set()
            await drive_async(url, chat_body, 50, 1)
            before = rss_mb(server.pid)
            gate.clear()
            async with asyncio.timeout(180), asyncio.TaskGroup() as group:
                ids = [
                    (await asyncio.to_thread(call, server, JOBS, ONE_CALL))["id"]
                    for _ in range(jobs)
                ]
                for sent in range(0, chats, WAVE_SIZE):
                    wave = min(WAVE_SIZE, chats - sent)
                    group.create_task(drive_async(url, chat_body, wave, wave, 120))
                    while waiting < jobs + sent + wave:
                        await asyncio.sleep(0.005)
                await asyncio.sleep(2)
                during, held_at_once = rss_mb(server.pid), waiting
                gate.set()
                for job in ids:
                    await _answered(server, job)
    if held_at_once != chats + jobs:
        raise RuntimeError(f"{held_at_once} runs were at the model at once, not {chats + jobs}")
    return 1024 * (during - before) / held_at_once
