"""A crash costs only the calls in flight."""

import contextlib
import itertools
import random
import signal
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import ROOT, error_of, node, table, until, user
from scripted import HANG, Gate, Response, delta, in_turn, say, vote

AT_ONCE = 3


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.slow
def test_a_job_killed_at_random_points_ends_with_20_votes_and_repeats_only_calls_in_flight(
    ghost, model, seed
):
    rng, count = random.Random(seed), itertools.count()

    def script(_):
        time.sleep(rng.uniform(0, 0.04))
        return say(f"Reply {next(count)}.\nFinal answer: 42")

    model.script = script
    job = ghost.serve(node(model, max_concurrent=AT_ONCE)).job(samples=20, stop="never")
    kills = sorted(random.Random(seed).sample(range(20), 4))
    for calls in kills:
        until(lambda calls=calls: len(model.calls) >= calls)
        time.sleep(rng.uniform(0, 0.01))
        ghost.crash_and_restart()

    events = ghost.events(job["id"])
    run, workers = events[-1]["run"], ghost.get("/api/runs", parent=job["id"])["data"]
    assert run["votes"] == [{"answer": "42", "count": 20}]
    assert len({worker["text"] for worker in workers}) == len(workers) == 20
    assert [event["sample"] for event in events if event["type"] == "vote"] == list(range(1, 21))
    assert len(model.calls) <= run["usage"]["calls"] <= 20 + AT_ONCE * len(kills)
    assert run["usage"] == ghost.get("/api/usage")["total"]


def test_a_replay_reaches_the_same_decision_without_paying_for_finished_calls(ghost, model):
    model.script = in_turn(vote("a"), vote("b"), vote("a"), vote("a"), Response([HANG]))
    job = ghost.serve(node(model, max_concurrent=1)).job()
    until(lambda: len(model.calls) == 5)
    model.script = vote("a")
    ghost.crash_and_restart()
    assert [vote["count"] for vote in ghost.ended(job["id"])["votes"]] == [4, 1]
    assert len(model.calls) == 6


def test_sigterm_lets_calls_in_flight_end_and_leaves_the_rest_to_resume(ghost, model):
    model.script = gate = Gate(vote(42))
    ghost.serve(node(model, max_concurrent=3), table("[server]", drain="30s"))
    with ThreadPoolExecutor() as pool:
        chat = pool.submit(ghost.answer)
        until(lambda: model.waiting == 1)
        waiting = pool.submit(ghost.submit, samples=10, stop="never", wait=True)
        until(lambda: model.waiting == 3)
        ghost.process.send_signal(signal.SIGTERM)
        until(lambda: ghost.submit(budget={"tokens": 0}).status_code == 503)
        gate.release()
        assert chat.result().endswith("42")
        assert "next start" in error_of(waiting.result(), 503)["message"]
    assert ghost.process.wait(20) == 0 and len(model.calls) == 3

    run = ghost.serve().ended(waiting.result().headers["X-Ghost-Run"])
    assert (run["samples_used"], run["usage"]["total_tokens"], len(model.calls)) == (10, 150, 11)


def test_a_call_that_outlasts_the_drain_is_charged_what_it_used_and_made_again(ghost, model):
    model.script = in_turn(Response([HANG]), vote(42))
    job = ghost.serve(node(model), table("[server]", drain="100ms")).job(samples=1)
    until(lambda: model.calls)
    assert ghost.stop() == 0
    run = ghost.serve().ended(job["id"])
    assert (run["answer"], run["usage"]["calls"]) == ("42", 2)
    assert run["usage"]["total_tokens"] < 150


def test_a_run_of_a_newer_logic_version_starts_again_rather_than_guess(ghost, model):
    model.script = in_turn(vote("old"), Response([HANG]))
    job = ghost.serve(node(model, max_concurrent=1)).job()
    until(lambda: ghost.get(f"/api/runs/{job['id']}")["usage"]["calls"] and len(model.calls) == 2)
    ghost.stop(signal.SIGKILL)
    with contextlib.closing(sqlite3.connect(ghost.home / "ghostswarm.db")) as db, db:
        db.execute("UPDATE runs SET version = 99 WHERE parent IS NULL")
    model.script = vote("new")
    assert ghost.serve().ended(job["id"])["votes"] == [{"answer": "new", "count": 3}]


