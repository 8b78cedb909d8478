"""Workers, NATS and the server each fail in the middle of work."""

import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import IMAGE, error_of, node, offered, results, table, until
from scripted import HANG, Gate, Response, by_turn, calling, vote

# After this many seconds, the server has failed any work that no worker can serve.
PAST_NO_WORKER_TIMEOUT = 4.5
WRITE = ("write_file", {"path": "b.txt", "content": "beta"})
READ = ("read_file", {"path": "b.txt"})


def attempts(ghost, job):
    events = ghost.events(f"{job['id']}.w0000")
    return [event["attempt"] for event in events if event["type"] == "started"]


def test_a_small_job_whose_worker_is_killed_waits_for_a_top_up(ghost, cluster, model, models):
    model.script, doomed = vote(42), models(Response([HANG]))
    cluster.serve(model)
    worker = cluster.join(node(doomed))
    path = f"/api/swarm/jobs/{ghost.job(samples=1, budget={'tokens': 5000})['id']}"
    until(lambda: doomed.calls)
    worker.stop(signal.SIGKILL)
    cluster.join(node(model), workers=1)
    assert until(lambda: ghost.get(path)["error"])["code"] == "budget_exceeded"
    assert ghost.job(samples=1, wait=True)["answer"] == "42", "the waiting job keeps no worker"
    run = ghost.post(f"{path}/resume", budget={"tokens": 10_000}, wait=True)
    assert (run["answer"], run["usage"]["held_tokens"]) == ("42", 5000)


@pytest.mark.parametrize("successor", ["remote", "local"])
def test_a_killed_workers_run_resumes_from_its_steps_and_its_open_call_is_held(
    ghost, cluster, model, models, successor
):
    model.script = by_turn(None, calling(READ), vote("ok"))
    doomed = models(by_turn(calling(WRITE), Response([HANG])))
    cluster.serve(model)
    worker = cluster.join(node(doomed, max_output_tokens=1000))
    with ThreadPoolExecutor() as pool:
        # A swarm inside a chat is the harder case, because its steps are not stored.
        fields = {"samples": 1, "tools": ["write_file", "read_file"]}
        chat = pool.submit(ghost.answer, model="ghost-swarm", ghost=fields)
        until(lambda: len(doomed.calls) == 2)
        worker.stop(signal.SIGKILL)
        if successor == "remote":
            cluster.join(node(model))
        else:
            ghost.reconfigure(node(model), cluster.table())
        assert "ok" in chat.result()

    [job] = ghost.get("/api/runs", kind="swarm")["data"]
    assert len(model.calls) == 2 and "beta" in results(model.calls[1])[1]
    assert (job["usage"]["calls"], job["usage"]["completion_tokens"]) == (4, 15)
    assert job["usage"]["held_tokens"] > 1000
    events = ghost.events(f"{job['id']}.w0000")
    assert [event["tool"] for event in events if event["type"] == "tool_called"] == fields["tools"]
    assert any(worker.name in event.get("message", "") for event in events)
    assert attempts(ghost, job) == [1, 2]
    until(lambda: worker.name not in cluster.known_workers())

    assert worker.files_on_disk()
    worker.start(node(model), cluster.table(), table("[sandbox]", enabled=False))
    assert not worker.files_on_disk()


def test_code_that_a_killed_worker_had_begun_is_not_run_again(ghost, docker, cluster, model):
    code = ("execute_code", {"language": "bash", "code": "sleep 600"})
    model.script = by_turn(calling(code), vote("ok"))
    tables = node(model), table("[sandbox]", image=IMAGE, warm=0)
    job = cluster.serve(model).job(samples=1, tools=["execute_code"])
    worker = cluster.join(*tables)
    until(lambda: docker(worker))
    worker.stop(signal.SIGKILL)
    worker.start(*tables, cluster.table())
    assert ghost.ended(job["id"])["answer"] == "ok"
    assert "outcome is unknown" in results(model.calls[1])[0] and len(model.calls) == 2
    until(lambda: not docker(worker))


def test_a_swarm_that_a_lost_worker_delegated_to_is_not_run_again(ghost, cluster, model, models):
    delegate = (
        "delegate_to_swarm",
        {"task": "Inner", "strategy": "vote", "samples": 1, "tools": []},
    )
    gate, outer = Gate(vote("from within")), by_turn(calling(delegate), vote("ok"))
    model.script = lambda call: outer(call) if offered(call) else gate(call)
    cluster.serve(model)
    first = cluster.join(node(model), workers=1)
    job = ghost.job(samples=1, tools=["delegate_to_swarm"])
    until(lambda: len(model.calls) == 2)
    first.stop(signal.SIGKILL)
    gate.release()
    cluster.join(node(model))
    assert ghost.ended(job["id"])["answer"] == "ok"
    assert "from within" in results(model.calls[-1])[0]
    assert len(ghost.get("/api/runs", parent=f"{job['id']}.w0000")["data"]) == 1
    assert len([call for call in model.calls if offered(call)]) == 2


