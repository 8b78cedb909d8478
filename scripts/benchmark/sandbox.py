"""A warm `execute_code` beside `docker run` of the same code."""

import shutil
import statistics
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

from server import NO_MEMORY, call, ghostswarm
from upstream import Server

IMAGE = "ghostswarm-test-sandbox:1"
CODE = "print(6 * 7)"
CALLS = 9


def has_image() -> bool:
    inspect = ["docker", "image", "inspect", IMAGE]
    return (
        bool(shutil.which("docker")) and not subprocess.run(inspect, capture_output=True).returncode
    )


def timed_ms(run: Callable[[], str]) -> float:
    start = time.monotonic()
    if (output := run()) != "42\n":
        raise RuntimeError(f"the code printed {output!r}")
    return 1000 * (time.monotonic() - start)


def one_round(binary: Path, model: Server) -> dict[str, float]:
    def docker_run() -> str:
        command = ["docker", "run", "--rm", "--network=none", IMAGE, "python3", "-c", CODE]
        return subprocess.check_output(command, text=True)

    with ghostswarm(binary, model, f'{NO_MEMORY}[sandbox]\nimage = "{IMAGE}"') as server:
        body = {"arguments": {"language": "python", "code": CODE}}

        def execute_code() -> str:
            return str(call(server, "/api/tools/execute_code", body).get("output"))

        timed_ms(execute_code)  # waits for the container
        pairs = [(timed_ms(execute_code), timed_ms(docker_run)) for _ in range(CALLS)]
    warm, cold = (statistics.median(times) for times in zip(*pairs, strict=True))
    return {
        "warm execute_code, ms": warm,
        "docker run, ms": cold,
        "execute_code, times faster": cold / warm,
    }
