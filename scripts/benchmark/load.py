"""Load on a server over keep-alive connections, and the CPU time that it costs. Linux only."""

import asyncio
import contextlib
import json
import math
import os
import time
import uuid
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from upstream import API_KEY, HOST, Server, requests_served

MAX_REQUESTS = 200_000
GRACE_SECONDS = 60

Body = Mapping[str, Any] | Callable[[], Mapping[str, Any]]


def _tree(pid: int) -> list[list[str]]:
    """The /proc/PID/stat fields, from the third on, of `pid` and its descendants."""
    stats: dict[int, list[str]] = {}
    for path in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            stats[int(path.parent.name)] = path.read_text().rpartition(")")[2].split()
    members = [pid]
    for member in members:
        members.extend(child for child, stat in stats.items() if int(stat[1]) == member)
    return [stats[member] for member in members]


def cpu_seconds(pid: int) -> float:
    """User and system time of a process tree, reaped children included (10 ms ticks)."""
    ticks = sum(int(field) for stat in _tree(pid) for field in stat[11:15])
    return ticks / os.sysconf("SC_CLK_TCK")


def rss_mb(pid: int) -> float:
    """Resident memory of a process tree in MiB; shared pages count once per process."""
    return sum(int(stat[21]) for stat in _tree(pid)) * os.sysconf("SC_PAGE_SIZE") / 2**20


def anonymous_mb(pid: int) -> float:
    """The part of one process's resident memory that no file backs, in MiB."""
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition("RssAnon:")[2].split()[0]) / 1024


def chat_body() -> dict[str, Any]:
    """A one-message chat request from a user who has not been seen before."""
    messages = [{"role": "user", "content": "What is six times seven?"}]
    return {"messages": messages, "user": uuid.uuid4().hex}


@dataclass(frozen=True)
class Load:
    latencies: list[float]  # seconds, ascending
    seconds: float

    @property
    def count(self) -> int:
        return len(self.latencies)

    @property
    def per_second(self) -> float:
        return self.count / self.seconds

    def percentile_ms(self, percent: float) -> float:
        return 1000 * self.latencies[max(0, math.ceil(self.count * percent / 100) - 1)]


def message(head: str, body: Mapping[str, Any]) -> bytes:
    payload = json.dumps(body).encode()
    head += f"\r\nContent-Type: application/json\r\nContent-Length: {len(payload)}\r\n\r\n"
    return head.encode() + payload


def request(path: str, body: Mapping[str, Any]) -> bytes:
    return message(f"POST {path} HTTP/1.1\r\nHost: {HOST}\r\nAuthorization: Bearer {API_KEY}", body)


async def read_message(reader: asyncio.StreamReader) -> tuple[bytes, bytes]:
    """Read one HTTP/1.1 message; return its first line and its body."""
    first, *lines = (await reader.readuntil(b"\r\n\r\n")).lower().split(b"\r\n")
    headers = {name: value.strip() for name, _, value in (x.partition(b":") for x in lines)}
    if headers.get(b"transfer-encoding") != b"chunked":
        return first, await reader.readexactly(int(headers.get(b"content-length", 0)))
    body = b""
    while size := int(await reader.readline(), 16):
        body += (await reader.readexactly(size + 2))[:-2]
    await reader.readline()
    return first, body


def _check(status_line: bytes, reply: bytes) -> None:
    """Require 200 and "42", in a completion's text or a job's answer: an id may hold a 42."""
    if status_line.split()[1] == b"200":
        result = json.loads(reply)
        if "42" in (result.get("answer") or result["choices"][0]["message"]["content"]):
            return
    raise RuntimeError(f"bad reply: {status_line!r} {reply[:500]!r}")


async def drive_async(
    url: str,
    body: Body,
    requests: int,
    concurrency: int,
    seconds: float = 30,
) -> Load:
    """`drive`, for a caller that already has an event loop."""
    target = urlsplit(url)
    request_numbers = iter(range(requests))
    latencies: list[float] = []
    started = time.monotonic()

    async def connection() -> None:
        reader, writer = await asyncio.open_connection(target.hostname, target.port)
        with contextlib.closing(writer):
            for _ in request_numbers:
                payload = request(target.path, body() if callable(body) else body)
                sent = time.monotonic()
                writer.write(payload)
                reply = await read_message(reader)
                received = time.monotonic()
                _check(*reply)
                latencies.append(received - sent)
                if received - started > seconds:
                    break

    async with asyncio.timeout(seconds + GRACE_SECONDS):
        await asyncio.gather(*(connection() for _ in range(concurrency)))
    return Load(sorted(latencies), time.monotonic() - started)


def drive(
    url: str,
    body: Body,
    requests: int,
    concurrency: int,
    seconds: float = 30,
) -> Load:
    """POST over keep-alive connections until `requests` are done or `seconds` have passed.

    `body` is a JSON object, or a function that makes one per request. Raises unless
    every reply is a 200 that says "42".
    """
    return asyncio.run(drive_async(url, body, requests, concurrency, seconds))


@dataclass(frozen=True)
class Cost:
    cpu_ms: float  # per request
    model_calls: float  # per request, as the mock model counted them
    load: Load


def cost(
    server: Server,
    model: Server,
    path: str,
    body: Body,
    concurrency: int,
    seconds: float,
) -> Cost:
    """Load `server` for `seconds` and divide what it spent by the requests it answered."""
    calls, cpu = requests_served(model), cpu_seconds(server.pid)
    load = drive(server.url + path, body, MAX_REQUESTS, concurrency, seconds)
    time.sleep(0.2)  # work deferred until after the reply counts too
    cpu, calls = cpu_seconds(server.pid) - cpu, requests_served(model) - calls - 1
    return Cost(1000 * cpu / load.count, calls / load.count, load)


def checked_cost(
    model: Server, seconds: float, server: Server, path: str, body: Body, at_once: int, calls: int
) -> Cost:
    """Returns the cost after a warm-up. Raises unless each request made `calls` model calls."""
    drive(server.url + path, body, 100, at_once, seconds=1)
    result = cost(server, model, path, body, at_once, seconds)
    if result.model_calls != calls:
        raise RuntimeError(f"{path}: {result.model_calls} model calls a request, not {calls}")
    return result