def test_a_worker_that_was_declared_lost_is_refused_and_stops_spending(
    ghost, cluster, model, models
):
    late = models(gate := Gate(calling(WRITE)))
    cluster.serve(model)
    frozen = cluster.join(node(late))
    job = ghost.job(samples=1, tools=["write_file"])
    until(lambda: late.waiting)
    frozen.process.send_signal(signal.SIGSTOP)
    model.script = slow = Gate(vote("fresh"))
    cluster.join(node(model))
    until(lambda: model.waiting)

    gate.release()
    frozen.process.send_signal(signal.SIGCONT)
    until(lambda: "the run is dropped" in frozen.log)
    slow.release()
    run = ghost.ended(job["id"])
    assert (run["votes"], run["artifacts"]) == ([{"answer": "fresh", "count": 1}], [])
    assert (len(late.calls), run["usage"]["calls"]) == (1, 2)
    until(lambda: frozen.name in cluster.known_workers())


def test_an_offer_that_a_dead_worker_pulled_is_delivered_again(ghost, cluster, model):
    model.script = vote(42)
    cluster.serve(model, lost_after="1m")
    until(lambda: ghost.status()["cluster"]["error"] is None)
    # This client registers as a worker, pulls an offer, and then goes silent.
    silent_worker = cluster.nats.client().subscribe("inbox")
    nodes = [{"name": "n", "pool": "main", "priced": False, "takes_tools": True, "sees": False}]
    hello = {"name": "w", "version": "1", "workers": 1, "nodes": nodes, "sandbox": False}
    silent_worker.publish("$JS.API.CONSUMER.MSG.NEXT.ghostswarm_default.workers", 1, "inbox")
    message = {"protocol": 4, "body": {"hello": hello}}
    until(
        lambda: (
            silent_worker.publish("ghostswarm.default.server", message, "_")
            or cluster.known_workers()
        )
    )
    job = ghost.job(samples=1)
    assert b'"number":1' in silent_worker.next()[1]
    cluster.join(node(model))
    assert ghost.ended(job["id"])["answer"] == "42"
    # The server kept publishing the offer, but NATS stored it at most twice.
    assert cluster.nats.streams()["ghostswarm_default"]["last_seq"] <= 2


def test_sigterm_lets_a_workers_call_end_and_hands_the_rest_back(ghost, cluster, model, models):
    leaving = models(gate := Gate(calling(WRITE)))
    model.script = by_turn(None, vote("ok"))
    cluster.serve(model, lost_after="1m")
    worker = cluster.join(node(leaving))
    job = ghost.job(samples=1, tools=["write_file"])
    until(lambda: leaving.waiting)
    worker.process.terminate()
    until(lambda: ghost.status()["workers"]["remote"] == 0)
    gate.release()
    assert worker.process.wait(30) == 0 and list(worker.home.glob("workers/*")) == []
    assert cluster.known_workers() == {}

    cluster.join(node(model))
    run = ghost.ended(job["id"])
    assert (run["answer"], run["usage"]["calls"], run["usage"]["estimated"]) == ("ok", 2, False)
    assert "Saved" in results(model.calls[0])[0]
    kinds = [event["type"] for event in ghost.events(f"{job['id']}.w0000")]
    assert kinds == ["started", "tool_called", "started", "tool_result", "finished"]


def test_a_call_that_outlasts_the_drain_is_cut_off_and_made_elsewhere(
    ghost, cluster, model, models
):
    model.script, stuck = vote(42), models(Response([HANG]))
    cluster.serve(model, lost_after="1m")
    worker = cluster.join(node(stuck), drain="100ms")
    job = ghost.job(samples=1)
    until(lambda: stuck.calls)
    assert worker.stop() == 0
    cluster.join(node(model))
    run = ghost.ended(job["id"])
    assert (run["answer"], run["usage"]["completion_tokens"]) == ("42", 5)


def test_work_moves_off_a_worker_whose_model_is_down_and_fails_only_if_all_are(
    ghost, cluster, model, models
):
    (dead := models()).close()
    cluster.serve(model)
    cluster.join(node(dead, name="dead"))
    assert "node `dead`" in ghost.job(samples=1, wait=True)["error"]["message"]
    body = {"rows": [{"id": 1, "task": "A row"}], "job": {"samples": 1}, "wait": True}
    assert ghost.post("/api/swarm/batches", **body)["status"] == "waiting"

    alive = models(gate := Gate(vote(42)))
    cluster.join(node(alive), workers=1)
    job = ghost.job(samples=2, stop="never")
    body = {"rows": [{"id": 1, "task": "A row"}], "job": {"samples": 1}}
    until(lambda: alive.waiting)
    batch = ghost.http.post("/api/swarm/batches", json=body).json()
    # The job and the batch failed on the dead node's worker, and wait for the busy worker.
    until(lambda: ghost.status()["workers"]["queued"] == 2)
    gate.release()
    run = ghost.ended(job["id"])
    assert (run["votes"], run["failed_workers"]) == ([{"answer": "42", "count": 2}], 0)
    assert ghost.ended(batch["id"])["counts"] == {"total": 1, "done": 1, "failed": 0}


