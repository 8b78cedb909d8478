"""CPU time per chat turn and per vote against an instant model, beside nginx as a bare proxy."""

import time
from functools import partial
from pathlib import Path

from load import chat_body, checked_cost, drive, rss_mb
from server import NO_MEMORY, NO_SANDBOX, ghostswarm
from upstream import CHAT_PATH, Server, collector, reverse_proxy

CONNECTIONS = 32
WORKERS = 16
BY_KEYWORDS = '[memory]\nembedder = "none"\nextract = false\n'
VOTE = {"task": "What is six times seven?", "samples": WORKERS, "stop": "never", "wait": True}


def one_round(binary: Path, model: Server, seconds: float) -> dict[str, float]:
    phase = partial(checked_cost, model, seconds)
    with reverse_proxy(model.port) as proxy:
        nginx = phase(proxy, CHAT_PATH, chat_body, CONNECTIONS, 1)
    with ghostswarm(binary, model, NO_SANDBOX + NO_MEMORY) as server:
        drive(server.url + CHAT_PATH, chat_body, 1, 1)
        time.sleep(1)
        idle = rss_mb(server.pid) * 2**20 / 1e6
        chat = phase(server, CHAT_PATH, chat_body, CONNECTIONS, 1)
        vote = phase(server, "/api/swarm/jobs", VOTE, 1, WORKERS)
    with ghostswarm(binary, model, NO_SANDBOX + BY_KEYWORDS) as server:
        remembered = phase(server, CHAT_PATH, chat_body, CONNECTIONS, 1)
    with collector() as sink:
        traces = f'[traces]\nurl = "{sink.url}"\n'
        with ghostswarm(binary, model, NO_SANDBOX + NO_MEMORY + traces) as server:
            traced = phase(server, CHAT_PATH, chat_body, CONNECTIONS, 1)
    return {
        "nginx, CPU-ms a request": nginx.cpu_ms,
        f"chat turn at {CONNECTIONS} connections, CPU-ms": chat.cpu_ms,
        "chat turn, times nginx": chat.cpu_ms / nginx.cpu_ms,
        "chat turns a second": chat.load.per_second,
        "chat turn with memory by keywords, times nginx": remembered.cpu_ms / nginx.cpu_ms,
        "chat turn with traces, times nginx": traced.cpu_ms / nginx.cpu_ms,
        f"vote of {WORKERS}, CPU-ms": vote.cpu_ms,
        "vote, times nginx": vote.cpu_ms / nginx.cpu_ms,
        "vote, median ms": vote.load.percentile_ms(50),
        "idle after a first answer, MB": idle,
    }
