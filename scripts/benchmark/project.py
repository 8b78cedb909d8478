"""Measures how a project's time grows with its tasks."""

import json
import random
import time
from pathlib import Path

from server import NO_MEMORY, NO_SANDBOX, call, ghostswarm
from upstream import Server, mock_model

SIZES = 1000, 4000
DEPENDENCIES = 3
# One reply serves both the agent, which reads its action, and the verifier, which reads its
# verdict.
REPLY = json.dumps({"action": "complete", "action_input": "Done", "verdict": "confirmed"})


def _seconds(binary: Path, model: Server, size: int) -> float:
    rng = random.Random(1)
    tasks = [
        {"id": f"n{at}", "title": f"Task {at}", "depends_on": [f"n{other}" for other in others]}
        for at in range(size)
        for others in [rng.sample(range(at), min(at, DEPENDENCIES))]
    ]
    with ghostswarm(binary, model, NO_SANDBOX + NO_MEMORY) as server:
        start = time.monotonic()
        project = call(server, "/api/projects", {"name": "Large", "tasks": tasks})["id"]
        run = call(server, f"/api/projects/{project}/advance", {"all": True, "wait": True})
        if len(run["completed_tasks"]) != size:
            raise RuntimeError(f"the project did not finish: {run['summary']}")
        return time.monotonic() - start


def one_round(binary: Path) -> dict[str, float]:
    with mock_model(REPLY) as model:
        small, large = (_seconds(binary, model, size) for size in SIZES)
    return {
        f"project of {SIZES[0]:,} tasks, s": small,
        f"project of {SIZES[1]:,} tasks, s": large,
        "time of a task in the large project over the small": large / small * SIZES[0] / SIZES[1],
    }
