"""Measures how a batch's time and peak memory grow with its rows."""

import contextlib
import http.client
import json
import time
from pathlib import Path

from server import NO_MEMORY, NO_SANDBOX, call, ghostswarm
from upstream import API_KEY, HOST, Server, mock_model

SIZE_FACTOR = 10
TICKET = (
    "Classify ticket {}: my card shows two payments for one order, and the tracking page has said "
    "'label created' for six days. Please refund one and tell me where the parcel is."
)


def _peak_megabytes(server: Server) -> float:
    status = Path(f"/proc/{server.pid}/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) / 1024


def _results(server: Server, batch: str) -> list[str]:
    """The ids of the rows that are done, in the order of the results."""
    with contextlib.closing(http.client.HTTPConnection(HOST, server.port, timeout=600)) as client:
        headers = {"Authorization": f"Bearer {API_KEY}"}
        client.request("GET", f"/api/swarm/batches/{batch}/results", headers=headers)
        results = map(json.loads, client.getresponse())
        return [result["row_id"] for result in results if result["status"] == "done"]


def _measure(binary: Path, model: Server, count: int) -> tuple[float, float]:
    """Returns a new server's seconds and peak megabytes, from the request to the last result."""
    rows = [{"id": f"T-{n}", "task": TICKET.format(n)} for n in range(count)]
    body = json.dumps({"rows": rows, "budget": {"tokens": 10**9}, "wait": True}).encode()
    with ghostswarm(binary, model, NO_SANDBOX + NO_MEMORY) as server:
        start = time.monotonic()
        done = _results(server, call(server, "/api/swarm/batches", body)["id"])
        seconds = time.monotonic() - start
        if done != [row["id"] for row in rows]:
            raise RuntimeError(f"{len(done)} of {count} rows are done, or their order is wrong")
        return seconds, _peak_megabytes(server)


def one_round(binary: Path, rows: int) -> dict[str, float]:
    many = rows * SIZE_FACTOR
    with mock_model() as model:
        (short, small), (long, large) = (_measure(binary, model, count) for count in (rows, many))
    return {
        f"batch of {rows:,} rows, s": short,
        f"batch of {many:,} rows, s": long,
        "time of the large batch over the small one's": long / short,
        f"batch of {rows:,} rows, peak MB": small,
        f"batch of {many:,} rows, peak MB": large,
        "memory of the large batch over the small one's": large / small,
    }
