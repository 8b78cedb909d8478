"""Calls that a chat completions server refuses, and that are sent again in a form that it takes."""

import json
import re

import pytest
from harness import error_of, joined, node, sse, user
from scripted import (
    Response,
    by_turn,
    calling,
    delta,
    ending,
    event,
    in_turn,
    plain,
    refuse,
    say,
)

TOOL = {"type": "function", "function": {"name": "f", "parameters": {"type": "object"}}}
CALL = {"index": 0, "id": "call_1", "function": {"name": "list_files", "arguments": "{}"}}
WHOLE = plain({"choices": [{"message": {"content": "Hi"}, "finish_reason": "stop"}]})


def warnings(response):
    assert response.status_code == 200, response.text
    return " ".join(response.json()["ghost"]["warnings"])


def test_unknown_fields_reach_the_node_and_one_clients_refusal_costs_no_other(ghost, model):
    def script(body):
        return refuse(400, "top_k must be positive") if body["top_k"] < 0 else say("Hi")

    model.script = lambda body: script({"top_k": 1} | body)
    ghost.serve(node(model))
    said = warnings(ghost.chat(top_k=-5, service_tier="flex", n_predict=10**6, tools=[TOOL]))
    assert "`top_k`" in said and "`n_predict`" in said and "service_tier" not in said
    sent = model.calls[-1]
    assert sent["service_tier"] == "flex" and not {"top_k", "n_predict"} & set(sent)
    assert {"type": "object", "properties": {}} in [
        tool["function"]["parameters"] for tool in sent["tools"]
    ]
    assert not warnings(ghost.chat(top_k=5, service_tier="flex", tools=[TOOL]))
    assert model.calls[-1]["top_k"] == 5

    model.script = lambda body: refuse(400, "Bad request") if "novel" in body else say("Hi")
    assert "`novel`" in warnings(ghost.chat(novel=1))
    unsupported = refuse(400, "Unsupported value", "unsupported_value", "temperature")
    model.script = lambda body: unsupported if "temperature" in body else say("Hi")
    assert "`temperature`" in warnings(ghost.chat(temperature=0))


@pytest.mark.parametrize(
    "message, is_refused",
    [
        (
            "Unsupported value: 'messages[0].role' does not support 'system' with this model.",
            lambda body: body["messages"][0]["role"] == "system",
        ),
        ("Your organization must be verified to stream this model.", lambda body: body["stream"]),
        ("max_tokens must be at most 4096", lambda body: body["max_tokens"] > 4096),
    ],
)
def test_a_form_that_has_worked_is_remembered(ghost, model, message, is_refused):
    model.script = lambda body: refuse(400, message) if is_refused(body) else WHOLE
    ghost.serve(node(model))
    messages = [{"role": "system", "content": "Be brief."}, *user("Hello")]
    assert [ghost.answer(messages=messages) for _ in range(2)] == ["Hi", "Hi"]
    assert len(model.calls) == 3 and "Be brief." in model.calls[-1]["messages"][0]["content"]


def test_a_node_that_is_told_to_use_responses_switches_and_doctor_sends_tools(ghost, model):
    item = {"type": "message", "content": [{"type": "output_text", "text": "Hi"}]}
    done = plain({"object": "response", "status": "completed", "output": [item]})
    told = refuse(400, "Function tools are not supported here. Use /v1/responses instead.")
    model.script = lambda body: done if "input" in body else told if "tools" in body else WHOLE
    ghost.serve(node(model))
    assert [ghost.answer() for _ in range(2)] == ["Hi", "Hi"]
    assert ["input" in call for call in model.calls] == [False, True, True]
    assert "scripted answered" in ghost.run("doctor").stdout
    assert model.calls[-1]["input"] and model.calls[-1]["tools"]


