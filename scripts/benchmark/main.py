"""Runs the benchmarks, and prints one table."""

import argparse
import statistics
import sys
from collections.abc import Callable
from pathlib import Path

import batch
import cascades
import cluster
import documents
import embedding
import growth
import humaneval
import locomo
import memory_scale
import overhead
import overload
import peers
import project
import sandbox
import soak
import streams
import traffic
import votes
import waking
from upstream import mock_model

Figures = dict[str, float]
PARTS = ["speed", "memory", "recall", "votes", "verify", "batch", "project", "waking", "sleep"]
PARTS += ["cluster", "peers", "embedding", "streams", "growth", "overload", "soak", "traffic"]
PARTS += ["cascades", "documents"]
DATA = {
    "cascades": "many-models",
    "documents": "documents",
    "recall": "locomo/conversations.json",
    "sleep": "locomo/conversations.json",
    "votes": "recorded-votes",
    "verify": "humaneval",
    "traffic": "traffic",
}


def speed(binary: Path, rounds: int, seconds: float) -> list[Figures]:
    with mock_model() as model:
        figures = [overhead.one_round(binary, model, seconds) for _ in range(rounds)]
        if sandbox.has_image():
            return [each | sandbox.one_round(binary, model) for each in figures]
    print("The sandbox is not measured; run scripts/sandbox-image first.", file=sys.stderr)
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="?", help=f"holds {', '.join(DATA.values())}")
    parser.add_argument("--binary", type=Path, required=True)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--rounds", type=int, default=3, help="of the parts that repeat")
    parser.add_argument("--rows", type=int, default=5000, help="of the smaller batch")
    parser.add_argument("--seconds", type=float, default=5, help="length of each load phase")
    parser.add_argument("--sleep-tokens", type=int, default=8000, help="of each owner's sleep")
    parser.add_argument("--stored", type=int, default=10**6, help="runs, for the part `growth`")
    parser.add_argument("--soak-minutes", type=float, default=20)
    parser.add_argument("--sets", nargs="+", default=[], help="the only files for `cascades`")
    args = parser.parse_args()
    binary = args.binary.resolve()
    parts: dict[str, Callable[[Path], list[Figures]]] = {
        "speed": lambda _: speed(binary, args.rounds, args.seconds),
        "memory": lambda _: [memory_scale.measure(binary)],
        "recall": lambda data: [locomo.measure(binary, data)],
        "votes": lambda data: [votes.thrifty(binary, data) | votes.timed(binary, data)],
        "cascades": lambda data: [cascades.measure(binary, data.parent, args.sets)],
        "verify": lambda data: [humaneval.measure(binary, data)],
        "batch": lambda _: [batch.one_round(binary, args.rows) for _ in range(args.rounds)],
        "project": lambda _: [project.one_round(binary) for _ in range(args.rounds)],
        "sleep": lambda data: [locomo.after_sleep(binary, data, args.sleep_tokens)],
        "cluster": lambda _: [cluster.one_round(binary) for _ in range(args.rounds)],
        "peers": lambda _: peers.rounds(binary, args.rounds, args.seconds),
        "embedding": lambda _: [
            embedding.one_round(binary, args.seconds) for _ in range(args.rounds)
        ],
        "documents": lambda data: [documents.measure(binary, data)],
        "streams": lambda _: [streams.one_round(binary) for _ in range(args.rounds)],
        "growth": lambda _: growth.measure(binary, args.stored, args.rounds, args.seconds),
        "overload": lambda _: [overload.one_round(binary) for _ in range(args.rounds)],
        "soak": lambda _: [soak.measure(binary, args.soak_minutes)],
        "traffic": lambda data: [traffic.measure(binary, data)],
        "waking": lambda _: [waking.measure(binary)],
    }
    print("| figure | median | range |\n|---|---|---|")
    for part in args.only:
        data = (args.data or Path()) / DATA.get(part, "")
        if not data.exists():
            print(
                f"`{part}` is not measured: no {data}; see docs/internals/performance.md.",
                file=sys.stderr,
            )
            continue
        if part == "cluster" and not cluster.nats_server(binary):
            print("`cluster` is not measured: there is no nats-server.", file=sys.stderr)
            continue
        rounds = parts[part](data)
        for name in rounds[0]:
            values = [each[name] for each in rounds]
            spread = f"{min(values):.4g} to {max(values):.4g}" if len(values) > 1 else ""
            print(f"| {name} | {statistics.median(values):.4g} | {spread} |", flush=True)


if __name__ == "__main__":
    main()
