"""Every promise at once, through kills, failing nodes, lost clients, reloads and lost containers.

GHOST_TEST_KILLS and GHOST_TEST_SEED make a longer run, or another. The seed fixes what each client
and each fault chooses, but not how they interleave.
"""

import collections
import contextlib
import os
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from chaos import EFFECTS, USERS, Storm, World, ending_of
from harness import as_key, until

KILLS = int(os.environ.get("GHOST_TEST_KILLS", "12"))
SEED = int(os.environ.get("GHOST_TEST_SEED", "1"))
CLIENTS = 3
DAILY_TOKENS = 3000 * KILLS
AT_REST = """runs_unfinished run_actors workers_busy assignments_queued calls_queued
node_calls_in_flight sandbox_calls_queued sandbox_containers{state="busy"}""".split()


def rage(storm):
    ghost = storm.ghost
    with ThreadPoolExecutor() as pool:
        clients = [pool.submit(storm.client, number) for number in range(CLIENTS)]
        try:
            for kill in range(KILLS + 1):
                if kill:
                    ghost.crash_and_restart()
                for _ in range(storm.chance.randrange(1, 5)):
                    time.sleep(storm.chance.uniform(0, 1))
                    storm.strike()
                if any(client.done() for client in clients):
                    break
        finally:
            storm.is_over.set()
    for client in clients:
        client.result()


def busy(ghost):
    lines = [
        line.removeprefix("ghostswarm_") for line in ghost.http.get("/metrics").text.split("\n")
    ]
    gauges = [line for line in lines if line.startswith(tuple(AT_REST))]
    assert all(any(line.startswith(name) for line in gauges) for name in AT_REST[:4])
    return [line for line in gauges if float(line.split()[-1])]


def counted(usage):
    return usage["total_tokens"] + usage["held_tokens"]


def open_files(ghost):
    """Of the data folder. Connections stay open on purpose, to be used again."""
    found = set()
    for link in Path(f"/proc/{ghost.process.pid}/fd").iterdir():
        with contextlib.suppress(OSError):
            found.add(link.readlink())
    return {path.name for path in found if path.is_relative_to(ghost.home.resolve())}


@pytest.mark.slow
def test_every_promise_holds_through_a_storm_of_faults(ghost, models, docker):
    world = World(SEED)
    storm = Storm(ghost, [models(world), models(world)], docker, SEED, DAILY_TOKENS)
    files_at_rest = open_files(ghost.serve(*storm.config()))
    rage(storm)
    world.fault_rate = 0

    def firings(schedule):
        return ghost.get("/api/runs", schedule_id=schedule)["data"]

    for schedule in storm.schedules:
        until(lambda schedule=schedule: firings(schedule), 120)
    until(lambda: storm.attend_to_paused(ghost.http) or not busy(ghost), 120)

    # Each acknowledged run has ended, once, and as it was first seen to.
    runs = {}
    for run_id in storm.accepted.keys() | storm.endings.keys():
        assert (events := ghost.events(run_id)), f"{storm.accepted.get(run_id)} is lost"
        *earlier, last = events
        assert last["type"] == "finished" and all(each["type"] != "finished" for each in earlier)
        runs[run_id] = run = last["run"]
        assert storm.endings.get(run_id, ending_of(run)) == ending_of(run)
    assert all(len(firings(schedule)) == 1 for schedule in storm.schedules)
    outcomes = collections.Counter(
        (run["kind"], (run["error"] or {}).get("code", run["status"])) for run in runs.values()
    )
    print(f"{KILLS} kills: {sorted(outcomes.items())}; refused: {dict(storm.refusals)}")
    print(f"{storm.top_ups} top-ups; usage: {ghost.get('/api/usage')['total']}")
    assert not {code for _, code in outcomes} & {"internal", "cannot_resume", "storage_failed"}
    assert {"chat", "swarm", "goal"} <= {kind for kind, code in outcomes if code == "done"}

    # No budget was passed, by the model's bills or by our own.
    for run_id, mark in storm.accepted.items():
        if "-job-" in mark:
            run = runs[run_id]
            assert world.billed[mark] <= counted(run["usage"]) <= run["budget"]["tokens"], run
    days = ghost.get("/api/usage", as_key("capped"), group_by="day")["data"]
    assert all(counted(day) <= DAILY_TOKENS for day in days)
    billed = sum(tokens for mark, tokens in world.billed.items() if mark.startswith("capped"))
    assert 0 < billed <= DAILY_TOKENS * len(days)

    # No side effect ran twice.
    effects = collections.Counter()
    for user in USERS:
        log = ghost.http.get(f"/api/files/{EFFECTS}", params={"user": user}, headers=as_key("free"))
        effects.update(log.text.split() if log.is_success else [])
    assert set(effects.values()) == {1}, effects

    # Nothing is left.
    until(lambda: open_files(ghost) <= files_at_rest)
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
