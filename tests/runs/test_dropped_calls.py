"""A provider may bill a call that was dropped, so its cost is held against every limit."""

import json
import signal

import pytest
from autonomy import complete, created, verified
from browser import confirm, press, shows, visit
from harness import as_key, error_of, key, node, table, until, user
from scripted import CUT, HANG, Response, delta, in_turn, plain, refuse, say, vote

PRICE = {"input": 1, "output": 2}
STALLED = Response([delta(content="So"), HANG])
LLAMA_CPP = {"/props": plain({"total_slots": 4})}
OLLAMA = {"/api/ps": plain({"models": []})}


class Provider:
    """A script that bills each call as it begins, at `max_tokens` if the reply never ends."""

    def __init__(self, script):
        self.script, self.bills = script, []

    def __call__(self, body):
        response = self.script(body)
        is_endless = HANG in response.parts or CUT in response.parts
        self.bills.append(10 + (body["max_tokens"] if is_endless else 5))
        return response


def spent(ghost):
    return ghost.get("/api/usage")["total"]


def disconnect_during_call(ghost, model):
    """Sends a chat and disconnects once the model has it. Returns false if it was refused."""
    calls, body = len(model.calls), {"messages": user("Hello"), "stream": True}
    options = {"json": body, "headers": as_key("k")}
    with ghost.http.stream("POST", "/v1/chat/completions", **options) as response:
        path = f"/api/runs/{response.headers['X-Ghost-Run']}"
        until(lambda: model.calls[calls:] or ghost.get(path)["ended_at"])
    until(lambda: ghost.get(path)["ended_at"] and model.hangups == len(model.calls))
    return len(model.calls) > calls


def crash_a_job(ghost, model, headers=None, **fields):
    """Starts a job, crashes the server during the first call, and returns the job's path."""
    model.script = STALLED
    job = ghost.job(headers, **fields)
    until(lambda: model.calls)
    model.script = vote(42)
    ghost.crash_and_restart()
    return f"/api/swarm/jobs/{job['id']}"


def paused(ghost, path):
    run = until(lambda: (run := ghost.get(path))["error"] and run)
    assert (run["status"], run["error"]["code"]) == ("waiting", "budget_exceeded"), run
    return run


@pytest.mark.parametrize("limit", [{"daily_tokens": 100_000}, {"total_usd": 0.2}])
def test_clients_that_hang_up_cannot_take_the_bill_past_a_keys_limit(ghost, model, limit):
    model.script = provider = Provider(lambda _: STALLED)
    ghost.serve(node(model, usd_per_million=PRICE), key("k", **limit))
    assert not all(disconnect_during_call(ghost, model) for _ in range(20))
    assert 60_000 < sum(provider.bills) <= 100_000

    usage = spent(ghost)
    assert usage["completion_tokens"] <= len(model.calls) and usage["held_usd"] > usage["usd"]
    assert sum(provider.bills) <= usage["total_tokens"] + usage["held_tokens"]
    ghost.crash_and_restart()
    assert "it holds" in error_of(ghost.chat(headers=as_key("k")), 429)["message"]


def test_fast_votes_hang_up_on_spare_workers_and_stay_within_a_daily_limit(ghost, model):
    ghost.serve(node(model), key("k", daily_tokens=100_000))
    bills, runs = [], []
    for _ in range(8):
        model.script = provider = Provider(in_turn(*[vote(42)] * 3, STALLED))
        bills.append(provider.bills)
        runs.append(ghost.job(as_key("k"), pace="fast", wait=True))
    assert (runs[0]["answer"], runs[0]["stop_reason"]) == ("42", "decided")
    assert runs[0]["usage"]["total_tokens"] < 1000 and spent(ghost)["held_tokens"] > 8192
    assert sum(map(sum, bills)) <= 100_000


@pytest.mark.parametrize("budget", [{}, {"tokens": 5000}])
def test_a_vote_that_drops_workers_reports_only_what_is_known(ghost, model, budget):
    model.script = in_turn(*[vote(42)] * 3, STALLED)
    run = ghost.serve(node(model)).job(pace="fast", budget=budget, wait=True)
    assert (run["status"], run["answer"], run["samples_used"]) == ("done", "42", 3)
    usage = run["usage"]
    assert usage["completion_tokens"] <= 15 + 5
    assert usage["total_tokens"] + usage["held_tokens"] <= run["budget"]["tokens"]


@pytest.mark.slow
def test_rows_of_a_batch_let_their_spare_calls_end_so_that_nothing_is_held(ghost, model):
    model.script = vote(42)
    rows = [{"id": n, "task": "6 * 7?"} for n in range(60)]
    batch = {"rows": rows, "job": {"pace": "fast"}, "wait": True}
    batch = ghost.serve(node(model)).post("/api/swarm/batches", **batch)
    assert (batch["status"], batch["counts"]["done"]) == ("done", 60)
    assert batch["usage"]["held_tokens"] == 0
    assert batch["usage"]["total_tokens"] == 15 * len(model.calls)


