"""Batches over REST. A batch is one run with one budget, and has one job for each row."""

import json
import re
import time

import pytest
from browser import press, shows, visit
from harness import as_key, asked, error_of, key, node, table, until
from playwright.sync_api import expect
from scripted import HANG, Gate, Response, by_turn, calling, refuse, say, vote

BATCHES = "/api/swarm/batches"
PRICE = {"input": 1000, "output": 1000}


def number(call):
    return int(re.search(r"row (\d+)", asked(call))[1])


def echo(call):
    return vote(number(call))


def rows(count):
    return [{"id": f"t{n}", "task": f"Say the number of row {n}."} for n in range(count)]


def start(ghost, count, headers=None, wait=True, **fields):
    response = ghost.http.post(
        BATCHES, json={"rows": rows(count), "wait": wait} | fields, headers=headers
    )
    assert response.status_code == (200 if wait else 202), response.text
    return response.json()


def resume(ghost, batch, **fields):
    return ghost.post(f"{BATCHES}/{batch['id']}/resume", wait=True, **fields)


def current(ghost, batch):
    return ghost.get(f"{BATCHES}/{batch['id']}")


def results(ghost, batch):
    lines = ghost.http.get(f"{BATCHES}/{batch['id']}/results").text.splitlines()
    return [json.loads(line) for line in lines]


def assert_complete(ghost, batch, count):
    assert (batch["status"], batch["error"]) == ("done", None)
    assert batch["counts"] == {"total": count, "done": count, "failed": 0}
    found = [(row["row_id"], row["answer"], row["stop_reason"]) for row in results(ghost, batch)]
    assert found == [(f"t{n}", str(n), "decided") for n in range(count)]


@pytest.mark.slow
def test_each_row_is_a_job_with_the_batchs_fields_and_a_failed_one_stops_no_other(ghost, model):
    faults = {2: refuse(400, "not allowed"), 4: refuse(500, "it broke")}
    model.script = lambda call: faults.get(number(call)) or echo(call)
    given = [{"id": n, "task": f"Say the number of row {n}."} for n in range(6)]
    job = {"system": "Be brief.", "samples": 2, "stop": "never"}
    batch = start(ghost.serve(node(model)), 0, rows=given, job=job, user="ann")

    assert (batch["kind"], batch["status"], batch["user"]) == ("batch", "done", "ann")
    assert batch["counts"] == {"total": 6, "done": 4, "failed": 2}
    found = results(ghost, batch)
    assert [row["row_id"] for row in found] == list("012345")
    assert [row.get("answer") for row in found] == ["0", "1", None, "3", None, "5"]
    assert "not allowed" in found[2]["error"]["message"] and found[4]["status"] == "failed"
    assert found[0]["samples_used"] == 2
    assert ghost.get(f"/api/swarm/jobs/{found[0]['id']}")["parent"] == batch["id"]
    assert all("Be brief." in call["messages"][0]["content"] for call in model.calls)
    assert ghost.get(BATCHES)["data"] == [batch]


def test_rows_start_as_workers_free_up_and_results_are_read_while_chat_goes_on(ghost, model):
    gate = Gate(vote(1))
    model.script = lambda call: (
        say("Hi") if "row" not in asked(call) else gate(call) if number(call) % 3 else echo(call)
    )
    ghost.serve(node(model), table("[swarm]", workers=4))
    batch = start(ghost, 300, wait=False, job={"samples": 1})
    assert batch["counts"]["total"] == 300
    until(lambda: model.waiting == 4 and current(ghost, batch)["counts"]["done"] == 2)

    assert [row["row_id"] for row in results(ghost, batch)] == ["t0", "t3"]
    assert len(ghost.get("/api/runs", parent=batch["id"])["data"]) == 6
    assert ghost.answer() == "Hi"
    lower = ghost.http.post(f"{BATCHES}/{batch['id']}/resume", json={"budget": {"tokens": 9000}})
    assert "pause the batch first" in error_of(lower, 400)["message"]

    cancelled = ghost.post(f"/api/runs/{batch['id']}/cancel")
    gate.release()
    assert cancelled["status"] == "cancelled"
    assert cancelled["counts"] == {"total": 300, "done": 2, "failed": 0}
    assert len(results(ghost, batch)) == 2


