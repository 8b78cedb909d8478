"""Fits cascades on recorded answers through the real routes, and tries them on other tasks.

DATA holds `many-models/` and `recorded-votes/`. The first has `prices.json`, with
`{"models": {model: {"input": dollars a million, "output": …}}}`, and files of JSON Lines, each line
`{"gold": text, "answers": {model: [answer, prompt tokens, output tokens]}}`. They are made from
github.com/WildEval/ZeroEval, gersteinlab/medagents-benchmark and TIGER-AI-Lab/MMLU-Pro. `votes.py`
describes the second.
"""

import argparse
import asyncio
import contextlib
import json
import math
import random
import sys
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from statistics import mean

from jobs import Json, run_all
from load import message, read_message
from server import NO_MEMORY, NO_SANDBOX, call, data_folder, serving
from upstream import HOST, Server

FIT_TASKS = 300
MOST_TRIED = 600
# A smaller set is cross-validated.
FEWEST_FOR_A_SPLIT, FOLDS = 500, 4
# The AIME files have too few problems to fit on.
FEWEST_PROBLEMS = 100
SAMPLES = 7
PRECISION = 0.95

Figures = dict[str, float]
Reply = tuple[str, int, int]
# A script maps a model and a task's number to its reply.
Script = Callable[[str, int], Reply]


@dataclass
class Outcome:
    is_right: bool
    confidence: float
    abstained: bool
    usd: float
    calls: int


@contextlib.asynccontextmanager
async def nodes(binary: Path, prices: dict[str, Json], script: Script) -> AsyncIterator[Server]:
    """Starts a server with a scripted node for each model."""

    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        gone = (asyncio.IncompleteReadError, ConnectionError, asyncio.CancelledError)
        with contextlib.closing(writer), contextlib.suppress(*gone):
            while True:
                first, content = await read_message(reader)
                if not first.startswith(b"post /v1/chat/completions"):
                    writer.write(message("HTTP/1.1 404 Not Found", {}))
                    continue
                body = json.loads(content)
                task = int(body["messages"][-1]["content"].split()[1])
                text, prompt, output = script(body["model"], task)
                text = f"Final answer: {text}" if text and text.strip() else ""
                choice = {
                    "message": {"role": "assistant", "content": text},
                    "finish_reason": "stop",
                }
                usage = {"prompt_tokens": prompt, "completion_tokens": output}
                writer.write(message("HTTP/1.1 200 OK", {"choices": [choice], "usage": usage}))

    listener = await asyncio.start_server(answer, HOST, backlog=512)
    url = f"http://{HOST}:{listener.sockets[0].getsockname()[1]}/v1"
    config = "".join(
        f'[[nodes]]\nname = "n{index}"\nurl = "{url}"\nmodel = "{model}"\npool = "swarm"\n'
        "max_concurrent = 64\ncontext_tokens = 400000\n"
        f"usd_per_million = {{ input = {price['input']}, output = {price['output']} }}\n"
        for index, (model, price) in enumerate(prices.items())
    )
    config += "[swarm]\nworkers = 64\n[budget]\nrun_tokens = 10000000000\n" + NO_SANDBOX + NO_MEMORY
    with contextlib.closing(listener), data_folder(binary, config) as home:
        with serving(binary, home) as server:
            yield server


async def fit(server: Server, golds: list[str], tasks: list[int], target: Json) -> float:
    """Fits the cascade `bench`, and returns the seconds that it took."""
    # An answer that is only spaces cannot be a label.
    labelled = [{"task": f"Task {at}", "expected": golds[at]} for at in tasks if golds[at].strip()]
    body, start = {"name": "bench", "tasks": labelled, "wait": True} | target, time.monotonic()
    run = await asyncio.to_thread(call, server, "/api/cascades", body)
    if run["error"]:
        raise RuntimeError(f"a fit failed: {run['error']['message']}")
    return time.monotonic() - start


async def attempt(server: Server, golds: list[str], tasks: list[int]) -> list[Outcome]:
    jobs = ({"task": f"Task {task}", "cascade": "bench"} for task in tasks)
    outcomes = []
    for task, (run, _) in zip(tasks, await run_all(server.port, jobs, 32), strict=True):
        if run["error"] and run["error"]["code"] != "no_answer":
            raise RuntimeError(f"a job failed: {run['error']['message']}")
        is_right, usage = run.get("answer") == golds[task], run["usage"]
        doubt = run.get("confidence", 0), run.get("abstained", True)
        outcomes.append(Outcome(is_right, doubt[0], doubt[1], usage["usd"], usage["calls"]))
    return outcomes


def splits(name: str, size: int, seed: int) -> list[tuple[list[int], list[int]]]:
    """Returns pairs of the tasks to fit on and the tasks to try."""
    order = random.Random(f"{seed} {name}").sample(range(size), size)
    if size >= FEWEST_FOR_A_SPLIT:
        return [(order[:FIT_TASKS], order[FIT_TASKS:][:MOST_TRIED])]
    folds = [order[fold::FOLDS] for fold in range(FOLDS)]
    return [([task for task in order if task not in fold][:FIT_TASKS], fold) for fold in folds]


