"""Deleting old runs according to `server.keep_runs`."""

import contextlib
import signal
import sqlite3
from datetime import datetime, timedelta

import pytest
from autonomy import complete, created, verified
from harness import as_key, error_of, key, node, table, until, user
from scripted import HANG, Response, by_turn, calling, refuse, say, vote

SHORT_RETENTION = table("[server]", keep_runs="1s")


def sql(ghost, statement, *values):
    with contextlib.closing(sqlite3.connect(ghost.home / "ghostswarm.db")) as db, db:
        return db.execute(statement, values).fetchall()


def is_gone(ghost, run_id):
    return ghost.http.get(f"/api/runs/{run_id}").status_code == 404


def wait_for_pruning(ghost):
    """Starts a run and waits until it is pruned, by when all older runs have been considered."""
    marker = ghost.http.post("/api/tools/system_info", json={}).headers["X-Ghost-Run"]
    until(lambda: is_gone(ghost, marker))


@pytest.mark.slow
def test_old_runs_are_deleted_whole_and_totals_memory_and_files_stay(ghost, personal, model):
    tables = node(model, usd_per_million={"input": 1000, "output": 1000}), key("bob", total_usd=1)
    ghost.serve(*tables).put("own.txt", "mine")
    model.script = say("Noted", usage=(990, 10))
    ghost.answer("I keep bees", headers=as_key("bob"))
    model.script = by_turn(calling(("write_file", {"path": "a", "content": "x"})), vote(1))
    ghost.job(samples=2, tools=["write_file"], files={"b": "y"}, wait=True)
    model.script, rows = vote(1), [{"id": n, "task": "1?"} for n in range(110)]
    ghost.post("/api/swarm/batches", rows=rows, job={"samples": 1}, wait=True)
    usage = ghost.get("/api/usage")
    until(lambda: len(list(ghost.home.glob("workspaces/*/*"))) == 2)

    ghost.reconfigure(*tables, SHORT_RETENTION)
    for name in ["runs", "steps", "events", "batch_rows", "messages"]:
        until(lambda name=name: sql(ghost, f"SELECT count(*) FROM {name}") == [(0,)])
    assert "ghostswarm_runs_pruned_total 3" in ghost.http.get("/metrics").text
    assert [path.name for path in ghost.home.glob("workspaces/*/*")] == ["own"]
    ghost.crash_and_restart()
    assert ghost.get("/api/usage") == usage and ghost.files() == ["own.txt"]
    assert "I keep bees" in ghost.recalled("bees", headers=as_key("bob"))
    assert error_of(ghost.chat(headers=as_key("bob")), 429)["code"] == "budget_exceeded"


@pytest.mark.slow
def test_runs_stay_unless_a_time_is_set_and_then_show_when_they_expire(ghost, model):
    (ghost.home / "retention.since").write_text("2020-01-01T00:00:00Z 2592000")
    old = ghost.serve(node(model)).job(wait=True)["id"]
    ghost.stop()
    sql(ghost, "UPDATE runs SET ended_at = 1")
    schedule = created(ghost.serve(), "/api/schedules", every="1s", prompt="Hi")
    until(lambda: len(ghost.get("/api/runs", schedule_id=schedule["id"])["data"]) >= 3)
    assert "expires_at" not in ghost.get(f"/api/runs/{old}")

    ghost.stop()
    job = ghost.serve(node(model), table("[server]", keep_runs="10d")).job(wait=True)
    ended, expires = (datetime.fromisoformat(job[name]) for name in ("ended_at", "expires_at"))
    assert expires - ended == timedelta(days=10)
    assert ghost.ended(job["id"])["expires_at"] == job["expires_at"]
    listed = {run["id"]: run for run in ghost.get("/api/swarm/jobs")["data"]}
    assert expires - datetime.fromisoformat(listed[old]["expires_at"]) < timedelta(minutes=1)


def test_a_conversations_messages_stay_while_a_kept_run_refers_to_them(ghost, model):
    ghost.serve(node(model)).answer("First")
    history = [*user("First"), {"role": "assistant", "content": "Hi"}]
    ghost.answer(messages=history + user("A dead end"))
    recent = ghost.chat(messages=history + user("Second")).headers["X-Ghost-Run"]
    sql(ghost, "UPDATE runs SET ended_at = ended_at + 3600000 WHERE id = ?", recent)
    ghost.reconfigure(node(model), SHORT_RETENTION)
    until(lambda: sql(ghost, "SELECT count(*) FROM messages") == [(4,)])
    said = [message["content"] for message in ghost.get(f"/api/runs/{recent}/messages")["data"]]
    assert said == ["First", "Hi", "Second", "Hi"]