def test_a_batch_out_of_budget_waits_through_a_restart_and_pays_for_nothing_twice(ghost, model):
    model.script = lambda call: vote(number(call), usage=(100, 100))
    ghost.serve(node(model, max_output_tokens=100, usd_per_million=PRICE))
    batch = start(ghost, 20, budget={"usd": 4.5})
    assert (batch["status"], batch["error"]["code"]) == ("waiting", "budget_exceeded")
    # A row takes three calls, so this shows that one vote was paused partway.
    assert batch["counts"]["done"] == len(results(ghost, batch)) > 4
    assert len(model.calls) % 3 and batch["usage"]["usd"] <= 4.5
    until(lambda: ghost.status()["workers"]["busy"] == 0)

    ghost.crash_and_restart()
    assert current(ghost, batch) == batch
    refusal = ghost.http.post(f"{BATCHES}/{batch['id']}/resume", json={"budget": {"usd": 1}})
    assert "already spent" in error_of(refusal, 400)["message"]

    batch = resume(ghost, batch, budget={"usd": 20})
    assert_complete(ghost, batch, 20)
    assert batch["budget"] == {"usd": 20} and len(model.calls) == batch["usage"]["calls"] == 60
    again = ghost.http.post(f"{BATCHES}/{batch['id']}/resume")
    assert error_of(again, 409)["code"] == "batch_ended"


def test_a_reply_that_the_budget_cut_off_is_asked_for_again_after_the_top_up(ghost, model):
    def script(call):
        limit = call.get("max_tokens") or call["max_completion_tokens"]
        if limit < 1500:
            return say("Final answer: half", finish="length", usage=(10, limit))
        return vote(number(call), usage=(10, 1500))

    model.script = script
    batch = start(ghost.serve(node(model)), 3, job={"samples": 1}, budget={"tokens": 3000})
    assert "cut a reply off" in batch["error"]["message"]
    assert [row["answer"] for row in results(ghost, batch)] == ["0"] and len(model.calls) == 2

    batch = resume(ghost, batch, budget={"tokens": 100_000})
    assert [row["answer"] for row in results(ghost, batch)] == ["0", "1", "2"]


def test_a_keys_limit_pauses_a_batch_and_a_paused_batch_can_be_cancelled(ghost, model):
    model.script = lambda call: vote(number(call), usage=(100, 100))
    served = node(model, max_output_tokens=100)
    ghost.serve(served, key("ann", daily_tokens=3000), key("bob"))
    batch = start(ghost, 20, headers=as_key("ann"))
    assert batch["status"] == "waiting" and "daily_tokens" in batch["error"]["message"]
    for method, route in [("GET", "results"), ("POST", "resume"), ("POST", "pause")]:
        path = f"{BATCHES}/{batch['id']}/{route}"
        error_of(ghost.http.request(method, path, headers=as_key("bob")), 404)

    ghost.reconfigure(served, key("ann", daily_tokens=9000))
    later = resume(ghost, batch)
    assert later["status"] == "waiting" and later["counts"]["done"] > batch["counts"]["done"] > 0

    cancelled = ghost.post(f"/api/runs/{batch['id']}/cancel")
    assert (cancelled["status"], cancelled["counts"]) == ("cancelled", later["counts"])
    jobs = ghost.get("/api/runs", parent=batch["id"])["data"]
    assert {job["status"] for job in jobs} == {"done", "cancelled"}


def test_the_configs_budget_caps_each_row_and_only_a_batch_that_names_none(ghost, model):
    model.script = lambda call: vote(number(call), usage=(100, 100))
    ghost.serve(node(model, max_output_tokens=100), table("[budget]", run_tokens=4000))
    assert start(ghost, 10)["status"] == "waiting"
    assert_complete(ghost, start(ghost, 10, budget={"tokens": 100_000}), 10)

    long = start(ghost, 2, job={"samples": 40, "stop": "never"}, budget={"tokens": 100_000})
    assert long["counts"]["done"] == 2
    for row in results(ghost, long):
        assert row["stop_reason"] == "budget" and row["usage"]["total_tokens"] <= 4000


