"""What the built-in embedder costs: a query beside candle's own BERT, and the default chat turn."""

import itertools
import os
import resource
import subprocess
import time
from pathlib import Path
from typing import Any

from load import MAX_REQUESTS, cpu_seconds, drive
from overhead import CONNECTIONS
from server import NO_SANDBOX, call, ghostswarm
from upstream import CHAT_PATH, Server, mock_model

QUERY = "When did order {} leave the shop, and what did we offer for the delay?"
QUERIES = 300
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
MODEL = CACHE / "ghostswarm/models/sentence-transformers--all-MiniLM-L6-v2"


def _stock_seconds(binary: Path, queries: int) -> float:
    """On one thread, which is cheapest."""

    def spent() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    before, texts = spent(), "".join(QUERY.format(at) + "\n" for at in range(queries))
    command = [binary.parent / "examples/stock_embedder", MODEL]
    env = os.environ | {"RAYON_NUM_THREADS": "1"}
    if len(subprocess.check_output(command, input=texts, text=True, env=env).split()) != queries:
        raise RuntimeError("the baseline left out a query")
    return spent() - before


def _search_seconds(server: Server, without: list[str]) -> float:
    before = cpu_seconds(server.pid)
    for at in range(QUERIES):
        body = {"user": "0", "query": QUERY.format(at), "without": without}
        call(server, "/api/memory/search", body)
    return cpu_seconds(server.pid) - before


def one_round(binary: Path, seconds: float) -> dict[str, float]:
    numbers = itertools.count()

    def turn() -> dict[str, Any]:
        at = next(numbers)
        messages = [{"role": "user", "content": QUERY.format(at)}]
        return {"messages": messages, "user": str(at % CONNECTIONS)}

    with mock_model() as model, ghostswarm(binary, model, NO_SANDBOX) as server:
        for _ in range(CONNECTIONS):
            call(server, "/api/memory/episodes", turn() | {"wait": True})
        ours = _search_seconds(server, []) - _search_seconds(server, ["vectors"])
        before = cpu_seconds(server.pid)
        load = drive(server.url + CHAT_PATH, turn, MAX_REQUESTS, CONNECTIONS, seconds)
        while call(server, "/api/status")["memory"]["awaiting_embedding"]:
            time.sleep(0.2)
        chat = (cpu_seconds(server.pid) - before) / load.count
    stock = _stock_seconds(binary, QUERIES + 1) - _stock_seconds(binary, 1)
    return {
        "a query in candle's own BERT, CPU-ms": 1000 * stock / QUERIES,
        "a query by vectors, CPU-ms": 1000 * ours / QUERIES,
        "the second over the first (target 0.5)": ours / stock,
        "chat turn with default memory, CPU-ms": 1000 * chat,
        "chat turns a second with default memory": load.per_second,
    }
