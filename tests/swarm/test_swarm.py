"""Votes, their event streams, and scaling workers through config."""

import itertools
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import as_key, error_of, joined, key, node, sse, table, until
from scripted import HANG, Gate, Response, in_turn, refuse, say, vote


def test_a_vote_stops_at_a_lead_of_three_and_starts_no_needless_worker(ghost, model):
    model.script = in_turn(vote("1,000"), vote(7), vote("1000.0"), vote("1,000"))
    run = ghost.serve(node(model)).job(wait=True, system="Be exact.")
    assert (run["status"], run["answer"], run["stop_reason"]) == ("done", "1,000", "decided")
    assert run["votes"] == [{"answer": "1,000", "count": 4}, {"answer": "7", "count": 1}]
    assert (run["agreement"], run["samples_used"], len(model.calls)) == (0.8, 5, 5)
    assert run["text"].endswith("1,000") and run["usage"]["total_tokens"] == 75
    assert model.calls[0]["messages"][0]["content"].startswith("Be exact.")
    assert (
        ghost.get(f"/api/swarm/jobs/{run['id']}") == run == ghost.get("/api/swarm/jobs")["data"][0]
    )
    assert len(ghost.get("/api/runs", parent=run["id"])["data"]) == 5


def test_workers_sample_independently_whatever_the_client_or_node_says(ghost, model):
    ghost.serve(node(model, extra_body={"seed": 1, "temperature": 0}))
    ghost.answer(model="ghost-swarm", seed=5, temperature=0)
    assert [("seed" in call, call["temperature"]) for call in model.calls] == [(False, 0.7)] * 3


def test_failed_and_cut_off_workers_are_replaced(ghost, model):
    model.script = in_turn(refuse(400, "odd"), say("The answer is 9", finish="length"), vote(4))
    run = ghost.serve(node(model)).job(wait=True)
    assert run["votes"] == [{"answer": "4", "count": 3}]
    assert (run["failed_workers"], run["samples_used"]) == (1, 4)


def test_a_job_where_no_worker_answers_fails_with_the_cause(ghost, model):
    ghost.serve(node(model, name="n"))
    for model.script, cause in [
        (refuse(401, "no"), "node `n` answered 401"),
        (say("Thinking", finish="length"), "max_output_tokens"),
    ]:
        run = ghost.job(wait=True)
        assert run["status"] == "failed" and cause in run["error"]["message"]
    assert len(model.calls) <= 16


def test_prose_ends_undecided_after_a_few_if_the_judge_is_of_no_use(ghost, model):
    count = itertools.count()
    model.script = lambda _: say(f"The sea is wide and this is poem {next(count)}")
    run = ghost.serve(node(model)).job(wait=True)
    assert (run["status"], run["stop_reason"], len(model.calls)) == ("done", "undecided", 6)


def test_a_streaming_client_sees_progress_and_then_the_answer(ghost, model):
    model.script = vote("Paris")
    chunks = sse(ghost.serve(node(model)).chat(model="ghost-swarm", stream=True).text)
    assert "Paris ×3" in joined(chunks[:-2], "reasoning_content")
    assert joined(chunks[-2:]) == joined(chunks) == "Let me see.\n\nParis"
    assert chunks[-1]["ghost"]["swarm"]["votes"] == [{"answer": "Paris", "count": 3}]


@pytest.mark.slow
def test_a_swarm_in_chat_gives_its_best_so_far_when_time_is_up(ghost, model):
    model.script = in_turn(vote("early"), Response([HANG]))
    ghost.serve(node(model), table("[swarm]", chat_time="2s"))
    swarm = ghost.chat(model="ghost-swarm").json()["ghost"]["swarm"]
    assert (swarm["answer"], swarm["stop_reason"]) == ("early", "budget")
    until(lambda: model.hangups == 2)


@pytest.mark.slow
def test_events_resume_after_any_id_and_end_exactly_once(ghost, model):
    model.script = gate = Gate(vote(1))
    job = ghost.serve(node(model)).job(samples=300, stop="never")
    with ghost.http.stream("GET", f"/api/runs/{job['id']}/events") as response:
        lines = response.iter_lines()
        assert "event: workers_started" in lines
        gate.release()
        live = sse("\n".join(lines))
    events = ghost.events(job["id"])
    assert events[1:] == live
    assert [event["seq"] for event in events] == list(range(1, 304))
    assert [event["type"] for event in events].count("finished") == 1
    for seen in [2, 302, 303]:
        assert ghost.events(job["id"], {"Last-Event-ID": str(seen)}) == events[seen:]