@pytest.mark.slow
def test_a_spent_time_budget_pauses_a_batch_and_wastes_no_call_in_flight(ghost, model):
    # 300 calls like this, four at a time, cannot end within the budget.
    model.script = lambda call: time.sleep(0.02) or echo(call)
    batch = start(ghost.serve(node(model, max_concurrent=4)), 100, budget={"seconds": 0.5})
    assert batch["status"] == "waiting" and "time budget" in batch["error"]["message"]
    model.script = echo
    assert_complete(ghost, resume(ghost, batch, budget={"seconds": 3600}), 100)
    assert len(model.calls) == 300


def test_a_killed_batch_resumes_by_itself_and_repeats_only_calls_in_flight(ghost, model):
    model.script = lambda call: echo(call) if number(call) < 25 else Response([HANG])
    batch = start(ghost.serve(node(model, max_concurrent=4)), 40, wait=False)
    until(lambda: sum(number(call) >= 25 for call in model.calls) == 4)
    until(lambda: current(ghost, batch)["usage"]["calls"] == len(model.calls) - 4)
    model.script = echo
    ghost.crash_and_restart()
    assert_complete(ghost, ghost.ended(batch["id"]), 40)
    assert len(model.calls) == 124


@pytest.mark.slow
def test_an_unreachable_node_pauses_a_batch_with_no_row_failed(ghost, model, models):
    model.close()
    batch = start(ghost.serve(node(model)), 50)
    assert batch["status"] == "waiting" and "cannot be reached" in batch["error"]["message"]
    assert batch["counts"] == {"total": 50, "done": 0, "failed": 0}
    ghost.reconfigure(node(models(echo)))
    assert_complete(ghost, resume(ghost, batch), 50)


def test_a_node_that_fails_every_row_pauses_the_batch_and_those_rows_are_retried(ghost, model):
    model.script = refuse(429, "no credit", "insufficient_quota")
    batch = start(ghost.serve(node(model), table("[swarm]", workers=4)), 60)
    assert batch["status"] == "waiting" and "quota" in batch["error"]["message"]
    assert len(set(map(number, model.calls))) < 15 and not results(ghost, batch)
    model.script = echo
    assert_complete(ghost, resume(ghost, batch), 60)


@pytest.mark.parametrize("status", [400, 403, 422, 200])
@pytest.mark.slow
def test_running_out_of_credit_pauses_a_batch_whatever_the_status_and_loses_no_row(
    ghost, model, status
):
    def script(call):
        if (calls := len(model.calls)) <= 30:
            return echo(call)
        return say("") if status == 200 else refuse(status, f"No credit is left (req_{calls}).")

    model.script = script
    batch = start(ghost.serve(node(model)), 200, job={"samples": 1})
    for _ in range(2):
        assert (batch["status"], batch["error"]["code"]) == ("waiting", "stuck")
        assert batch["counts"]["failed"] == 0 < batch["counts"]["done"] <= 30
        batch = resume(ghost, batch)
    model.script = echo
    assert resume(ghost, batch)["counts"] == {"total": 200, "done": 200, "failed": 0}


@pytest.mark.parametrize("is_first_slow", [False, True])
def test_running_out_of_credit_in_the_last_rows_pauses_the_batch(ghost, model, is_first_slow):
    slow = Gate(vote(0))

    def script(call):
        if number(call) == 0 and is_first_slow:
            return slow(call)
        return echo(call) if number(call) < 11 else refuse(400, "No credit")

    model.script = script
    batch = start(ghost.serve(node(model)), 15, wait=False, job={"samples": 1})
    if is_first_slow:
        until(lambda: current(ghost, batch)["counts"] == {"total": 15, "done": 10, "failed": 4})
        slow.release()
    assert "No credit" in until(lambda: current(ghost, batch)["error"])["message"]
    model.script = echo
    assert resume(ghost, batch)["counts"] == {"total": 15, "done": 15, "failed": 0}