def test_an_output_limit_is_lowered_to_fit_a_limit_for_each_minute(ghost, model):
    def script(body):
        size = 1000 + body["max_tokens"]
        message = f"Request too large on tokens per minute (TPM): Limit 6000, Requested {size}"
        return refuse(413, message, "rate_limit_exceeded") if size > 6000 else say("Hi")

    model.script = script
    assert "output limit" in warnings(ghost.serve(node(model)).chat(max_tokens=8000))
    assert 4000 < model.calls[-1]["max_tokens"] <= 5000


def test_after_a_failover_the_next_node_gets_no_thinking_and_ids_that_it_takes(ghost, models):
    def strict(body):
        assert "pondering" not in json.dumps(body)
        ids = [each["tool_call_id"] for each in body["messages"] if each["role"] == "tool"]
        if all(re.fullmatch("[a-zA-Z0-9]{9}", each) for each in ids):
            return say("Done")
        return refuse(400, f"Tool call id was {ids[0]} but must be a-z, 0-9, with a length of 9.")

    thought = delta(reasoning_content="pondering", channel="analysis", tool_calls=[CALL])
    no_credit = refuse(400, "Your credit balance is too low.")
    first, second = models(by_turn(Response([thought, ending()]), no_credit)), models(strict)
    assert ghost.serve(node(first), node(second)).answer() == "Done"
    called = first.calls[1]["messages"][2]
    assert set(called) == {"role", "content", "tool_calls", "reasoning_content"}
    *_, called, result = second.calls[-1]["messages"]
    assert called["tool_calls"][0]["id"] == result["tool_call_id"]


def test_a_malformed_call_is_tried_again_and_done_needs_no_reason(ghost, model):
    model.script = in_turn(
        Response([ending("function_call_filter: MALFORMED_FUNCTION_CALL")]),
        refuse(400, "Failed to call a function.", "tool_use_failed"),
        Response([delta(content="Hi"), b"data: [DONE]\n\n"]),
    )
    assert ghost.serve(node(model)).answer() == "Hi"


def test_a_refusal_stays_one_and_usage_has_its_details_and_cost(ghost, model):
    usage = {"prompt_tokens": 100, "completion_tokens": 20, "cost": 0.002}
    usage["prompt_tokens_details"] = {"cached_tokens": 64}
    usage["completion_tokens_details"] = {"reasoning_tokens": 12}
    parts = [delta(refusal="I can"), delta("stop", refusal="not."), event({"usage": usage})]
    model.script = Response(parts)
    reply = ghost.serve(node(model)).chat().json()
    message, usage = reply["choices"][0]["message"], reply["usage"]
    assert (message["content"], message["refusal"]) == (None, "I cannot.")
    assert usage["prompt_tokens_details"]["cached_tokens"] == 64 and usage["usd"] == 0.002
    assert usage["completion_tokens_details"]["reasoning_tokens"] == 12
    assert joined(sse(ghost.chat(stream=True).text), "refusal") == "I cannot."


def test_a_gateway_gets_its_headers_and_claudes_prompt_is_marked_for_caching(ghost, model):
    pricing = {"prompt": "0.000003", "completion": "0.000015"}
    model.pages["/v1/models"] = plain({"data": [{"id": "anthropic/claude", "pricing": pricing}]})
    model.script = by_turn(calling(("list_files", {})), say("Done"))
    headers = {"X-Token": "Bearer header-secret"}
    ghost.serve(node(model, key="node-secret", key_header="api-key", headers=headers))
    assert ghost.chat().json()["usage"]["usd"] == pytest.approx(2 * (10 * 3 + 5 * 15) / 1e6)
    sent = model.headers[-1]
    assert (sent["api-key"], sent["X-Token"]) == ("node-secret", "Bearer header-secret")
    assert "Authorization" not in sent
    messages = model.calls[-1]["messages"]
    assert all("cache_control" in each["content"][-1] for each in (messages[0], messages[-1]))

    model.script = refuse(404, "header-secret has no such model")
    assert "header-secret" not in error_of(ghost.chat(), 502)["message"] + ghost.log