def test_a_short_loss_of_nats_costs_no_call(ghost, cluster, model):
    model.script = gate = Gate(vote(42))
    cluster.serve(model, lost_after="1m")
    cluster.join(node(model))
    job = ghost.job(samples=6, stop="never")
    until(lambda: model.waiting == 2)
    cluster.nats.stop()
    gate.release()
    until(lambda: model.waiting == 0)
    cluster.nats.start()
    run = ghost.ended(job["id"])
    assert (run["votes"][0]["count"], run["usage"]["calls"], len(model.calls)) == (6, 6, 6)


def test_without_nats_chat_and_local_workers_go_on(ghost, cluster, model, models):
    model.script = vote(42)
    cluster.nats.stop()
    cluster.serve(model, workers=1, lost_after="1m")
    assert "42" in ghost.answer() and ghost.job(wait=True)["answer"] == "42"
    assert "check that it runs" in until(
        lambda: "runs" in (why := ghost.status()["cluster"]["error"]) and why
    )

    cluster.nats.start()
    cluster.join(node(theirs := models(vote(1))))
    cluster.nats.stop()
    # The server still knows the worker, so it offers it some work and must take that back.
    run = ghost.job(samples=5, stop="never", wait=True)
    assert run["votes"] == [{"answer": "42", "count": 5}] and theirs.calls == []
    assert until(lambda: cluster.workers[0].health().status_code == 503)


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
def test_a_restarted_server_resumes_from_what_workers_had_recorded(ghost, cluster, model, how):
    model.script = by_turn(calling(WRITE), Response([HANG]))
    cluster.serve(model)
    cluster.join(node(model))
    job = ghost.job(samples=3, stop="never", tools=["write_file"])
    until(lambda: len(model.calls) == 4)
    ghost.reconfigure(
        node(model), table("[swarm]", workers=0), cluster.table(), table("[server]", drain="1ms")
    )
    ghost.stop(how)
    model.script = by_turn(calling(WRITE), vote(42))
    ghost.serve()
    run = ghost.ended(job["id"])
    assert (run["votes"][0]["count"], len(model.calls), run["usage"]["calls"]) == (3, 8, 8)
    assert ghost.http.get(run["artifacts"][0]["url"]).text == "beta"
    until(lambda: model.hangups == 2)


def test_work_that_only_a_draining_worker_can_serve_waits_for_its_restart(
    ghost, cluster, model, models
):
    gpu = models(gate := Gate(vote(1)))
    cluster.serve(model), cluster.join(node(model, name="small"))
    old = cluster.join(node(gpu, name="gpu"), workers=1)
    jobs = [ghost.job(samples=1, node="gpu") for _ in range(2)]
    until(lambda: gpu.waiting)
    old.process.send_signal(signal.SIGTERM)
    until(lambda: cluster.known_workers()[old.name]["workers"] == 0)
    jobs.append(ghost.job(samples=1, node="gpu"))
    time.sleep(PAST_NO_WORKER_TIMEOUT)
    cluster.join(node(gpu, name="gpu")), gate.release()
    old.process.communicate(timeout=30)
    assert [ghost.ended(job["id"])["status"] for job in jobs] == ["done"] * 3


def test_work_for_a_remote_node_waits_while_nats_is_down(ghost, cluster, model, models):
    gpu = models(gate := Gate(vote(1)))
    cluster.serve(model, workers=2), cluster.join(node(gpu, name="gpu"))
    job = ghost.job(samples=1, node="gpu")
    until(lambda: gpu.waiting), cluster.nats.stop()
    until(lambda: not cluster.known_workers()), time.sleep(PAST_NO_WORKER_TIMEOUT)
    assert "NATS" in error_of(ghost.submit(node="gpu"), 503)["message"]
    gate.release(), cluster.nats.start()
    assert ghost.ended(job["id"])["status"] == "done"


def test_with_no_worker_a_job_waits_a_batch_pauses_and_both_say_why(ghost, cluster, model):
    model.script = vote(1)
    job = cluster.serve(model).job(samples=1)
    batch = ghost.post("/api/swarm/batches", rows=[{"id": 1, "task": "1?"}], wait=True)
    assert (batch["status"], batch["error"]["code"]) == ("waiting", "no_node")
    assert "no remote worker" in ghost.status()["cluster"]["error"] in ghost.log
    cluster.join(node(model))
    assert ghost.ended(job["id"])["status"] == "done"
    assert ghost.status()["cluster"]["error"] is None
