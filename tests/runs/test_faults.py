"""The server's guarantees hold through kills, failing nodes, disconnects and lost containers.

GHOST_TEST_KILLS sets the length of the run. GHOST_TEST_SEED fixes the choices of each client
and each fault, but not how they interleave.
"""

import collections
import contextlib
import os
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from chaos import EFFECTS, USERS, BillingModel, Chaos, outcome_of
from harness import as_key, until

KILLS = int(os.environ.get("GHOST_TEST_KILLS", "12"))
SEED = int(os.environ.get("GHOST_TEST_SEED", "1"))
CLIENTS = 3
DAILY_TOKENS = 3000 * KILLS
IDLE_GAUGES = """runs_unfinished run_actors workers_busy assignments_queued calls_queued
node_calls_in_flight sandbox_calls_queued sandbox_containers{state="busy"}""".split()


def inject_faults(chaos):
    ghost = chaos.ghost
    with ThreadPoolExecutor() as pool:
        clients = [pool.submit(chaos.client, number) for number in range(CLIENTS)]
        try:
            for kill in range(KILLS + 1):
                if kill:
                    ghost.crash_and_restart()
                for _ in range(chaos.rng.randrange(1, 5)):
                    time.sleep(chaos.rng.uniform(0, 1))
                    chaos.inject_minor_fault()
                if any(client.done() for client in clients):
                    break
        finally:
            chaos.is_over.set()
    for client in clients:
        client.result()


def busy(ghost):
    lines = [
        line.removeprefix("ghostswarm_") for line in ghost.http.get("/metrics").text.split("\n")
    ]
    gauges = [line for line in lines if line.startswith(tuple(IDLE_GAUGES))]
    assert all(any(line.startswith(name) for line in gauges) for name in IDLE_GAUGES[:4])
    return [line for line in gauges if float(line.split()[-1])]


def counted(usage):
    return usage["total_tokens"] + usage["held_tokens"]


def open_files(ghost):
    """Returns the server's open files in the data folder. Pooled sockets do not count."""
    found = set()
    for link in Path(f"/proc/{ghost.process.pid}/fd").iterdir():
        with contextlib.suppress(OSError):
            found.add(link.readlink())
    return {path.name for path in found if path.is_relative_to(ghost.home.resolve())}


@pytest.mark.slow
def test_all_guarantees_hold_under_random_faults(ghost, models, docker):
    billing_model = BillingModel(SEED)
    chaos = Chaos(ghost, [models(billing_model), models(billing_model)], docker, SEED, DAILY_TOKENS)
    idle_files = open_files(ghost.serve(*chaos.config()))
    inject_faults(chaos)
    billing_model.fault_rate = 0

    def firings(schedule):
        return ghost.get("/api/runs", schedule_id=schedule)["data"]

    for schedule in chaos.schedules:
        until(lambda schedule=schedule: firings(schedule), 120)
    until(lambda: chaos.resume_or_cancel_paused(ghost.http) or not busy(ghost), 120)

    # Each acknowledged run has ended exactly once, with the outcome that a client first saw.
    runs = {}
    for run_id in chaos.accepted.keys() | chaos.endings.keys():
        assert (events := ghost.events(run_id)), f"{chaos.accepted.get(run_id)} is lost"
        *earlier, last = events
        assert last["type"] == "finished" and all(each["type"] != "finished" for each in earlier)
        runs[run_id] = run = last["run"]
        assert chaos.endings.get(run_id, outcome_of(run)) == outcome_of(run)
    assert all(len(firings(schedule)) == 1 for schedule in chaos.schedules)
    outcomes = collections.Counter(
        (run["kind"], (run["error"] or {}).get("code", run["status"])) for run in runs.values()
    )
    print(f"{KILLS} kills: {sorted(outcomes.items())}; refused: {dict(chaos.refusals)}")
    print(f"{chaos.top_ups} top-ups; usage: {ghost.get('/api/usage')['total']}")
    assert not {code for _, code in outcomes} & {"internal", "cannot_resume", "storage_failed"}
    assert {"chat", "swarm", "goal"} <= {kind for kind, code in outcomes if code == "done"}

    # No budget was exceeded, by the model's bills or by the server's own count.
    for run_id, mark in chaos.accepted.items():
        if "-job-" in mark:
            run = runs[run_id]
            assert billing_model.billed[mark] <= counted(run["usage"]) <= run["budget"]["tokens"], (
                run
            )
    days = ghost.get("/api/usage", as_key("capped"), group_by="day")["data"]
    assert all(counted(day) <= DAILY_TOKENS for day in days)
    billed = sum(
        tokens for mark, tokens in billing_model.billed.items() if mark.startswith("capped")
    )
    assert 0 < billed <= DAILY_TOKENS * len(days)

    # No side effect ran twice.
    effects = collections.Counter()
    for user in USERS:
        log = ghost.http.get(f"/api/files/{EFFECTS}", params={"user": user}, headers=as_key("free"))
        effects.update(log.text.split() if log.is_success else [])
    assert set(effects.values()) == {1}, effects

    # No open file, container, unfinished run or reservation is left.
    until(lambda: open_files(ghost) <= idle_files)
    assert ghost.stop() == 0 and not docker()
    with contextlib.closing(sqlite3.connect(ghost.home / "ghostswarm.db")) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        for query in [
            "PRAGMA foreign_key_check",
            "SELECT id, kind FROM runs WHERE ended_at IS NULL",
            "SELECT run FROM reservations",
            "SELECT title FROM runs WHERE parent IS NULL AND title GLOB '*-job-*'"
            " GROUP BY title HAVING count(*) > 1",
        ]:
            assert database.execute(query).fetchall() == [], query