def test_rows_that_failed_before_a_slow_row_succeeded_resume_with_the_rest(ghost, model):
    slow, later = Gate(vote(0)), Gate(refuse(400, "No credit"))
    model.script = lambda call: (
        slow(call) if number(call) == 0 else later.response if number(call) < 4 else later(call)
    )
    batch = start(ghost.serve(node(model, max_concurrent=32)), 20, wait=False, job={"samples": 1})
    until(lambda: current(ghost, batch)["counts"]["failed"] == 3)
    slow.release()
    until(lambda: current(ghost, batch)["counts"]["done"] == 1)
    later.release()
    assert until(lambda: current(ghost, batch)["error"])["code"] == "stuck"
    model.script = echo
    assert resume(ghost, batch)["counts"] == {"total": 20, "done": 20, "failed": 0}


@pytest.mark.slow
def test_rows_that_always_fail_keep_neither_the_others_nor_the_batch_from_ending(ghost, model):
    model.script = lambda call: refuse(403, "flagged") if number(call) < 12 else echo(call)
    batch = start(ghost.serve(node(model), table("[swarm]", workers=1)), 30, job={"samples": 1})
    assert batch["status"] == "waiting"
    batch = resume(ghost, batch)
    assert batch["counts"]["done"] == 18
    batch = resume(ghost, batch)
    assert (batch["status"], batch["counts"]) == ("done", {"total": 30, "done": 18, "failed": 12})
    assert len(results(ghost, batch)) == 30


def test_rows_that_fail_for_different_reasons_do_not_pause_the_batch(ghost, model):
    model.script = lambda call: refuse(400, f"bad word {'abcdefghijkl'[number(call)]}")
    batch = start(ghost.serve(node(model)), 12, job={"samples": 1})
    assert (batch["status"], batch["counts"]["failed"]) == ("done", 12)


@pytest.mark.slow
def test_a_finished_batch_retries_only_its_failed_rows(ghost, model):
    model.script = lambda call: refuse(500, "it broke") if number(call) == 4 else echo(call)
    batch = start(ghost.serve(node(model)), 6)
    assert (batch["status"], batch["counts"]["failed"]) == ("done", 1)
    path = f"{BATCHES}/{batch['id']}/resume"
    assert "retry_failed" in error_of(ghost.http.post(path), 409)["message"]
    too_low = {"retry_failed": True, "budget": {"tokens": 1}}
    assert error_of(ghost.http.post(path, json=too_low), 400)["param"] == "budget.tokens"

    model.script, calls = Response([HANG]), len(model.calls)
    reopened = ghost.http.post(path, json={"retry_failed": True}).json()
    assert (reopened["ended_at"], reopened["counts"]) == (None, batch["counts"] | {"failed": 0})
    until(lambda: len(model.calls) == calls + 3)
    model.script = echo
    ghost.crash_and_restart()
    *earlier, last = ghost.events(batch["id"])
    assert_complete(ghost, last["run"], 6)
    assert all(event["type"] != "finished" for event in earlier)
    assert resume(ghost, batch, retry_failed=True) == last["run"]
    assert list(map(number, model.calls[calls:])) == [4] * 6


def test_the_page_retries_failed_rows(page, ghost, model):
    model.script = lambda call: refuse(400, "too rude") if number(call) == 1 else echo(call)
    batch = start(ghost.serve(node(model)), 3)
    model.script = echo
    visit(page, ghost, f"runs/{batch['id']}")
    shows(page, "too rude"), press(page, "Retry failed rows")
    expect(page.get_by_role("row").nth(2)).to_contain_text("100%")
    assert_complete(ghost, ghost.ended(batch["id"]), 3)


