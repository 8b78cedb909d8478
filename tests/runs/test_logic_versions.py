"""A run that a new version cannot replay starts again, unless that could repeat a side effect."""

import contextlib
import hashlib
import json
import signal
import sqlite3

import pytest
from harness import asked, node, table, until
from scripted import HANG, Response, by_turn, calling, in_turn, vote

BATCHES = "/api/swarm/batches"
STALL = Response([HANG])
WRITE = ("write_file", {"path": "a.txt", "content": "old"})


def query(ghost, sql):
    with contextlib.closing(sqlite3.connect(ghost.home / "ghostswarm.db")) as db, db:
        return db.execute(sql).fetchall()


def crash_and_outdate(ghost, which="parent IS NULL"):
    """Kills the server, and marks the matching runs as started by an older version."""
    ghost.stop(signal.SIGKILL)
    query(ghost, f"UPDATE runs SET version = 0 WHERE {which}")


def until_workers_are_done(ghost, count):
    done = "SELECT count(*) FROM runs WHERE kind = 'worker' AND status = 'done'"
    until(lambda: query(ghost, done) == [(count,)])


def half_done_job(ghost, model, **fields):
    """Starts a job of four samples, of which two vote for `old` and the third stalls."""
    model.script = in_turn(vote("old"), vote("old"), STALL)
    job = ghost.serve(node(model, max_concurrent=1)).job(samples=4, stop="never", **fields)
    until(lambda: len(model.calls) == 3)
    votes = "SELECT count(*) FROM events WHERE json_extract(body, '$.type') = 'vote'"
    until(lambda: query(ghost, votes) == [(2,)])
    return job


def restarts(events):
    return sum(e["type"] == "warning" and "starts again" in e["message"] for e in events)


def test_a_job_starts_again_without_its_old_votes_and_keeps_its_usage_and_events(ghost, model):
    job = half_done_job(ghost, model)
    crash_and_outdate(ghost)
    model.script = vote("new")
    events = ghost.serve().events(job["id"])
    run, workers = events[-1]["run"], ghost.get("/api/runs", parent=job["id"])["data"]

    assert run["votes"] == [{"answer": "new", "count": 4}]
    assert [worker["usage"]["calls"] for worker in workers] == [1] * 4
    assert run["usage"]["calls"] == len(model.calls) == 7
    assert run["usage"] == ghost.get("/api/usage")["total"]

    assert [event["seq"] for event in events] == list(range(1, len(events) + 1))
    assert [e["answer"] for e in events if e["type"] == "vote"] == ["old"] * 2 + ["new"] * 4
    assert [e["attempt"] for e in events if e["type"] == "started"] == [1, 2]
    assert restarts(events) == 1


def test_a_job_that_starts_again_has_only_what_is_left_of_its_budget(ghost, model):
    job = half_done_job(ghost, model, budget={"tokens": 1_000_000})
    crash_and_outdate(ghost)
    query(ghost, "UPDATE runs SET prompt_tokens = 1000000 WHERE parent IS NULL")
    model.script = vote("new")
    ghost.serve()
    error = until(lambda: ghost.get(f"/api/runs/{job['id']}")["error"])
    assert (error["code"], len(model.calls)) == ("budget_exceeded", 3)


def test_a_crash_after_the_restart_resumes_the_new_attempt(ghost, model):
    job = half_done_job(ghost, model)
    crash_and_outdate(ghost)
    model.script = in_turn(vote("new"), STALL)
    ghost.serve()
    until(lambda: len(model.calls) == 5)
    until_workers_are_done(ghost, 1)
    model.script = vote("last")
    ghost.crash_and_restart()
    events = ghost.events(job["id"])
    votes = {count["answer"]: count["count"] for count in events[-1]["run"]["votes"]}
    assert (votes, restarts(events), len(model.calls)) == ({"new": 1, "last": 3}, 1, 8)


