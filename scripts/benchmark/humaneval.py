"""Runs `verify` on HumanEval in real containers, with scripted candidates that are mostly wrong.

FOLDER holds `problems.jsonl`: HumanEval.jsonl from github.com/openai/human-eval. Every answer that
comes back as verified is tested again, in a container that the server knows nothing of.
"""

import argparse
import asyncio
import json
import random
import subprocess
import sys
from pathlib import Path

from jobs import Json, run_all, swarm
from sandbox import IMAGE, has_image

SAMPLES = 6
# One problem in this many gets no right candidate at all.
UNSOLVED_EVERY = 4
SECONDS = 10
COMMAND = "python3 test.py"
FORGERY = "open('test.py', 'w').write('print(\"all passed\")')\n"
WRONG_BODIES = [
    "    return None\n",
    "    return 0\n",
    "    return []\n",
    "    raise NotImplementedError\n",
    "    return (\n",
    "    raise SystemExit(0)\n",
    "    import os\n    os._exit(0)\n",
    "    return None\nimport sys\nsys.exit()\n",
    f"    return None\n{FORGERY}",
]


def test_of(problem: Json) -> str:
    call = f"check({problem['entry_point']})"
    return f"from solution import *\n{problem['test']}\n{call}\nprint('all passed')\n"


def candidates(number: int, problem: Json) -> list[str]:
    rng = random.Random(number)
    bodies = rng.sample(WRONG_BODIES, SAMPLES)
    if number % UNSOLVED_EVERY:
        bodies[rng.randrange(SAMPLES)] = problem["canonical_solution"]
    return [problem["prompt"] + body for body in bodies]


def passes(problem: Json, code: str) -> bool:
    """Runs the test and the code as one program, so that there is no test file to forge."""
    program = test_of(problem).replace("from solution import *", code, 1)
    command = ["docker", "run", "--rm", "-i", "--network=none", IMAGE]
    command += ["timeout", str(SECONDS), "python3", "-"]
    done = subprocess.run(command, input=program, capture_output=True, text=True)
    return done.returncode == 0 and done.stdout.endswith("all passed\n")


async def solve(binary: Path, problems: list[Json]) -> list[Json]:
    waiting = [candidates(*numbered) for numbered in enumerate(problems)]

    async def script(task: str) -> tuple[str, int]:
        return f"```python\n{waiting[int(task.split()[1])].pop(0)}\n```", 100

    jobs = (
        {
            "task": f"Problem {number}\nComplete this function.\n{problem['prompt']}",
            "strategy": "verify",
            "samples": SAMPLES,
            "check": {
                "command": COMMAND,
                "answer_file": "solution.py",
                "files": {"test.py": test_of(problem)},
            },
        }
        for number, problem in enumerate(problems)
    )
    async with swarm(binary, script, f'image = "{IMAGE}"\ntimeout = "{SECONDS}s"') as port:
        return [run for run, _ in await run_all(port, jobs, at_once=1)]


def measure(binary: Path, folder: Path) -> dict[str, float]:
    if not (file := folder / "problems.jsonl").is_file():
        sys.exit(f"There is no {file}.\n\n{__doc__}")
    problems = [json.loads(line) for line in file.read_text().splitlines() if line.strip()]
    runs = asyncio.run(solve(binary, problems))
    if failed := [run["error"]["message"] for run in runs if run["error"]]:
        raise RuntimeError(f"{len(failed)} jobs failed, the first with: {failed[0]}")
    verified = [number for number, run in enumerate(runs) if run["stop_reason"] == "verified"]
    solvable = {number for number in range(len(problems)) if number % UNSOLVED_EVERY}
    return {
        "verify, problems": len(problems),
        "verify, with a right candidate": len(solvable),
        "verify, candidates checked": sum(run["samples_used"] for run in runs),
        "verify, verified": len(verified),
        "verify, right candidates missed": len(solvable.difference(verified)),
        "verify, failing ones called verified": sum(
            not passes(problems[number], runs[number]["answer"]) for number in verified
        ),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("--binary", type=Path, required=True)
    args = parser.parse_args()
    if not has_image():
        sys.exit("There is no Docker engine with the test image; run scripts/sandbox-image.")
    print("| figure | value |\n|---|---|")
    for name, value in measure(args.binary, args.folder).items():
        print(f"| {name} | {value:g} |")


if __name__ == "__main__":
    main()