def test_a_second_server_and_a_newer_or_damaged_database_are_refused(ghost, model):
    second = ghost.serve(node(model)).run("serve")
    assert second.returncode == 1 and "another server" in second.stderr
    ghost.stop()

    path = ghost.home / "ghostswarm.db"
    database = sqlite3.connect(path)
    database.execute("PRAGMA user_version = 999")
    database.close()
    for contents, cause in [
        (path.read_bytes(), "upgrade ghostswarm"),
        (b"x" * 9000, "not a database"),
    ]:
        path.write_bytes(contents)
        refused = ghost.run("serve")
        assert refused.returncode == 1 and cause in refused.stderr
        assert cause in ghost.run("doctor").stdout and path.read_bytes() == contents


def test_a_database_of_the_oldest_released_format_is_migrated(ghost, model):
    schema = (ROOT / "crates/store/src/migrations/009_schema.sql").read_text()
    if sqlite3.sqlite_version_info < (3, 42):  # An older SQLite rejects this FTS5 option.
        schema = "\n".join(line for line in schema.splitlines() if "secure-delete" not in line)
    with contextlib.closing(sqlite3.connect(ghost.home / "ghostswarm.db")) as db:
        db.executescript(schema)
        db.executescript(
            """PRAGMA user_version = 9;
            INSERT INTO runs (id, kind, version, key, user, status, resumable, created_at, ended_at,
                              budget, output)
            VALUES ('run_1', 'chat', 1, 'admin', '', 'done', 0, 0, 1, '{}',
                    '{"text": "Old", "finish_reason": "stop"}');"""
        )
    ghost.serve(node(model)).tell("I keep bees")
    assert (ghost.get("/api/runs/run_1")["text"], ghost.recalled("bees")) == (
        "Old",
        ["I keep bees"],
    )


def test_forgetting_that_a_crash_cut_short_is_finished_at_the_next_start(ghost, model):
    ghost.serve(node(model)).tell("I keep bees", user="ann")
    ghost.tell("I keep goats")
    ghost.upload("half.txt", b"Half there")
    ghost.stop()
    with contextlib.closing(sqlite3.connect(ghost.home / "ghostswarm.db")) as db:
        db.execute("UPDATE owners SET key = NULL, user = NULL WHERE user = 'ann'")
        db.execute("UPDATE threads SET whole = 0 WHERE is_document")
        db.commit()
        ghost.serve()
        until(lambda: db.execute("SELECT text FROM memories").fetchall() == [("I keep goats",)])


def test_a_stream_names_its_run_only_once_that_is_on_disk(ghost, model):
    model.script = Response([delta(content="Hi"), HANG])
    body = {"messages": user("Hello"), "stream": True, "ghost": {"memory": False}}
    ghost.serve(node(model))
    for _ in range(5):
        with ghost.http.stream("POST", "/v1/chat/completions", json=body) as response:
            ghost.crash_and_restart()
        run = ghost.get(f"/api/runs/{response.headers['X-Ghost-Run']}")
        assert run["error"]["code"] == "interrupted"


def test_a_call_that_a_crash_left_unsettled_is_held_though_its_run_has_ended(ghost, model):
    model.script = vote("42")
    job = ghost.serve(node(model)).job(samples=1, wait=True)
    ghost.stop()
    with contextlib.closing(sqlite3.connect(ghost.home / "ghostswarm.db")) as db, db:
        call = "SELECT id, 1, date(), 'scripted', 600, 400, 0, 0 FROM runs WHERE parent = ?"
        db.execute(f"INSERT INTO reservations {call}", [job["id"]])
    for _ in range(2):
        usage = ghost.serve().get(f"/api/runs/{job['id']}")["usage"]
        assert (usage["total_tokens"], usage["held_tokens"]) == (job["usage"]["total_tokens"], 1000)
        ghost.stop()
