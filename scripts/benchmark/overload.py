"""What clients see at ten times the load that the nodes can serve, and after it."""

import asyncio
import contextlib
from pathlib import Path

from jobs import scripted_model
from load import Load, chat_body, read_message, request
from server import with_slots
from upstream import ANSWER, CHAT_PATH, HOST

SLOTS, CALL_SECONDS = 8, 0.2
CAPACITY = round(SLOTS / CALL_SECONDS)
TIMES, SECONDS = 10, 10


async def _slow(_: str) -> tuple[str, int]:
    await asyncio.sleep(CALL_SECONDS)
    return ANSWER, 6


async def _chat(port: int, delay: float) -> tuple[int, float]:
    """Sends a chat after `delay`, and returns its status and the seconds that it took."""
    await asyncio.sleep(delay)
    clock = asyncio.get_running_loop().time
    start = clock()
    reader, writer = await asyncio.open_connection(HOST, port)
    with contextlib.closing(writer):
        writer.write(request(CHAT_PATH, chat_body()))
        status, _ = await read_message(reader)
    return int(status.split()[1]), clock() - start


async def _measure(binary: Path) -> dict[str, float]:
    rate, clock = TIMES * CAPACITY, asyncio.get_running_loop().time
    async with scripted_model(_slow) as url, asyncio.timeout(120):
        with with_slots(binary, url, SLOTS, f"[server]\nmax_runs = {CAPACITY}\n") as server:
            before, start = await _chat(server.port, 0), clock()
            flood = (_chat(server.port, at / rate) for at in range(rate * SECONDS))
            replies, seconds = await asyncio.gather(*flood), clock() - start
            after = await _chat(server.port, 0)
    if {status for status, _ in replies} != {200, 429} or {before[0], after[0]} != {200}:
        raise RuntimeError("overload was met with more than answers and 429s, or did not pass")
    answered, refused = (
        Load(sorted(took for status, took in replies if status == wanted), seconds)
        for wanted in (200, 429)
    )
    return {
        "overload: a refusal, median ms": refused.percentile_ms(50),
        "overload: a refusal, 99th percentile ms": refused.percentile_ms(99),
        "overload: answers, as a share of the node's capacity": answered.per_second / CAPACITY,
        "overload: a chat after it over one before": after[1] / before[1],
    }


def one_round(binary: Path) -> dict[str, float]:
    return asyncio.run(_measure(binary))