@pytest.mark.slow
def test_a_run_stays_for_as_long_as_something_needs_it(ghost, model, models):
    hook = models()
    hook.close()
    allowed = table("[web]", allow_hosts=[f"127.0.0.1:{hook.server_port}"])
    tables = node(model), allowed, table("[tools]", approve=["list_files"])
    ghost.serve(*tables)
    model.script = by_turn(calling(("list_files", {})), vote(1))
    waiting = ghost.job(samples=1, tools=["list_files"])
    (approval,) = until(lambda: ghost.get("/api/approvals")["data"])
    model.script = vote(1)
    unannounced = ghost.job(samples=1, webhook=hook.url, wait=True)
    schedule = "/api/schedules/" + created(ghost, "/api/schedules", every="30d", prompt="Hi")["id"]
    earlier, fired = (ghost.post(f"{schedule}/run", wait=True) for _ in range(2))
    model.script = verified(complete())
    project = created(ghost, "/api/projects", name="Launch", tasks=[{"title": "a"}])
    advanced = ghost.post(f"/api/projects/{project['id']}/advance", wait=True)
    model.script = refuse(400, "no")
    ghost.tell("I keep bees.", "I keep bees.", user="ann", conversation="one")
    ghost.tell("I keep bees.", user="ann", conversation="two")
    slept = ghost.post("/api/circadian/sleep", user="ann", wait=True)
    assert slept["changes"], "so there is something to undo"

    model.script = vote(1)
    ghost.reconfigure(*tables, SHORT_RETENTION)
    wait_for_pruning(ghost)
    assert is_gone(ghost, earlier["id"])
    needed = [waiting, unannounced, fired, advanced, slept]
    assert [run["kind"] for run in needed if is_gone(ghost, run["id"])] == []

    ghost.post(f"/api/approvals/{approval['id']}", approve=True)
    assert ghost.post(f"/api/circadian/sleeps/{slept['id']}/undo")["undone_at"]
    ghost.http.delete(schedule), ghost.http.delete(f"/api/projects/{project['id']}")
    sql(ghost, "UPDATE deliveries SET attempts = 35")
    until(lambda: all(is_gone(ghost, run["id"]) for run in needed), 60)


@pytest.mark.slow
def test_no_run_counts_as_older_than_its_folders_first_start_with_retention(ghost, model):
    ghost.serve(node(model), table("[server]", keep_runs="30d")).stop()
    (ghost.home / "retention.since").unlink()
    columns = "id, kind, version, key, user, status, resumable, created_at, ended_at, budget"
    row = "'run_0', 'chat', 1, 'admin', '', 'cancelled', 0, 0, 1, '{}'"
    sql(ghost, f"INSERT INTO runs ({columns}) VALUES ({row})")
    schedule = created(ghost.serve(), "/api/schedules", every="1s", prompt="Hi")
    until(lambda: len(ghost.get("/api/runs", schedule_id=schedule["id"])["data"]) >= 3)
    assert not is_gone(ghost, "run_0")

    ghost.stop()
    (ghost.home / "retention.since").write_text("2020-01-01T00:00:00Z")
    ghost.serve()
    until(lambda: is_gone(ghost, "run_0"))
    assert len(ghost.get("/api/runs")["data"]) >= 3


@pytest.mark.slow
def test_a_newly_set_retention_time_counts_from_when_it_was_set(ghost, model):
    since, month = ghost.home / "retention.since", table("[server]", keep_runs="30d")
    since.write_text("2020-01-01T00:00:00Z")
    old = ghost.serve(node(model), table("[server]", keep_runs="forever")).job(wait=True)["id"]
    ghost.stop()
    sql(ghost, "UPDATE runs SET ended_at = 1")
    schedule = created(ghost.serve(node(model), month), "/api/schedules", every="1s", prompt="Hi")
    until(lambda: len(ghost.get("/api/runs", schedule_id=schedule["id"])["data"]) >= 3)
    assert not is_gone(ghost, old) and not since.read_text().startswith("2020")


def test_a_batch_command_whose_run_has_expired_keeps_to_its_new_budget(ghost, model, tmp_path):
    model.script = vote(1)
    (rows := tmp_path / "rows.csv").write_text("task\none\ntwo\n")
    ghost.serve(node(model), SHORT_RETENTION)
    assert ghost.run("batch", str(rows), "--budget-tokens", "1000000").returncode == 0
    until(lambda: sql(ghost, "SELECT count(*) FROM runs") == [(0,)])
    paid = len(model.calls)
    again = ghost.run("batch", str(rows), "--budget-tokens", "10")
    assert "no longer kept" in again.stderr and len(model.calls) == paid


def test_the_workspaces_of_a_job_that_could_not_resume_are_deleted_with_it(ghost, model):
    model.script = Response([HANG])
    ghost.serve(node(model)).job(samples=1, tools=["read_file"], files={"a": "x"})
    until(lambda: model.calls)
    ghost.stop(signal.SIGKILL)
    sql(ghost, """UPDATE steps SET result = '{"swarm": 1}' WHERE path = 'work'""")
    ghost.serve(node(model), SHORT_RETENTION)
    until(lambda: sql(ghost, "SELECT count(*) FROM runs") == [(0,)])
    assert list(ghost.home.glob("workspaces/*/*")) == []