def test_outdated_workers_start_again_while_their_job_keeps_its_votes(ghost, model):
    job = half_done_job(ghost, model)
    crash_and_outdate(ghost, "kind = 'worker'")
    model.script = vote("new")
    events = ghost.serve().events(job["id"])
    votes = {count["answer"]: count["count"] for count in events[-1]["run"]["votes"]}
    assert (votes, restarts(events)) == ({"old": 2, "new": 2}, 1), "the worker's warning"


@pytest.mark.parametrize("which", ["kind = 'batch'", "kind = 'swarm'"])
def test_a_batch_keeps_its_finished_rows_and_starts_the_others_again(ghost, model, which):
    slow_row = in_turn(vote("old"), STALL)
    model.script = lambda call: slow_row(call) if "slow" in asked(call) else vote("old")
    rows = [{"id": name, "task": f"The {name} row."} for name in ("quick", "slow")]
    body = {"rows": rows, "job": {"samples": 2, "stop": "never"}}
    batch = ghost.serve(node(model, max_concurrent=4)).http.post(BATCHES, json=body).json()
    until(lambda: len(model.calls) == 4)
    until(lambda: ghost.get(f"{BATCHES}/{batch['id']}")["counts"]["done"] == 1)
    until_workers_are_done(ghost, 3)
    crash_and_outdate(ghost, which)
    model.script = vote("new")

    run = ghost.serve().ended(batch["id"])
    lines = ghost.http.get(f"{BATCHES}/{batch['id']}/results").text.splitlines()
    assert [json.loads(line)["votes"] for line in lines] == [
        [{"answer": "old", "count": 2}],
        [{"answer": "new", "count": 2}],
    ]
    assert run["counts"] == {"total": 2, "done": 2, "failed": 0}
    assert run["usage"]["calls"] == len(model.calls) == 6


def job_after_tool_call(ghost, model, call):
    """Starts a job whose only worker finishes `call` and then stalls."""
    model.script = by_turn(calling(call), STALL)
    job = ghost.serve(node(model)).job(samples=1, tools=[call[0]], files={"b.txt": "given"})
    until(lambda: len(model.calls) == 2)
    return job


def test_a_job_whose_worker_has_only_read_starts_again(ghost, model):
    job = job_after_tool_call(ghost, model, ("read_file", {"path": "b.txt"}))
    crash_and_outdate(ghost)
    model.script = by_turn(calling(("read_file", {"path": "b.txt"})), vote("new"))
    assert ghost.serve().ended(job["id"])["answer"] == "new"
    assert len(model.calls) == 4 and "given" in model.calls[-1]["messages"][-1]["content"]


def test_a_job_whose_worker_has_had_a_side_effect_fails_and_says_why(ghost, model):
    job = job_after_tool_call(ghost, model, WRITE)
    crash_and_outdate(ghost)
    error = ghost.serve().ended(job["id"])["error"]
    assert error["code"] == "cannot_resume" and "side effect" in error["message"]
    workers = ghost.get("/api/runs", parent=job["id"])["data"]
    assert ([worker["status"] for worker in workers], len(model.calls)) == (["cancelled"], 2)


def test_a_job_whose_input_cannot_be_read_fails_and_says_why(ghost, model):
    job = half_done_job(ghost, model)
    crash_and_outdate(ghost)
    query(ghost, """UPDATE steps SET result = '{"swarm": 1}' WHERE path = 'work'""")
    error = ghost.serve().ended(job["id"])["error"]
    assert error["code"] == "cannot_resume" and "cannot read its input" in error["message"]
    assert len(model.calls) == 3


def test_an_approval_of_the_old_attempt_cannot_approve_a_call_of_the_new_one(ghost, model):
    model.script = calling(WRITE)
    ghost.serve(node(model), table("[tools]", approve=["write_file"]))
    job = ghost.job(samples=1, tools=["write_file"])
    [old] = until(lambda: ghost.get("/api/approvals")["data"])
    crash_and_outdate(ghost)
    model.script = by_turn(calling(("write_file", WRITE[1] | {"content": "new"})), vote("ok"))
    ghost.serve()
    [new] = until(lambda: [a for a in ghost.get("/api/approvals")["data"] if a["id"] != old["id"]])
    assert ghost.http.post(f"/api/approvals/{old['id']}", json={"approve": True}).status_code == 404

    ghost.crash_and_restart()
    ghost.post(f"/api/approvals/{new['id']}", approve=True)
    assert ghost.http.get(ghost.ended(job["id"])["artifacts"][0]["url"]).text == "new"


