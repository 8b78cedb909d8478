"""Measures the memory subsystem with many memories and with many owners.

A scripted embedding node gives vectors that lie in clusters, as real ones do. The texts are 15
words drawn by Zipf's law. Each is a conversation of its own, so that with only the vectors asked, a
search gives the index's own order.
"""

import argparse
import contextlib
import json
import statistics
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
from load import cpu_seconds, rss_mb
from locomo import TIERS
from server import LONG_RECALL_TIME, NO_SANDBOX, call, data_folder, serving
from upstream import HOST, Server

SMALL, LARGE, QUERIES, OWNERS = 10_000, 100_000, 400, 10_000
DIMENSIONS, CLUSTERS, VOCABULARY = 384, 300, 30_000


class Corpus:
    """Text number n starts with n, by which the node knows its vector. The queries come last."""

    def __init__(self) -> None:
        rng, count = np.random.default_rng(1), LARGE + QUERIES
        centres = rng.normal(size=(CLUSTERS, DIMENSIONS))[rng.integers(CLUSTERS, size=count)]
        vectors = (centres + rng.normal(size=(count, DIMENSIONS))).round(2)
        self.raw, self.unit = vectors, vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
        # The commonest words of a language are not indexed.
        odds = 1 / np.arange(20, 20 + VOCABULARY)
        self.words = rng.choice(VOCABULARY, size=(count, 15), p=odds / odds.sum())

    def text(self, number: int, words: int = 15) -> str:
        return f"n{number} " + " ".join(f"w{word}" for word in self.words[number, :words])

    def export(self, count: int) -> bytes:
        common = {"type": "message", "role": "user", "time": "2026-01-01T00:00:00Z"}
        own = (
            {"conversation": f"{n}", "id": f"{n}", "content": self.text(n)} for n in range(count)
        )
        return "\n".join(json.dumps(common | each) for each in own).encode()


@contextlib.contextmanager
def embedding_node(corpus: Corpus) -> Iterator[str]:
    """Serves the corpus's vectors, and yields the node's table for the config."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def log_message(self, *_: object) -> None:
            pass

        def do_POST(self) -> None:
            texts = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["input"]
            rows = [{"embedding": corpus.raw[int(text.split()[0][1:])].tolist()} for text in texts]
            body = json.dumps({"data": rows}).encode()
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    with ThreadingHTTPServer((HOST, 0), Handler) as node:
        threading.Thread(target=node.serve_forever, daemon=True).start()
        url = f"http://{HOST}:{node.server_port}/v1"
        yield f'[[nodes]]\nurl = "{url}"\npool = "embedding"\nmodel = "scripted"\n'
        node.shutdown()


def search(server: Server, corpus: Corpus, user: str, query: int, *without: str) -> list[int]:
    body = {"user": user, "query": corpus.text(LARGE + query, 5), "without": without}
    return [int(row["source_id"]) for row in call(server, "/api/memory/search", body)["data"]]


def search_cpu_ms(server: Server, corpus: Corpus, user: str) -> float:
    search(server, corpus, user, 0)
    before = cpu_seconds(server.pid)
    for query in range(QUERIES):
        search(server, corpus, user, query)
    return 1000 * (cpu_seconds(server.pid) - before) / QUERIES


def share_of_exact(server: Server, corpus: Corpus) -> float:
    others = [tier for tier in TIERS if tier != "vectors"]
    exact = np.argsort(-corpus.unit[LARGE:] @ corpus.unit[:LARGE].T, axis=1)[:, :10]
    found = (search(server, corpus, "large", query, *others) for query in range(QUERIES))
    return 10 * statistics.mean(
        len({*ids} & {*best}) for ids, best in zip(found, exact, strict=True)
    )


def until_idle(server: Server) -> None:
    before = -1.0
    while (now := cpu_seconds(server.pid)) - before > 0.05:
        before = now
        time.sleep(2)


def one_large_owner(binary: Path, corpus: Corpus, node: str) -> dict[str, float]:
    with data_folder(binary, NO_SANDBOX + node + LONG_RECALL_TIME) as home:
        with serving(binary, home) as server:
            imports = {}
            for user, count in [("tiny", 1), ("small", SMALL), ("large", LARGE)]:
                export, before = corpus.export(count), cpu_seconds(server.pid)
                call(server, f"/api/memory/import?user={user}&wait=true", export)
                imports[user] = 1000 * (cpu_seconds(server.pid) - before) / count
        with serving(binary, home) as server:
            search(server, corpus, "large", 0, "vectors")
            by_keywords = time.monotonic() - server.started
            search(server, corpus, "large", 0)
            in_full = time.monotonic() - server.started
            before_graph = share_of_exact(server, corpus)
            until_idle(server)
            in_graph = call(server, "/api/status")["memory"]["vectors_in_graph"]
            floor, small, large = (search_cpu_ms(server, corpus, user) for user in imports)
            with_graph, resident = share_of_exact(server, corpus), rss_mb(server.pid)
    return {
        "import and embedding, CPU-ms a memory at 10,000": imports["small"],
        "import, cost a memory at 100,000 over that at 10,000": imports["large"] / imports["small"],
        "search of one memory, which is mostly the call to embed, CPU-ms": floor,
        "search at 10,000, less that, CPU-ms": small - floor,
        "search at 100,000, less that, CPU-ms": large - floor,
        "search, 100,000 over 10,000": (large - floor) / (small - floor),
        "index, % of the exact top 10 while the graph is built": before_graph,
        "index, % of the exact top 10 with the graph": with_graph,
        "vectors in the graph": in_graph,
        "resident with both owners' indexes, MB": resident * 2**20 / 1e6,
        "restart to a first search by keywords at 100,000, s": by_keywords,
        "restart to a first search by all tiers at 100,000, s": in_full,
    }


def many_owners(binary: Path, corpus: Corpus, node: str) -> dict[str, float]:
    """Each owner imports ten messages and searches once. Then the built-in embedder runs."""

    def visit(owner: int) -> None:
        messages = [{"role": "user", "content": corpus.text(10 * owner + n)} for n in range(10)]
        body = {"user": f"{owner}", "messages": messages, "wait": True}
        call(server, "/api/memory/episodes", body)
        query = {"user": f"{owner}", "query": messages[0]["content"]}
        if not call(server, "/api/memory/search", query)["data"]:
            raise RuntimeError(f"owner {owner} found nothing")

    with data_folder(binary, NO_SANDBOX + node) as home, serving(binary, home) as server:
        with ThreadPoolExecutor(8) as threads:
            list(threads.map(visit, range(OWNERS)))
        by_node = rss_mb(server.pid)
        Path(home, "ghostswarm.toml").write_text(NO_SANDBOX)
        waiting = 0
        while not 0 < waiting < 10 * OWNERS - 1000:
            time.sleep(1)
            status = call(server, "/api/status")["memory"]
            if status["embedder_error"]:
                raise RuntimeError(status["embedder_error"])
            waiting = status["awaiting_embedding"]
        built_in = rss_mb(server.pid)
    return {
        "10,000 owners with ten memories each, MB": by_node * 2**20 / 1e6,
        "the same, with the built-in embedder at work, MB": built_in * 2**20 / 1e6,
    }


def measure(binary: Path) -> dict[str, float]:
    corpus = Corpus()
    with embedding_node(corpus) as node:
        return one_large_owner(binary, corpus, node) | many_owners(binary, corpus, node)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", type=Path, required=True)
    for name, value in measure(parser.parse_args().binary).items():
        print(f"| {name} | {value:.4g} |")


if __name__ == "__main__":
    main()