def percent(flags: Iterable[bool]) -> float:
    values = list(flags)
    return 100 * sum(values) / len(values) if values else math.nan


def calibration_error(outcomes: list[Outcome]) -> float:
    gaps = [0.0] * 10
    for each in outcomes:
        gaps[min(int(each.confidence * 10), 9)] += each.confidence - each.is_right
    return sum(map(abs, gaps)) / len(outcomes)


def selective(label: str, outcomes: list[Outcome]) -> Figures:
    answered = [each for each in outcomes if not each.abstained]
    return {
        f"{label}, % answered": percent(not each.abstained for each in outcomes),
        f"{label}, % of those right": percent(each.is_right for each in answered),
    }


async def many_models(binary: Path, file: Path, seed: int) -> Figures:
    rows = [json.loads(line) for line in file.read_text().splitlines() if line.strip()]
    listed = json.loads((file.parent / "prices.json").read_text())["models"]
    prices = {model: listed[model] for model in rows[0]["answers"]}
    golds, parts = [row["gold"] for row in rows], splits(file.name, len(rows), seed)
    tried = [task for _, tasks in parts for task in tasks]

    def accuracy(model: str) -> float:
        return percent(rows[task]["answers"][model][0] == golds[task] for task in tried)

    best = max(prices, key=accuracy)
    used = [rows[task]["answers"][best] for task in tried]
    price = prices[best]
    best_usd = mean(each[1] * price["input"] + each[2] * price["output"] for each in used) / 1e6
    targets: dict[str, Json] = {
        "95% precision": {"precision": PRECISION},
        "the best model's budget": {"usd_per_task": best_usd},
        "the best accuracy": {},
    }
    figures: Figures = {}
    async with nodes(binary, prices, lambda model, task: rows[task]["answers"][model]) as server:
        for label, target in targets.items():
            outcomes = []
            for labelled, others in parts:
                figures["seconds of a fit with kept answers"] = await fit(
                    server, golds, labelled, target
                )
                outcomes += await attempt(server, golds, others)
            if "precision" in target:
                figures |= selective(label, outcomes)
            else:
                right = percent(each.is_right for each in outcomes)
                figures[f"{label}, points above the best model"] = right - accuracy(best)
                figures[f"{label}, calibration error"] = calibration_error(outcomes)
            figures[f"{label}, times its cost"] = mean(each.usd for each in outcomes) / best_usd
    return figures


async def one_model(binary: Path, file: Path, seed: int) -> Figures:
    rows = [json.loads(line) for line in file.read_text().splitlines() if line.strip()]
    rng, golds = random.Random(f"{seed} {file.name}"), [row["gold"] for row in rows]
    samples = [rng.sample(row["samples"], SAMPLES) for row in rows]
    parts, drawn = splits(file.name, len(rows), seed), Counter[int]()

    def script(_: str, task: int) -> Reply:
        answer, tokens = samples[task][drawn[task] % SAMPLES]
        drawn[task] += 1
        return answer, 0, tokens

    tried = [task for _, tasks in parts for task in tasks]
    single = percent(answer == golds[task] for task in tried for answer, _ in samples[task])
    figures = {"one model, % right in one call": single}
    targets: dict[str, Json] = {"95% precision": {"precision": PRECISION}, "the best accuracy": {}}
    async with nodes(binary, {"model": {"input": 1, "output": 1}}, script) as server:
        for name, target in targets.items():
            label, outcomes = f"one model, {name}", []
            for labelled, others in parts:
                await fit(server, golds, labelled, target)
                outcomes += await attempt(server, golds, others)
            if "precision" in target:
                figures |= selective(label, outcomes)
            else:
                figures[f"{label}, % right"] = percent(each.is_right for each in outcomes)
                figures[f"{label}, calibration error"] = calibration_error(outcomes)
            figures[f"{label}, calls a task"] = mean(each.calls for each in outcomes)
    return figures


def measure(binary: Path, data: Path, sets: Iterable[str] = (), seed: int = 0) -> Figures:
    """Returns the means over the sets. A set with no answered task has no precision."""
    names, values = set(sets), dict[str, list[float]]()
    for folder, replay in (("many-models", many_models), ("recorded-votes", one_model)):
        for file in sorted((data / folder).glob("*.jsonl")):
            if names and file.stem not in names or file.read_text().count("\n") < FEWEST_PROBLEMS:
                continue
            figures = asyncio.run(replay(binary, file, seed))
            shown = {name: round(value, 3) for name, value in figures.items()}
            print(f"{file.stem}: {shown}", file=sys.stderr, flush=True)
            for name, value in figures.items():
                values.setdefault(name, []).extend([] if math.isnan(value) else [value])
    if not values:
        sys.exit(f"{data} holds no such set.\n\n{__doc__}")
    return {f"cascade, {name}": mean(each) if each else math.nan for name, each in values.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("--binary", type=Path, required=True)
    parser.add_argument("--sets", nargs="+", default=[], help="file names without .jsonl")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    figures = measure(args.binary.resolve(), args.data, args.sets, args.seed)
    print("| figure | value |\n|---|---|")
    for name, value in figures.items():
        print(f"| {name} | {value:.3f} |")


if __name__ == "__main__":
    main()
