"""Replays recorded answers through the job route, and compares a vote with 40 votes.

FOLDER holds files of JSON Lines, each line `{"gold": text, "samples": [[answer, tokens], ...]}`.
The answers that we use are from github.com/jkomiyama/BoInf-code-publish.
"""

import argparse
import asyncio
import json
import math
import random
import statistics
import sys
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from jobs import Json, run_all, swarm

DRAWS = 40
FEWEST_TRIALS = 300
TIMED_TRIALS = 60
# Delays are scaled, for each file, so that 40 calls at once take this long on average.
SECONDS_FOR_ALL = 3.0


@dataclass
class Trial:
    gold: str
    samples: list[tuple[str, int]]
    seconds_per_token: float = 0
    calls: int = 0
    paid: int = 0
    answer: str | None = None
    seconds: float = 0

    def commonest(self, votes: int) -> str | None:
        counts = Counter(answer for answer, _ in self.samples[:votes] if answer.strip())
        return counts.most_common(1)[0][0] if counts else None

    def tokens(self, votes: int) -> int:
        return sum(tokens for _, tokens in self.samples[:votes])

    def longest(self) -> int:
        return max(tokens for _, tokens in self.samples)


def draw(file: Path, seed: int) -> list[Trial]:
    """Returns trials that cover every problem equally, each with 40 samples in a new order."""
    problems = [json.loads(line) for line in file.read_text().splitlines() if line.strip()]
    rng = random.Random(f"{seed} {file.name}")
    return [
        Trial(
            problem["gold"],
            [(answer or "", tokens) for answer, tokens in rng.sample(problem["samples"], DRAWS)],
        )
        for problem in problems * math.ceil(FEWEST_TRIALS / len(problems))
    ]


async def replay(binary: Path, trials: list[Trial], fields: Json, at_once: int) -> None:
    async def script(task: str) -> tuple[str, int]:
        trial = trials[int(task.split()[1])]
        answer, tokens = trial.samples[trial.calls % DRAWS]
        # The call is billed in full from here, even if the server disconnects.
        trial.calls, trial.paid = trial.calls + 1, trial.paid + tokens
        await asyncio.sleep(tokens * trial.seconds_per_token)
        return f"Final answer: {answer}" if answer.strip() else "", tokens

    async with swarm(binary, script, "enabled = false") as port:
        jobs = ({"task": f"Problem {index}"} | fields for index in range(len(trials)))
        for trial, (run, seconds) in zip(trials, await run_all(port, jobs, at_once), strict=True):
            if run["error"] and run["error"]["code"] != "no_answer":
                raise RuntimeError(f"a job failed: {run['error']['message']}")
            trial.answer, trial.seconds = run.get("answer"), seconds


def accuracy(files: list[list[Trial]], votes: int | None = None) -> float:
    """Returns the accuracy of the jobs, or of a plain vote of `votes`. Files weigh the same."""
    return 100 * statistics.mean(
        statistics.mean(t.gold == (t.commonest(votes) if votes else t.answer) for t in trials)
        for trials in files
    )


def token_share(files: list[list[Trial]], votes: int | None = None) -> float:
    return 100 * statistics.mean(
        sum(t.tokens(votes) if votes else t.paid for t in trials)
        / sum(t.tokens(DRAWS) for t in trials)
        for trials in files
    )


def files_in(folder: Path) -> list[Path]:
    if not (files := sorted(folder.glob("*.jsonl"))):
        sys.exit(f"{folder} holds no .jsonl file.\n\n{__doc__}")
    return files


def thrifty(
    binary: Path, folder: Path, seeds: range = range(10), samples: int = DRAWS
) -> dict[str, float]:
    """The default vote, averaged over the seeds, beside plain votes of the same draws."""
    rounds = []
    for seed in seeds:
        files = [draw(file, seed) for file in files_in(folder)]
        trials = [trial for trials in files for trial in trials]
        asyncio.run(replay(binary, trials, {"samples": samples}, at_once=96))
        behind, share = accuracy(files, DRAWS) - accuracy(files), token_share(files)
        print(f"seed {seed}: {behind:.2f} points behind, at {share:.1f}%", file=sys.stderr)
        figures = {
            "vote, accuracy %": accuracy(files),
            "vote, points behind 40 votes": behind,
            "vote, % of the tokens of 40 votes": share,
            "vote, calls a job": statistics.mean(
                statistics.mean(trial.calls for trial in trials) for trials in files
            ),
        }
        for votes in (1, 3, 5, 10, 20, DRAWS):
            figures[f"plain vote of {votes}, accuracy %"] = accuracy(files, votes)
        rounds.append(figures)
    return {name: statistics.mean(each[name] for each in rounds) for name in rounds[0]}


def timed(binary: Path, folder: Path, pace: str = "fast") -> dict[str, float]:
    """Measures time with delays in proportion to tokens. 40 calls at once end with the slowest."""
    files = [random.Random(0).sample(draw(file, 0), TIMED_TRIALS) for file in files_in(folder)]
    for trials in files:
        scale = SECONDS_FOR_ALL / statistics.mean(trial.longest() for trial in trials)
        for trial in trials:
            trial.seconds_per_token = scale
    everything = [trial for trials in files for trial in trials]
    asyncio.run(replay(binary, everything, {"pace": pace}, at_once=16))
    seconds = statistics.mean(trial.seconds for trial in everything)
    return {
        f"{pace} vote, % of the time of 40 at once": 100 * seconds / SECONDS_FOR_ALL,
        f"{pace} vote, % of the tokens of 40 votes": token_share(files),
        f"{pace} vote, points behind 40 votes": accuracy(files, DRAWS) - accuracy(files),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("--binary", type=Path, required=True)
    parser.add_argument("--seeds", type=int, default=10, help="0 leaves out the untimed vote")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--samples", type=int, default=DRAWS, choices=range(1, 41), metavar="N")
    parser.add_argument("--timed", default="fast", choices=["fast", "thrifty", "none"])
    args = parser.parse_args()
    seeds = range(args.first_seed, args.first_seed + args.seeds)
    figures = thrifty(args.binary, args.folder, seeds, args.samples) if seeds else {}
    if args.timed != "none":
        figures |= timed(args.binary, args.folder, args.timed)
    print("| figure | value |\n|---|---|")
    for name, value in figures.items():
        print(f"| {name} | {value:.2f} |")


if __name__ == "__main__":
    main()
