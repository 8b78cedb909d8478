"""CPU, memory and start-up beside LangGraph, Agno and AutoGen, in one run."""

import asyncio
import contextlib
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

from load import Body, anonymous_mb, chat_body, checked_cost, drive, rss_mb
from overhead import CONNECTIONS, VOTE, WORKERS
from server import with_slots
from upstream import CHAT_PATH, Server, free_port, mock_model, serve
from waiting_runs import Start, chats_and_jobs, kib_per_run

HERE = Path(__file__).parent
DURABLE = "langgraph", "agno"
PEERS = *DURABLE, "autogen"
WAITING_RUNS, MAX_WAITING_RUNS = 1000, 10_000
CHAT, SWARM = "chat turn, CPU-ms", f"vote of {WORKERS}, CPU-ms"
WAITING, READY, IDLE = "KiB a waiting run", "start to a first answer, s", "idle, MB"
# Each entry is a figure, and the peers whose best value it is compared with.
COMPARISONS = [
    (CHAT, DURABLE),
    (CHAT, ("autogen",)),
    (SWARM, DURABLE),
    (WAITING, PEERS),
    (READY, PEERS),
    (IDLE, PEERS),
]


def _install(venv: Path) -> Path:
    """Installs the peers in a virtual environment of their own, and returns its Python."""
    python, requirements = venv / "bin/python", HERE / "peer-requirements.txt"
    subprocess.run([sys.executable, "-m", "venv", venv], check=True)
    subprocess.run([python, "-m", "pip", "install", "-q", "-r", requirements], check=True)
    return python


def _peer(python: Path, name: str, url: str) -> contextlib.AbstractContextManager[Server]:
    port = free_port()
    flags = [f"--port={port}", f"--upstream={url}", f"--disk={python.parents[1]}"]
    return serve([str(python), str(HERE / "peer_server.py"), name, *flags], port)


def _figures(start: Start, vote_path: str, vote: Body, seconds: float) -> dict[str, float]:
    with mock_model() as model, start(f"{model.url}/v1") as server:
        # Listening is not enough, since the peers import lazily.
        drive(server.url + CHAT_PATH, chat_body, 1, 1)
        figures = {READY: time.monotonic() - server.started}
        time.sleep(1)
        figures[IDLE] = rss_mb(server.pid) * 2**20 / 1e6
        figures["idle and not backed by a file, MB"] = anonymous_mb(server.pid) * 2**20 / 1e6
        phase = partial(checked_cost, model, seconds, server)
        figures[CHAT] = phase(CHAT_PATH, chat_body, CONNECTIONS, 1).cpu_ms
        figures[SWARM] = phase(vote_path, vote, 1, WORKERS).cpu_ms
    return figures | {WAITING: asyncio.run(kib_per_run(start, WAITING_RUNS))}


def _one_round(binary: Path, python: Path, seconds: float) -> dict[str, float]:
    start = partial(with_slots, binary, slots=MAX_WAITING_RUNS)
    ours = _figures(start, "/api/swarm/jobs", VOTE, seconds)
    theirs = {
        name: _figures(
            partial(_peer, python, name), "/swarm", lambda: chat_body() | {"n": WORKERS}, seconds
        )
        for name in PEERS
    }
    everyone = {"ghostswarm": ours} | theirs
    rows = {f"{figure}: {name}": everyone[name][figure] for figure in ours for name in everyone}
    for figure, names in COMPARISONS:
        best = min(theirs[name][figure] for name in names)
        rows[f"{figure}: best of {', '.join(names)} over ours"] = best / ours[figure]
    chats, jobs = chats_and_jobs(MAX_WAITING_RUNS)
    with_workers = partial(start, config=f"[swarm]\nworkers = {max(jobs, 1)}\n")
    many = asyncio.run(kib_per_run(with_workers, chats, jobs))
    return rows | {f"{WAITING}, with {chats:,} chats and {jobs:,} jobs at once": many}


def rounds(binary: Path, count: int, seconds: float) -> list[dict[str, float]]:
    python = _install(binary.parent.parent / "peers")
    return [_one_round(binary, python, seconds) for _ in range(count)]
