"""A node that speaks Anthropic's Messages API, asked through chat completions."""

import json

import pytest
from harness import node
from native_models import claude_refuses, claude_says, claude_server, text, tool_use
from scripted import Response, event, in_turn


@pytest.fixture
def claude(ghost):
    with claude_server() as server:
        ghost.serve(node(server, api="anthropic", key="sk-test"))
        yield server


def test_an_agents_turn_is_marked_for_the_cache_and_keeps_its_thinking(ghost, claude):
    thought = {"type": "thinking", "thinking": "Let me think.", "signature": "c2lnbmVk"}
    blocks = [thought, text("One moment."), tool_use("think", thought="42")]
    claude.script = in_turn(claude_says(*blocks), claude_says(text("42")))
    reply = ghost.chat(reasoning_effort="high", ghost={"tools": ["think"]}).json()

    assert reply["choices"][0]["message"]["content"] == "42"
    assert reply["usage"]["prompt_tokens"] == 2 * 127
    assert reply["usage"]["prompt_tokens_details"]["cached_tokens"] == 2 * 100
    path, headers = claude.heads[0]
    assert (path, headers["x-api-key"]) == ("/v1/messages", "sk-test")
    assert headers["anthropic-version"] and not headers["Authorization"]
    first, second = claude.calls
    assert (first["model"], first["max_tokens"]) == ("claude-new", 20_000)
    assert (first["thinking"], first["output_config"]) == ({"type": "adaptive"}, {"effort": "high"})
    _, turn, results = second["messages"]
    assert turn["content"] == blocks and second["tools"] == first["tools"]
    assert results["content"][0]["tool_use_id"] == "toolu_think"
    assert results["content"][0]["cache_control"] == {"type": "ephemeral"}
    assert 2 <= json.dumps(second).count("cache_control") <= 4


def test_what_an_older_model_refuses_is_sent_in_its_own_form_or_left_out(ghost, claude):
    def older(body):
        if body.get("thinking", {}).get("type") == "adaptive":
            return claude_refuses("adaptive thinking is not supported on this model")
        if "temperature" in body and "top_p" in body:
            return claude_refuses("`temperature` and `top_p` cannot both be specified.")
        if any(tool.get("strict") for tool in body.get("tools", [])):
            return claude_refuses("Schema is too complex for compilation.")
        return claude_says(text("Hi"))

    def warnings(**fields):
        response = ghost.chat(model="claude-new", **fields)
        assert response.status_code == 200, response.text
        return " ".join(response.json()["ghost"]["warnings"])

    claude.script = older
    assert "temperature" in warnings(reasoning_effort="high", max_tokens=4000, temperature=0.2)
    assert claude.calls[-1]["thinking"] == {"type": "enabled", "budget_tokens": 3000}
    assert "temperature" in warnings(temperature=0.2, top_p=0.5)
    assert "seed" in warnings(seed=1)

    function = {"name": "pick", "strict": True, "parameters": {"type": "object", "properties": {}}}
    tools = [{"type": "function", "function": function}]
    said = warnings(tools=tools, tool_choice="required", reasoning_effort="low")
    assert "strict" in said and "thinking" in said
    assert claude.calls[-1]["tool_choice"] == {"type": "any"} and "thinking" not in claude.calls[-1]


def test_a_schema_is_enforced_if_it_can_be_and_described_otherwise(ghost, claude):
    def ask(schema):
        asked = {"type": "json_schema", "json_schema": {"name": "it", "schema": schema}}
        assert json.loads(ghost.answer(response_format=asked, ghost={"tools": []})) == {"n": 1}
        return claude.calls[-1]

    claude.script = claude_says(text('{"n": 1}'))
    call = ask({"type": "object", "properties": {"n": {"type": "integer", "minimum": 1}}})
    enforced = call["output_config"]["format"]["schema"]
    assert enforced["additionalProperties"] is False
    assert "minimum" not in enforced["properties"]["n"]
    call = ask({"type": "object", "additionalProperties": {"type": "integer"}})
    assert "output_config" not in call and "additionalProperties" in call["system"][0]["text"]


def test_an_overload_in_a_stream_is_retried_and_a_refusal_stays_one(ghost, claude):
    error = {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}
    refusal = claude_says(stop_reason="refusal", stop_details={"explanation": "Not that."})
    claude.script = in_turn(Response([event(error)]), refusal)
    choice = ghost.chat().json()["choices"][0]
    assert (choice["finish_reason"], choice["message"]["refusal"]) == (
        "content_filter",
        "Not that.",
    )
    assert len(claude.calls) == 2