@pytest.mark.parametrize("state", ["running", "paused", "cancelled"])
@pytest.mark.slow
def test_failed_rows_are_retried_in_any_state_of_their_batch(ghost, model, state):
    gate = Gate(None)
    model.script = lambda call: refuse(400, "no") if number(call) == 0 else gate(call) or echo(call)
    batch = start(ghost.serve(node(model), table("[swarm]", workers=2)), 50, wait=False)
    gate.release(9)
    until(lambda: current(ghost, batch)["counts"]["failed"] == 1)
    model.script = lambda call: time.sleep(0.01) or echo(call)
    gate.release()
    if state == "paused":
        ghost.post(f"{BATCHES}/{batch['id']}/pause")
    elif state == "cancelled":
        ghost.post(f"/api/runs/{batch['id']}/cancel")
    assert_complete(ghost, resume(ghost, batch, retry_failed=True), 50)


def test_rows_with_files_and_approvals_go_on_after_a_pause(ghost, model):
    model.script = by_turn(calling(("read_file", {"path": "a.txt"})), vote("read"))
    ghost.serve(node(model), table("[tools]", approve=["read_file"]))
    job = {"samples": 1, "tools": ["read_file"]}
    batch = start(ghost, 1, wait=False, job=job, files={"a.txt": "the shared file"})
    (approval,) = until(lambda: ghost.get("/api/approvals")["data"])
    assert ghost.post(f"{BATCHES}/{batch['id']}/pause")["error"]["code"] == "interrupted"
    ghost.post(f"/api/approvals/{approval['id']}", approve=True)
    assert current(ghost, batch)["status"] == "waiting"

    assert resume(ghost, batch)["counts"]["done"] == 1
    assert len(model.calls) == 2 and "the shared file" in json.dumps(model.calls[1])


def test_the_same_idempotency_key_gives_the_same_batch_and_forgetting_erases_it(ghost, model):
    headers, fields = {"Idempotency-Key": "k"}, {"user": "ann", "budget": {"tokens": 1}}
    batch = start(ghost.serve(node(model)), 3, headers, **fields)
    assert start(ghost, 3, headers, **fields) == batch and batch["status"] == "waiting"
    error_of(ghost.http.post(BATCHES, json={"rows": rows(4)} | fields, headers=headers), 409)

    assert ghost.http.delete("/api/memory", params={"user": "ann"}).is_success
    error_of(ghost.http.get(f"{BATCHES}/{batch['id']}/results"), 404)
    assert not any(b"of row 2" in file.read_bytes() for file in ghost.home.glob("*.db*"))


@pytest.mark.slow
def test_a_bad_batch_is_refused_with_the_row_at_fault(ghost, model):
    ghost.serve(node(model))
    for body, param, words in [
        ({}, "rows", "required"),
        ({"rows": []}, "rows", "from 1 to 100000"),
        ({"rows": [0] * 100_001}, "rows", "has 100001"),
        ({"rows": [{"id": 7, "task": "a"}, {"id": "7", "task": "b"}]}, "rows[1].id", "rows[0]"),
        ({"rows": [{"id": " ", "task": "a"}]}, "rows[0].id", "empty"),
        ({"rows": [{"id": None, "task": "a"}]}, "rows[0].id", "text or a number"),
        ({"rows": [*rows(2), {"id": "x", "task": " "}]}, "rows[2].task", "row `x`"),
        ({"rows": [{"task": "a"}]}, "rows[0]", "`id`"),
        ({"rows": ["a"]}, "rows[0]", "an object"),
        ({"rows": rows(1), "job": {"task": "a"}}, "job.task", "each row"),
        ({"rows": rows(1), "job": {"smaples": 3}}, "job.smaples", "`samples`"),
        ({"rows": rows(1), "node": "a", "job": {"node": "b"}}, "node", "differ"),
        ({"rows": rows(1), "budget": {"usd": 1}}, None, "no price"),
        ({"rows": rows(1), "job": {"budget": {"usd": 1}}}, None, "no price"),
    ]:
        error = error_of(ghost.http.post(BATCHES, json=body), 400)
        assert error["param"] == param and words in error["message"], error
    assert not model.calls and not ghost.get(BATCHES)["data"]
