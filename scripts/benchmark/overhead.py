"""CPU time per chat turn and per vote against an instant model, beside nginx as a bare proxy."""

import argparse
import contextlib
import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from load import HEADERS, Body, Cost, chat_body, cost, drive, rss_mb
from upstream import API_KEY, CHAT_PATH, MODEL, Server, free_port, mock_model, reverse_proxy, serve

CONNECTIONS = 32
WORKERS = 16
VOTE = {"task": "What is six times seven?", "samples": WORKERS, "stop": "never", "wait": True}


@contextlib.contextmanager
def ghostswarm(binary: Path, model: Server) -> Iterator[Server]:
    """A server with default settings. Its data lies beside the binary, as /tmp may be memory."""
    port = free_port()
    with tempfile.TemporaryDirectory(dir=binary.parent) as home:
        flags = [f"--data-dir={home}", f"--port={port}", f"--api-key={API_KEY}"]
        flags += [f"--upstream-url={model.url}", f"--model={MODEL}"]
        with serve([str(binary), "serve", *flags], port) as server:
            yield server


def one_round(binary: Path, model: Server, seconds: float) -> dict[str, float]:
    def phase(server: Server, path: str, body: Body, connections: int, calls: int) -> Cost:
        drive(server.url + path, body, HEADERS, 100, connections, seconds=1)  # warm up
        result = cost(server, model, path, body, connections, seconds)
        if result.model_calls != calls:
            raise RuntimeError(f"{path}: {result.model_calls} model calls a request, not {calls}")
        return result

    with reverse_proxy(model) as proxy:
        nginx = phase(proxy, CHAT_PATH, chat_body, CONNECTIONS, 1)
    with ghostswarm(binary, model) as server:
        drive(server.url + CHAT_PATH, chat_body, HEADERS, 1, 1)
        time.sleep(1)
        idle = rss_mb(server.pid) * 2**20 / 1e6
        chat = phase(server, CHAT_PATH, chat_body, CONNECTIONS, 1)
        vote = phase(server, "/api/swarm/jobs", VOTE, 1, WORKERS)
    return {
        "nginx, CPU-ms a request": nginx.cpu_ms,
        f"chat turn at {CONNECTIONS} connections, CPU-ms": chat.cpu_ms,
        "chat turn, times nginx (target 15)": chat.cpu_ms / nginx.cpu_ms,
        "chat turns a second": chat.load.per_second,
        f"vote of {WORKERS}, CPU-ms": vote.cpu_ms,
        "vote, times nginx (target 120)": vote.cpu_ms / nginx.cpu_ms,
        "vote, median ms": vote.load.percentile_ms(50),
        "idle after a first answer, MB (target 25)": idle,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", type=Path, required=True)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=5, help="length of each load phase")
    args = parser.parse_args()
    with mock_model() as model:
        rounds = [one_round(args.binary, model, args.seconds) for _ in range(args.rounds)]
    print("| figure | median | range |\n|---|---|---|")
    for name in rounds[0]:
        values = [each[name] for each in rounds]
        low, mid, high = (f"{pick(values):.4g}" for pick in (min, statistics.median, max))
        print(f"| {name} | {mid} | {low} to {high} |")


if __name__ == "__main__":
    main()
