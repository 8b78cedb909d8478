"""Token, money and time budgets are never exceeded."""

import datetime
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import as_key, error_of, key, node, table, until
from scripted import HANG, Response, delta, vote

PRICE = {"input": 1000, "output": 2000}


def greedy(body):
    """A script that uses every output token that it is allowed."""
    return vote(42, usage=(40, body["max_tokens"]))


def spent(ghost):
    return ghost.get("/api/usage")["total"]


@pytest.mark.slow
def test_100_jobs_racing_for_one_daily_budget_never_exceed_it(ghost, model):
    model.script = greedy
    ghost.serve(
        node(model, max_output_tokens=200, max_concurrent=32), key("k", daily_tokens=20_000)
    )
    with ThreadPoolExecutor(100) as pool:
        runs = list(pool.map(lambda _: ghost.job(as_key("k"), wait=True), range(100)))
    billed = sum(40 + call["max_tokens"] for call in model.calls)
    assert 19_700 < billed <= 20_000
    assert (
        billed == spent(ghost)["total_tokens"] == sum(run["usage"]["total_tokens"] for run in runs)
    )
    assert {run["error"]["code"] for run in runs if run["error"]} == {"budget_exceeded"}

    ghost.crash_and_restart()
    assert "daily_tokens" in ghost.job(as_key("k"), wait=True)["error"]["message"]
    ghost.reconfigure(node(model, max_output_tokens=200), key("k", daily_tokens=30_000))
    assert ghost.job(as_key("k"), wait=True)["stop_reason"] == "decided"


def test_a_job_that_runs_out_of_budget_ends_with_its_best_answer_so_far(ghost, model):
    model.script = greedy
    ghost.serve(node(model, max_output_tokens=100, usd_per_million=PRICE))
    for budget, field in [({"tokens": 1000}, "total_tokens"), ({"usd": 1.5}, "usd")]:
        run = ghost.job(budget=budget, stop="never", wait=True)
        assert (run["status"], run["answer"], run["stop_reason"]) == ("done", "42", "budget")
        [limit] = budget.values()
        assert limit * 0.7 < run["usage"][field] <= limit


def test_the_configs_budget_caps_what_a_request_asks_for(ghost, model):
    ghost.serve(node(model), table("[budget]", run_tokens=50))
    response = ghost.chat(budget={"tokens": 9000})
    assert error_of(response, 429)["code"] == "budget_exceeded" and not model.calls
    assert ghost.ended(response.headers["X-Ghost-Run"])["status"] == "failed"


def test_a_money_budget_needs_a_price(ghost, models):
    free, priced = models(), models()
    ghost.serve(node(free, name="free"), key("k", total_usd=5))
    for response in [ghost.submit(budget={"usd": 1}), ghost.chat(headers=as_key("k"))]:
        assert "`free` has no price" in error_of(response, 400)["message"]
    ghost.reconfigure(node(free, name="free"), node(priced, usd_per_million=PRICE))
    assert ghost.job(budget={"usd": 100}, wait=True)["usage"]["usd"] == 0.06
    assert not free.calls


@pytest.mark.slow
def test_time_budgets_cut_a_call_that_hangs(ghost, model):
    model.script = Response([delta(content="So"), HANG])
    ghost.serve(node(model), key("k", daily_time="1500ms"))
    assert "time budget" in error_of(ghost.chat(budget={"seconds": 1.5}), 429)["message"]
    assert "daily_time" in error_of(ghost.chat(headers=as_key("k")), 429)["message"]
    ghost.crash_and_restart()
    assert "daily_time" in error_of(ghost.chat(headers=as_key("k")), 429)["message"]
    assert len(model.calls) == model.hangups == 2


def test_a_reservation_that_a_crash_leaves_is_held_once(ghost, model):
    model.script = Response([HANG])
    ghost.serve(node(model), key("k", daily_tokens=5000))
    with ThreadPoolExecutor() as pool:
        pool.submit(ghost.chat, headers=as_key("k"))
        until(lambda: model.calls)
        ghost.crash_and_restart()
    ghost.crash_and_restart()
    [run] = ghost.get("/api/runs")["data"]
    assert (run["status"], run["error"]["code"]) == ("failed", "interrupted")
    assert run["usage"] == spent(ghost)
    assert (run["usage"]["total_tokens"], run["usage"]["held_tokens"]) == (0, 5000)
    error_of(ghost.chat(headers=as_key("k")), 429)


def test_usage_is_reported_by_key_user_model_and_day(ghost, model):
    ghost.serve(node(model, usd_per_million=PRICE), key("a"), key("b"))
    for name, user in [("a", "ann"), ("a", "ann"), ("a", None), ("b", "ann")]:
        ghost.answer(headers=as_key(name), user=user)
    rows = ghost.get("/api/usage", as_key("a"))["data"]
    assert [
        (row["key"], row["user"], row["model"], row["total_tokens"], row["usd"]) for row in rows
    ] == [
        ("a", None, "scripted", 15, 0.02),
        ("a", "ann", "scripted", 30, 0.04),
    ]
    assert datetime.date.fromisoformat(rows[0]["day"])
    page = ghost.get("/api/usage", group_by="key", limit=1)
    assert (page["data"][0]["calls"], page["total"]["calls"]) == (3, 4)
    assert ghost.get("/api/usage", group_by="key", cursor=page["next"])["data"][0]["key"] == "b"
    assert ghost.get("/api/usage", user="ann")["total"]["calls"] == 3
    assert ghost.get("/api/usage", to="2001-01-01")["data"] == []


def test_a_prompt_that_tokenises_badly_cannot_overspend(ghost, model):
    model.script = lambda body: vote(
        1, usage=(len(body["messages"][-1]["content"]), body["max_tokens"])
    )
    assert ghost.serve(node(model)).chat("qzx" * 200, budget={"tokens": 800}).is_success
    assert spent(ghost)["total_tokens"] <= 800


def test_a_cheap_node_serves_when_an_expensive_one_does_not_fit_the_budget(ghost, models):
    expensive, free = models(), models()
    ghost.serve(
        node(expensive, usd_per_million=PRICE),
        node(free, usd_per_million={"input": 0, "output": 0}),
    )
    assert [ghost.answer(budget={"usd": 0.001}) for _ in range(3)] == [
        "Hi"
    ] * 3 and not expensive.calls
