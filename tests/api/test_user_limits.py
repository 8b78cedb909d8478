"""Daily limits for each end user of a key."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import as_key, error_of, key, node
from scripted import say


@pytest.mark.parametrize("limit", [{"user_daily_tokens": 1000}, {"user_daily_usd": 0.001}])
def test_a_user_stays_within_the_limit_across_a_restart_and_others_go_on(ghost, model, limit):
    def use_all(body):
        return say("Hi", usage=(10, body.get("max_tokens") or body["max_completion_tokens"]))

    model.script = use_all
    ghost.serve(node(model, usd_per_million={"input": 1, "output": 1}), key("family", **limit))

    def ask(who):
        headers = as_key("family") | {"X-OpenWebUI-User-Id": who}
        return ghost.chat(model="scripted", max_tokens=200, headers=headers)

    with ThreadPoolExecutor(12) as pool:
        statuses = [response.status_code for response in pool.map(ask, ["ann"] * 12)]
    assert set(statuses) == {200, 429} and statuses.count(200) >= 4
    assert ghost.get("/api/usage", user="ann")["data"][0]["total_tokens"] <= 1000
    for _ in range(2):
        assert next(iter(limit)) in error_of(ask("ann"), 429)["message"]
        assert ask("bob").status_code == 200
        assert ghost.chat(user="ann").status_code == 200
        ghost.crash_and_restart()


def test_being_forgotten_gives_no_new_allowance_and_takes_nobody_elses(ghost, model):
    model.script = say("Hi", usage=(900, 90))
    ghost.serve(node(model), key("family", user_daily_tokens=1000))

    def ask(who):
        return ghost.chat(model="scripted", user=who, headers=as_key("family")).status_code

    assert ask("ann") == 200
    assert ghost.http.delete("/api/memory?user=ann", headers=as_key("family")).status_code == 200
    assert ask("ann") == 429
    ghost.crash_and_restart()
    assert [ask("ann"), ask("bob"), ask(None)] == [429, 200, 200]


def test_a_person_in_open_webui_cannot_name_another_user(ghost, model):
    ghost.serve(node(model), key("strict", require_user=True))
    ann = {"X-OpenWebUI-User-Id": "ann"}
    for headers in (ann | {"X-OpenWebUI-User-Role": "user"}, ann | as_key("strict")):
        for naming in ({"user": "bob"}, {"safety_identifier": "bob"}, {"ghost": {"user": "bob"}}):
            assert error_of(ghost.chat(headers=headers, **naming), 400)["param"] == "user"
        assert ghost.answer(headers=headers, user="ann") == "Hi"
    assert ghost.answer(headers=ann | {"X-OpenWebUI-User-Role": "admin"}, user="bob") == "Hi"
