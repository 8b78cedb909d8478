"""Measures throughput by the number of worker processes, and the time to recover from a kill."""

import asyncio
import contextlib
import os
import shutil
import signal
import tempfile
from collections.abc import AsyncIterator, Callable, Iterator
from pathlib import Path

from jobs import Script, run_all, scripted_model
from server import NO_MEMORY, NO_SANDBOX, call, data_folder, serving
from upstream import HOST, MODEL, Server, free_port, serve

CALL_SECONDS = 0.2
WORKERS = 4
SAMPLES = 8
JOBS_PER_PROCESS = 20


def nats_server(binary: Path) -> str | None:
    unpacked = binary.parent.parent / "nats/usr/sbin"
    return shutil.which("nats-server", path=f"{os.environ['PATH']}:{unpacked}")


@contextlib.contextmanager
def _worker(binary: Path, config: str) -> Iterator[Server]:
    port = free_port()
    with data_folder(binary, config) as home:
        with serve([str(binary), "worker", f"--data-dir={home}", f"--port={port}"], port) as worker:
            yield worker


@contextlib.asynccontextmanager
async def _cluster(
    binary: Path, script: Script
) -> AsyncIterator[tuple[Server, Callable[[], Server]]]:
    """A server that only coordinates, and a function that adds a worker process."""
    async with scripted_model(script) as url:
        with contextlib.ExitStack() as stack:
            port, store = free_port(), stack.enter_context(tempfile.TemporaryDirectory())
            flags = ["-a", HOST, "-p", str(port), "-js", "-sd", store]
            stack.enter_context(serve([str(nats_server(binary)), *flags], port))
            config = (
                f'[[nodes]]\nurl = "{url}"\nmodel = "{MODEL}"\n{NO_SANDBOX}{NO_MEMORY}'
                f'[cluster]\nnats_url = "nats://{HOST}:{port}"\n[swarm]\nworkers = '
            )
            home = stack.enter_context(data_folder(binary, f"{config}0"))
            server = stack.enter_context(serving(binary, home))
            yield server, lambda: stack.enter_context(_worker(binary, f"{config}{WORKERS}"))


async def _until_joined(server: Server, processes: int) -> None:
    async with asyncio.timeout(60):
        while call(server, "/api/status")["workers"]["remote"] < processes * WORKERS:
            await asyncio.sleep(0.02)


async def _answers_per_second(binary: Path, processes: int) -> float:
    async def slow(_: str) -> tuple[str, int]:
        await asyncio.sleep(CALL_SECONDS)
        return "Final answer: 42", 5

    async with _cluster(binary, slow) as (server, add_worker):
        for _ in range(processes):
            add_worker()
        await _until_joined(server, processes)
        job, count = {"task": "6 * 7?", "samples": SAMPLES, "stop": "never"}, JOBS_PER_PROCESS
        clock, jobs = asyncio.get_running_loop().time, [job] * count * processes
        start = clock()
        runs = await run_all(server.port, jobs, at_once=8)
        seconds = clock() - start
    if any(run["votes"] != [{"answer": "42", "count": SAMPLES}] for run, _ in runs):
        raise RuntimeError("a job ended without all its votes")
    return len(jobs) * SAMPLES / seconds


async def _seconds_to_resume(binary: Path) -> float:
    calls, clock = asyncio.Queue[float](), asyncio.get_running_loop().time
    is_killed = asyncio.Event()

    async def held(_: str) -> tuple[str, int]:
        calls.put_nowait(clock())
        await is_killed.wait()
        return "Final answer: 42", 5

    async with _cluster(binary, held) as (server, add_worker), asyncio.timeout(120):
        doomed = add_worker()
        job = asyncio.create_task(run_all(server.port, [{"task": "6 * 7?", "samples": 1}], 1))
        await calls.get()
        add_worker()
        await _until_joined(server, 2)
        os.kill(doomed.pid, signal.SIGKILL)
        killed = clock()
        is_killed.set()
        await job
        return await calls.get() - killed


def one_round(binary: Path) -> dict[str, float]:
    one, four = (asyncio.run(_answers_per_second(binary, processes)) for processes in (1, 4))
    return {
        "cluster: answers a second, 1 worker process": one,
        "cluster: answers a second, 4 worker processes": four,
        "cluster: throughput of 4 over 1": four / one,
        "cluster: from a killed worker to the next call, s": asyncio.run(
            _seconds_to_resume(binary)
        ),
    }
