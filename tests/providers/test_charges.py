"""What is reserved and charged for calls that do not cost simply their tokens at a node's price."""

import pytest
from harness import node, table, user
from native_models import claude_server
from scripted import Response, delta, event, in_turn, plain, say

PRICE = {"input": 3.0, "output": 15.0, "cache_write": 3.75}
NO_MEMORY = table("[memory]", enabled=False)


@pytest.fixture
def claude():
    with claude_server() as server:
        yield server


def usage(ghost, response):
    assert response.status_code == 200, response.text
    return ghost.get(f"/api/runs/{response.json()['ghost']['run_id']}")["usage"]


def warnings(response):
    return " ".join(response.json()["ghost"].get("warnings", []))


def test_a_cache_write_for_an_hour_is_reserved_and_charged_at_twice_the_input(ghost, claude):
    def ask(ttl, usd, **details):
        counts = {"input_tokens": 0, "cache_creation_input_tokens": 1000, "output_tokens": 10}
        content = [{"type": "text", "text": "Yes"}]
        claude.script = plain(
            {"content": content, "stop_reason": "end_turn", "usage": counts | details}
        )
        [message] = user("x" * 10_000)
        marked = message | {"cache_control": {"type": "ephemeral", "ttl": ttl}}
        options = {"tools": [], "budget": {"usd": usd}}
        return ghost.chat(messages=[marked], max_tokens=100, ghost=options)

    ghost.serve(node(claude, api="anthropic", usd_per_million=PRICE), NO_MEMORY)
    assert usage(ghost, ask("5m", 0.05))["usd"] == pytest.approx(0.00375 + 0.00015)
    assert ask("1h", 0.05).json()["error"]["code"] == "budget_exceeded"
    assert usage(ghost, ask("1h", 1))["usd"] == pytest.approx(0.006 + 0.00015)
    split = ask("1h", 1, cache_creation={"ephemeral_1h_input_tokens": 400})
    assert usage(ghost, split)["usd"] == pytest.approx(0.0024 + 0.00225 + 0.00015)


def test_a_field_that_gets_round_a_budget_is_left_out(ghost, model):
    model.script = say("Yes")
    ghost.serve(node(model, usd_per_million=PRICE), NO_MEMORY)
    limited = {"budget": {"usd": 5}}
    assert "`service_tier`" in warnings(ghost.chat(service_tier="priority", ghost=limited))
    ghost.chat(service_tier="flex", ghost=limited)
    assert "`maxTokens`" in warnings(ghost.chat(service_tier="priority", maxTokens=10**6))
    assert [call.get("service_tier") for call in model.calls] == [None, "flex", "priority"]
    assert "maxTokens" not in model.calls[-1]


def test_a_malformed_call_costs_its_usage_and_leaves_budget_for_another_try(ghost, model):
    def ending(finish, **fields):
        counts = {"prompt_tokens": 100, "completion_tokens": 10}
        return Response([delta(finish, **fields), event({"choices": [], "usage": counts})])

    model.script = in_turn(ending("MALFORMED_FUNCTION_CALL"), ending("stop", content="Yes"))
    ghost.serve(node(model), NO_MEMORY)
    spent = usage(ghost, ghost.chat(ghost={"budget": {"tokens": 20_000}}))
    assert (spent["total_tokens"], spent["held_tokens"]) == (220, 0)


def test_a_responses_node_gets_the_lowest_limit_that_it_takes(ghost, model):
    text = {"type": "message", "content": [{"type": "output_text", "text": "Yes"}]}
    model.script = plain({"status": "incomplete", "output": [text]})
    ghost.serve(node(model, api="responses", model="m"), NO_MEMORY)
    said = warnings(ghost.chat(max_tokens=1))
    assert "raised to 16" in said and "cut off" not in said
    assert model.calls[0]["max_output_tokens"] == 16