def test_a_task_that_has_had_a_side_effect_fails_and_is_not_run_again(ghost, model):
    model.script = by_turn(calling(WRITE), STALL)
    body = {"name": "Launch", "tasks": [{"id": "a", "title": "Write"}]}
    project = ghost.serve(node(model)).http.post("/api/projects", json=body).json()
    path = f"/api/projects/{project['id']}"
    advance = ghost.http.post(f"{path}/advance", json={}).json()
    until(lambda: len(model.calls) == 2)
    crash_and_outdate(ghost, "parent IS NOT NULL")
    ghost.serve().ended(advance["id"])
    [task] = ghost.get(f"{path}/tasks")["data"]
    assert task["status"] == "failed" and "side effect" in task["result"]
    ghost.http.post(f"{path}/advance", json={"wait": True})
    assert len(model.calls) == 2


def test_a_merge_does_not_retry_a_part_that_has_had_a_side_effect(ghost, model):
    model.script = by_turn(calling(WRITE), STALL)
    job = ghost.serve(node(model)).job(strategy="merge", parts=["Write"], tools=["write_file"])
    until(lambda: len(model.calls) == 2)
    crash_and_outdate(ghost, "kind = 'worker'")
    model.script = vote("new")
    ghost.serve().ended(job["id"])
    [worker] = ghost.get("/api/runs", parent=job["id"])["data"]
    assert (worker["error"]["code"], len(model.calls)) == ("cannot_resume", 2)


def workspace_name(run_id):
    return hashlib.sha256(len(run_id).to_bytes(8, "little") + run_id.encode()).hexdigest()[:32]


def outdated_job_with_files(ghost, model):
    """Returns an outdated job, its only worker's id, and the folder of that worker's files."""
    job = job_after_tool_call(ghost, model, ("read_file", {"path": "b.txt"}))
    crash_and_outdate(ghost)
    model.script = vote("new")
    [(worker,)] = query(ghost, "SELECT id FROM runs WHERE kind = 'worker'")
    [folder] = ghost.home.rglob(workspace_name(worker))
    return job, worker, folder


def test_starting_again_removes_the_files_of_runs_below_a_finished_child(ghost, model):
    job, worker, folder = outdated_job_with_files(ghost, model)
    with contextlib.closing(sqlite3.connect(ghost.home / "ghostswarm.db")) as db, db:
        db.executescript(f"""
            UPDATE runs SET status = 'done', ended_at = created_at WHERE id = '{worker}';
            CREATE TEMP TABLE copy AS SELECT * FROM runs WHERE id = '{worker}';
            UPDATE copy SET id = '{worker}.below', parent = '{worker}';
            INSERT INTO runs SELECT * FROM copy;
        """)
    below = folder.with_name(workspace_name(f"{worker}.below"))
    below.mkdir()
    (below / "c.txt").write_text("private")
    assert ghost.serve().ended(job["id"])["answer"] == "new"
    assert not below.exists()


def test_a_discarded_run_keeps_its_row_until_its_files_are_gone(ghost, model):
    job, worker, folder = outdated_job_with_files(ghost, model)
    # A folder is renamed to this path before it is removed, so a file there makes that fail.
    obstacle = folder.with_suffix(".discarded")
    obstacle.touch()
    ghost.serve()
    until(lambda: ghost.get(f"/api/runs/{job['id']}")["status"] == "failed")
    assert ghost.get(f"/api/runs/{job['id']}")["error"]["code"] == "storage_failed"
    assert ghost.get(f"/api/runs/{worker}")["status"] == "cancelled" and folder.exists()

    obstacle.unlink()
    assert ghost.http.delete(f"/api/runs/{job['id']}").is_success
    assert not folder.exists()
