"""Measures what the built-in embedder costs in a search and in the default chat turn."""

import itertools
import time
from pathlib import Path
from typing import Any

from load import MAX_REQUESTS, cpu_seconds, drive
from overhead import CONNECTIONS
from server import NO_SANDBOX, call, ghostswarm
from upstream import CHAT_PATH, Server, mock_model

QUERY = "When did order {} leave the shop, and what did we offer for the delay?"
QUERIES = 300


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
    return {
        "a query by vectors, CPU-ms": 1000 * ours / QUERIES,
        "chat turn with default memory, CPU-ms": 1000 * chat,
        "chat turns a second with default memory": load.per_second,
    }