@pytest.mark.parametrize(
    ("pages", "fields", "holds"),
    [
        ({}, {}, True),
        (LLAMA_CPP, {}, False),
        (OLLAMA, {}, False),
        (OLLAMA, {"model": "large:120b-cloud"}, True),
        ({}, {"bills_dropped_calls": False}, False),
        (LLAMA_CPP, {"bills_dropped_calls": True}, True),
    ],
)
def test_nothing_is_held_on_a_node_that_does_not_bill_dropped_calls(
    ghost, model, pages, fields, holds
):
    model.script = STALLED
    model.pages |= pages
    job = ghost.serve(node(model, **fields)).job(samples=1)
    until(lambda: model.calls)
    usage = ghost.post(f"/api/runs/{job['id']}/cancel")["usage"]
    until(lambda: model.hangups == 1)
    assert usage["completion_tokens"] <= 1
    assert usage["held_tokens"] > 8000 if holds else usage["held_tokens"] == 0


def test_a_reply_without_usage_holds_a_token_for_each_byte_and_no_more(ghost, model):
    model.script = say("qzx" * 100, usage=None)
    usage = ghost.serve(node(model, tool_calls="off")).chat("qzx" * 100).json()["usage"]
    assert usage["total_tokens"] < 600 < usage["total_tokens"] + usage["held_tokens"] < 2000


def test_held_tokens_remain_after_their_user_is_forgotten(ghost, model):
    model.script = in_turn(Response([CUT]), say("Hi"))
    ghost.serve(node(model)).answer(user="ann")
    before = spent(ghost)
    assert ghost.http.delete("/api/memory", params={"user": "ann"}).is_success
    assert spent(ghost) == before and before["held_tokens"] > 8000
    line = f'ghostswarm_held_tokens_total{{model="scripted"}} {before["held_tokens"]}'
    assert line in ghost.http.get("/metrics").text


def test_the_command_line_shows_what_is_held(ghost, model):
    model.script = in_turn(Response([CUT]), say("Hi"))
    ghost.configure(node(model))
    assert "more tokens held" in ghost.run("ask", "Hello").stderr


def test_a_small_job_waits_after_a_crash_and_finishes_after_a_top_up(ghost, model):
    ghost.serve(node(model), table("[swarm]", workers=1), key("other"))
    path = crash_a_job(ghost, model, budget={"tokens": 5000})
    run = paused(ghost, path)
    assert (run["usage"]["total_tokens"], run["usage"]["held_tokens"]) == (0, 5000)
    assert f"{path}/resume" in run["error"]["message"]
    assert ghost.job(wait=True)["answer"] == "42", "the waiting job keeps no worker"

    ghost.crash_and_restart()
    assert ghost.get(path) == run
    assert ghost.post(f"{path}/resume", wait=True)["status"] == "waiting"
    error_of(ghost.http.post(f"{path}/resume", headers=as_key("other")), 404)
    for budget in [{"tokens": 5000}, {"usd": 1}, {"seconds": 60}]:
        error = error_of(ghost.http.post(f"{path}/resume", json={"budget": budget}), 400)
        assert error["param"] == f"budget.{next(iter(budget))}"

    run = ghost.post(f"{path}/resume", budget={"tokens": 10_000}, wait=True)
    assert (run["status"], run["answer"], run["stop_reason"]) == ("done", "42", "decided")
    assert (run["budget"], run["usage"]["total_tokens"]) == ({"tokens": 10_000}, 45)
    error_of(ghost.http.post(f"{path}/resume"), 409)


def test_a_job_with_room_for_its_lost_call_finishes_by_itself(ghost, model):
    path = crash_a_job(ghost.serve(node(model)), model, samples=1, budget={"tokens": 35_000})
    run = ghost.ended(ghost.get(path)["id"])
    assert (run["answer"], run["usage"]["total_tokens"]) == ("42", 15)


def test_a_reply_that_a_lost_call_left_no_room_for_is_asked_for_again(ghost, model):
    def long_reply(call):
        if call["max_tokens"] < 3000:
            return say("Final answer: half", finish="length", usage=(10, call["max_tokens"]))
        return vote(42, usage=(10, 3000))

    model.script = lambda call: long_reply(call) if model.calls[1:] else Response([CUT])
    run = ghost.serve(node(model)).job(samples=1, budget={"tokens": 35_000}, wait=True)
    assert run["status"] == "waiting" and len(model.calls) == 2
    run = ghost.post(f"/api/swarm/jobs/{run['id']}/resume", budget={"tokens": 45_000}, wait=True)
    assert run["answer"] == "42"


