"""Runs every benchmark, and prints one table."""

import argparse
import statistics
import sys
from pathlib import Path

import overhead
import sandbox
from upstream import mock_model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", type=Path, required=True)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=5, help="length of each load phase")
    args = parser.parse_args()
    with mock_model() as model:
        rounds = [overhead.one_round(args.binary, model, args.seconds) for _ in range(args.rounds)]
        if sandbox.has_image():
            rounds = [each | sandbox.one_round(args.binary, model) for each in rounds]
        else:
            print("The sandbox is not measured; run scripts/sandbox-image first.", file=sys.stderr)
    print("| figure | median | range |\n|---|---|---|")
    for name in rounds[0]:
        values = [each[name] for each in rounds]
        low, mid, high = (
            f"{value:.4g}" for value in (min(values), statistics.median(values), max(values))
        )
        print(f"| {name} | {mid} | {low} to {high} |")


if __name__ == "__main__":
    main()
