"""Evidence recall@10 on LoCoMo through the HTTP routes, with the built-in embedder.

FILE is locomo10.json, or a part of it, from github.com/snap-research/LoCoMo (CC BY-NC 4.0).
"""

import argparse
import json
import re
import statistics
from collections import Counter
from datetime import datetime
from pathlib import Path
from typing import Any

from server import LONG_RECALL_TIME, NO_SANDBOX, call, data_folder, serving
from upstream import Server

TIERS = ["working", "episodes", "vectors", "graph", "profile", "skills"]
CATEGORIES = {1: "multi-hop", 2: "temporal", 3: "open-domain", 4: "single-hop"}


def load(server: Server, user: str, conversation: dict[str, Any]) -> None:
    for session in filter(re.compile(r"session_\d+").fullmatch, conversation):
        time = datetime.strptime(conversation[f"{session}_date_time"], "%I:%M %p on %d %B, %Y")
        messages = [
            {
                "id": turn["dia_id"],
                "role": "user",
                "name": turn["speaker"],
                "content": f"{turn['text']} {turn.get('blip_caption', '')}".strip(),
                "time": f"{time.isoformat()}Z",
            }
            for turn in conversation[session]
        ]
        body = {"user": user, "conversation": session, "messages": messages, "wait": True}
        call(server, "/api/memory/episodes", body)


def recall(server: Server, questions: list[dict[str, Any]], without: list[str]) -> list[float]:
    def share(question: dict[str, Any]) -> float:
        body = {"user": question["user"], "query": question["question"], "without": without}
        found = {row["source_id"] for row in call(server, "/api/memory/search", body)["data"]}
        return 100 * statistics.mean(turn in found for turn in question["evidence"])

    return [share(question) for question in questions]


def _questions(samples: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return [
        question | {"user": sample["sample_id"]}
        for sample in samples
        for question in sample["qa"]
        if question["category"] in CATEGORIES and question["evidence"]
    ]


def after_sleep(binary: Path, file: Path, tokens: int) -> dict[str, float]:
    """Measures recall before and after each owner sleeps once on the built-in model."""
    samples = json.loads(file.read_text())
    questions, totals = _questions(samples), Counter[str]()
    config = (
        NO_SANDBOX + LONG_RECALL_TIME + '[circadian]\nidle_after = "1d"\ndaily_tokens = 100000000\n'
    )
    with data_folder(binary, config) as home, serving(binary, home) as server:
        for sample in samples:
            load(server, sample["sample_id"], sample["conversation"])
        before = statistics.mean(recall(server, questions, []))
        for sample in samples:
            body = {"user": sample["sample_id"], "budget": {"tokens": tokens}, "wait": True}
            report = call(server, "/api/circadian/sleep", body)
            if report["status"] != "done":
                raise RuntimeError(f"a sleep failed: {report['error']}")
            totals.update(report["changed"] | {"model calls": report["usage"]["calls"]})
        after = statistics.mean(recall(server, questions, []))
    figures = {"LoCoMo recall@10 before sleep": before, "LoCoMo recall@10 after sleep": after}
    return figures | {f"the sleeps: {what}": count for what, count in totals.items()}


def measure(binary: Path, file: Path, left_out: list[str] = TIERS) -> dict[str, float]:
    samples = json.loads(file.read_text())
    questions = _questions(samples)
    with (
        data_folder(binary, NO_SANDBOX + LONG_RECALL_TIME) as home,
        serving(binary, home) as server,
    ):
        for sample in samples:
            load(server, sample["sample_id"], sample["conversation"])
        shares = recall(server, questions, [])
        figures = {f"LoCoMo recall@10, {len(shares)} questions": statistics.mean(shares)}
        for number, name in CATEGORIES.items():
            pairs = zip(shares, questions, strict=True)
            figures[f"LoCoMo, {name}"] = statistics.mean(
                s for s, q in pairs if q["category"] == number
            )
        for tier in left_out:
            figures[f"LoCoMo without {tier}"] = statistics.mean(recall(server, questions, [tier]))
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, metavar="FILE")
    parser.add_argument("--binary", type=Path, required=True)
    parser.add_argument("--without", nargs="*", default=TIERS, choices=TIERS)
    args = parser.parse_args()
    for name, value in measure(args.binary, args.file, args.without).items():
        print(f"| {name} | {value:.1f} |")


if __name__ == "__main__":
    main()