def test_a_job_whose_crash_used_up_its_keys_limit_resumes_once_that_is_raised(ghost, model):
    ghost.serve(node(model), key("k", daily_tokens=5000))
    run = paused(ghost, crash_a_job(ghost, model, as_key("k")))
    assert ghost.job(as_key("k"), wait=True)["status"] == "failed", "it has lost no call"
    ghost.reconfigure(node(model), key("k", daily_tokens=50_000))
    assert ghost.ended(run["id"])["answer"] == "42"


def test_a_top_up_cannot_exceed_the_configs_budget_and_a_waiting_job_can_be_cancelled(ghost, model):
    ghost.serve(node(model), table("[budget]", run_tokens=5000))
    run = paused(ghost, path := crash_a_job(ghost, model))
    refusal = ghost.http.post(f"{path}/resume", json={"budget": {"tokens": 9000}})
    assert "run_tokens" in error_of(refusal, 400)["message"]
    assert ghost.post(f"/api/runs/{run['id']}/cancel")["status"] == "cancelled"
    assert ghost.status()["runs"]["unfinished"] == 0


def test_a_goal_waits_for_a_top_up_too_and_its_webhook_is_queued(ghost, model):
    model.script = verified(in_turn(Response([CUT]), complete("Done")))
    ghost.serve(node(model), table("[web]", allow_hosts=["127.0.0.1"]))
    fields = {"goals": ["Do it"], "budget": {"tokens": 8000}, "webhook": model.url}
    path = f"/api/goals/{created(ghost, '/api/goals', **fields)['id']}"
    run = paused(ghost, path)
    deliveries = ghost.get(f"/api/runs/{run['id']}/deliveries")["data"]
    assert [each["event"] for each in deliveries] == ["run.waiting"]
    assert ghost.post(f"{path}/resume", budget={"tokens": 50_000}, wait=True)["result"] == "Done"


def test_ask_does_not_hang_on_a_job_that_waits(ghost, model, tmp_path):
    model.script = in_turn(Response([CUT]), vote(42))
    (job := tmp_path / "job.json").write_text(json.dumps({"budget": {"tokens": 5000}}))
    done = ghost.serve(node(model)).run("ask", "6 * 7?", "--job", job)
    assert done.returncode == 1 and "waits for a top-up" in done.stderr, done.stderr
    assert [run["status"] for run in ghost.get("/api/swarm/jobs")["data"]] == ["waiting"]


@pytest.mark.parametrize("fault", ["a killed command", "a broken call on a server"])
def test_an_evaluations_budget_counts_the_calls_that_were_lost(ghost, model, tmp_path, fault):
    (tasks := tmp_path / "tasks.csv").write_text("question,answer\n6 * 7?,42\n")
    command = "eval", tasks, "--samples", "1", "--report", tmp_path / "report.html", "--json"
    if fault == "a killed command":
        model.script = STALLED
        ghost.configure(node(model))
        killed = ghost.spawn(*command, "--budget-tokens", "5000")
        until(lambda: model.calls)
        killed.send_signal(signal.SIGKILL)
        killed.communicate()
        model.script = vote(42)
    else:
        model.script = in_turn(Response([CUT]), vote(42))
        ghost.serve(node(model))
    short = ghost.run(*command, "--budget-tokens", "5000")
    assert "the budget is spent" in short.stderr and len(model.calls) == 1, short.stderr
    done = ghost.run(*command, "--budget-tokens", "20000")
    assert done.returncode == 0 and json.loads(done.stdout)["spent"]["held_tokens"] > 4000


def test_the_page_shows_what_is_held_and_tops_a_job_up(page, ghost, model):
    model.script = in_turn(Response([CUT]), vote(42))
    job = ghost.serve(node(model)).job(budget={"tokens": 5000}, wait=True)
    visit(page, ghost, f"swarm/{job['id']}")
    shows(page, "held, of at most 5,000"), press(page, "Resume")
    confirm(page, "Resume", tokens="20000")
    shows(page, "The vote is decided")
    visit(page, ghost, "status"), shows(page, "It counts against limits")


@pytest.mark.parametrize("status", [504, 524])
@pytest.mark.slow
def test_a_call_that_a_gateway_gave_up_on_is_held_against_the_limit(ghost, model, status):
    model.script = refuse(status, "The gateway timed out")
    ghost.serve(node(model), key("k", daily_tokens=20_000))
    statuses = [ghost.chat(headers=as_key("k")).status_code for _ in range(2)]
    bill = sum(call["max_tokens"] for call in model.calls)
    assert statuses[-1] == 429 and 0 < bill <= spent(ghost)["held_tokens"] <= 20_000