def test_cancelling_stops_the_job_its_calls_and_its_queued_workers(ghost, model):
    model.script = Response([HANG])
    job = ghost.serve(node(model), table("[swarm]", workers=2)).job(samples=6, stop="never")
    until(lambda: len(model.calls) == 2)
    assert ghost.http.post(f"/api/runs/{job['id']}/cancel").json()["status"] == "cancelled"
    workers = ghost.get("/api/runs", parent=job["id"])["data"]
    assert [worker["status"] for worker in workers] == ["cancelled"] * 6
    until(lambda: model.hangups == 2)
    ghost.crash_and_restart()
    assert ghost.status()["runs"]["unfinished"] == 0 and len(model.calls) == 2


def test_an_idempotency_key_gives_one_run_through_races_and_restarts(ghost, model):
    ghost.serve(node(model), key("bob"))
    once = {"Idempotency-Key": "order-1"}
    with ThreadPoolExecutor(8) as pool:
        [run_id] = set(pool.map(lambda _: ghost.job(once, wait=True)["id"], range(8)))
    ghost.crash_and_restart()
    assert ghost.job(once)["id"] == run_id and len(model.calls) == 3
    assert run_id in error_of(ghost.submit(once, task="another"), 409)["message"]
    assert ghost.job(once | as_key("bob"))["id"] != run_id


def test_past_the_admission_limit_requests_get_429_until_there_is_room(ghost, model):
    model.script = gate = Gate(vote(1))
    ghost.serve(node(model), table("[server]", max_runs=2))
    jobs = [ghost.job({"Idempotency-Key": name}) for name in "ab"]
    for response in [ghost.submit(), ghost.chat()]:
        assert (
            error_of(response, 429)["code"] == "too_many_runs" and response.headers["Retry-After"]
        )
    assert ghost.job({"Idempotency-Key": "a"})["id"] == jobs[0]["id"]
    gate.release()
    ghost.ended(jobs[0]["id"])
    ghost.answer()


def test_a_bad_job_is_refused_by_field(ghost, model):
    ghost.serve(node(model))
    for fields in [{"task": " "}, {"samples": 0}, {"samples": 1001}, {"strategy": "x"}, {"tsk": 1}]:
        assert error_of(ghost.submit(**fields), 400)["param"] in fields
    for budget in [{"usd": -1}, {"seconds": 0}, {"tokens": -1}, {"dollars": 1}]:
        assert error_of(ghost.submit(budget=budget), 400)["param"].startswith("budget.")
    assert ghost.get("/api/runs")["data"] == []


def test_workers_go_from_2_to_12_and_back_in_mid_job(ghost, model):
    model.script = gate = Gate(vote(42))
    wide = node(model, max_concurrent=50)
    job = ghost.serve(wide, table("[swarm]", workers=2)).job(samples=40, stop="never")
    until(lambda: model.waiting == 2)
    ghost.reconfigure(wide, table("[swarm]", workers=12))
    until(lambda: model.waiting == 12)

    ghost.configure(wide, table("[swarm]", workers=2))
    ghost.process.send_signal(signal.SIGHUP)
    until(lambda: ghost.status()["workers"]["configured"] == 2)
    gate.release(12)
    until(lambda: len(model.calls) == 14)
    assert ghost.status()["workers"] == {
        "configured": 2,
        "live": 2,
        "busy": 2,
        "remote": 0,
        "queued": 26,
    }
    gate.release()
    assert ghost.ended(job["id"])["votes"] == [{"answer": "42", "count": 40}]
    assert (len(model.calls), model.most_waiting) == (40, 12)


def test_a_job_moves_to_a_node_that_replaces_its_own(ghost, models):
    old, new = models(gate := Gate(vote("old"))), models(vote("new"))
    job = ghost.serve(node(old, max_concurrent=2)).job(samples=10, stop="never")
    until(lambda: old.waiting == 2)
    ghost.reconfigure(node(new))
    gate.release()
    assert [vote["count"] for vote in ghost.ended(job["id"])["votes"]] == [8, 2]


@pytest.mark.slow
def test_a_large_job_does_not_starve_a_small_one(ghost, model):
    model.script = gate = Gate(vote(1))
    ghost.serve(node(model, max_concurrent=1), table("[swarm]", workers=8))
    large = ghost.job(task="large", samples=200, stop="never")
    until(lambda: model.waiting)
    ghost.job(task="small")
    until(lambda: ghost.status()["workers"]["queued"] == 195)
    for calls in range(2, 14):
        gate.release(1)
        until(
            lambda calls=calls: len(model.calls) == calls and ghost.status()["workers"]["busy"] == 8
        )
    gate.release()
    ghost.ended(large["id"])
    assert [call["messages"][-1]["content"] for call in model.calls[:13]].count("small") == 3
