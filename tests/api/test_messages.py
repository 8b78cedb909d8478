"""Anthropic's Messages API, driven by Anthropic's own SDK."""

import base64
import json

import anthropic
import pydantic
import pytest
from harness import KEY, node, offered, sse, user
from native_models import (
    claude_says,
    claude_server,
    gemini_says,
    gemini_server,
    text,
    tool_use,
)
from scripted import CUT, Response, by_turn, calling, delta, ending, in_turn, refuse, say, vote

WEATHER = {
    "name": "weather",
    "description": "Gives a city's weather.",
    "input_schema": {"type": "object", "properties": {"city": {"type": "string"}}},
}
THINKING = {"type": "enabled", "budget_tokens": 2048}
MARK = {"type": "ephemeral"}


def sdk(ghost, key=KEY):
    ghost.clients.append(anthropic.Anthropic(base_url=ghost.url, api_key=key, max_retries=0))
    return ghost.clients[-1]


def create(ghost, messages, stream=False, **fields):
    fields = {"model": "ghost", "max_tokens": 4096, "messages": messages} | fields
    if not stream:
        return sdk(ghost).messages.create(**fields)
    with sdk(ghost).messages.stream(**fields) as events:
        return events.get_final_message()


def tool_turn(ghost, **fields):
    """Asks for the weather, and returns the replies before and after the tool's result."""
    question = user("The weather in Oslo?")
    first = create(ghost, question, tools=[WEATHER], **fields)
    result = {"type": "tool_result", "tool_use_id": first.content[-1].id, "content": "Rain"}
    history = [*question, {"role": "assistant", "content": first.content}, *user([result])]
    return first, create(ghost, history, tools=[WEATHER], **fields)


@pytest.mark.parametrize("stream", [False, True])
def test_a_reply_has_thinking_only_if_it_was_asked_for(ghost, model, stream):
    model.script = Response([delta(reasoning_content="Hm."), delta(content="Paris"), ending()])
    ghost.serve(node(model))
    options = {"system": "Be brief.", "stop_sequences": ["END"], "metadata": {"user_id": "ann"}}
    reply = create(ghost, user("Capital?"), stream, extra_body={"top_k": 5}, **options)
    assert [(block.type, block.text) for block in reply.content] == [("text", "Paris")]
    assert (reply.type, reply.role, reply.stop_reason) == ("message", "assistant", "end_turn")
    assert (reply.usage.input_tokens, reply.usage.output_tokens) == (10, 5)
    call = model.calls[0]
    assert "Be brief." in call["messages"][0]["content"]
    assert (call["stop"], call["max_tokens"], call["top_k"]) == (["END"], 4096, 5)
    assert ghost.get(f"/api/runs/{reply.id.removeprefix('msg_')}")["user"] == "ann"

    thought, answer = create(ghost, user("Capital?"), stream, thinking=THINKING).content
    assert (thought.thinking, answer.text) == ("Hm.", "Paris") and thought.signature
    assert model.calls[-1]["reasoning_effort"] == "low" and "thinking" not in model.calls[-1]


@pytest.mark.parametrize("name", ["ghost", "ghost-swarm", "scripted"])
def test_a_tool_turn_works_with_an_agent_a_swarm_and_a_plain_call(ghost, model, name):
    model.script = by_turn(calling(("weather", {"city": "Oslo"})), vote("Rain"))
    ghost.serve(node(model, model="scripted"))
    for stream in (False, True):
        first, second = tool_turn(ghost, model=name, stream=stream)
        assert first.stop_reason == "tool_use"
        assert [(it.name, it.input) for it in first.content] == [("weather", {"city": "Oslo"})]
        assert second.stop_reason == "end_turn" and "Rain" in second.content[0].text
        assert "weather" in offered(model.calls[-1])


@pytest.mark.parametrize("name", ["ghost", "ghost-swarm", "claude-new"])
def test_signed_thinking_survives_a_tool_turn_on_claude(ghost, name):
    blocks = [
        {"type": "thinking", "thinking": "Look it up.", "signature": "c2lnbmVk"},
        {"type": "redacted_thinking", "data": "aGlkZGVu"},
        tool_use("weather", city="Oslo"),
    ]
    with claude_server() as claude:
        claude.script = by_turn(claude_says(*blocks), claude_says(text("Final answer: Rain")))
        ghost.serve(node(claude, api="anthropic", model="claude-new"))
        first, _ = tool_turn(ghost, model=name, stream=True, thinking=THINKING)
    returned = [call for call in claude.calls if len(call["messages"]) == 3][0]
    assert returned["messages"][1]["content"] == blocks
    assert returned["thinking"] == THINKING
    if name != "ghost-swarm":
        usage = first.usage
        assert usage.input_tokens == 7 and usage.cache_read_input_tokens == 100
        assert usage.cache_creation_input_tokens == 20


def test_a_signature_survives_a_tool_turn_on_gemini(ghost):
    call = {"functionCall": {"name": "weather", "args": {}}, "thoughtSignature": "c2lnbmVk"}
    with gemini_server() as gemini:
        thought = {"text": "Hm.", "thought": True}
        gemini.script = in_turn(gemini_says(thought, call), gemini_says({"text": "Rain"}))
        ghost.serve(node(gemini, api="gemini"))
        first, second = tool_turn(ghost, thinking=THINKING)
    assert (first.content[0].thinking, second.content[0].text) == ("Hm.", "Rain")
    assert gemini.calls[1]["contents"][1]["parts"][-1]["thoughtSignature"] == "c2lnbmVk"


def test_a_plain_call_reaches_claude_as_it_was_sent(ghost):
    source = {"type": "base64", "media_type": "image/png", "data": "aW1hZ2U="}
    sent = {
        "system": [text("Fixed.") | {"cache_control": MARK}, text("Changing.")],
        "messages": user([{"type": "image", "source": source}, text("What is it?")]),
        "tools": [WEATHER | {"cache_control": MARK}],
        "stop_sequences": ["END"],
        "thinking": {"type": "adaptive", "display": "summarized"},
        "output_config": {"effort": "max"},
        "service_tier": "standard_only",
        "model": "claude-new",
        "max_tokens": 900,
    }
    with claude_server() as claude:
        claude.script = claude_says(text("A dot"), stop_reason="stop_sequence", stop_sequence="END")
        ghost.serve(node(claude, api="anthropic", model="claude-new"))
        reply = create(ghost, **sent)
    assert claude.calls == [sent | {"stream": True}]
    assert (reply.stop_reason, reply.stop_sequence) == ("stop_sequence", "END")
    assert reply.ghost["warnings"] == []


def test_documents_schemas_and_hosted_tools(ghost, model):
    class City(pydantic.BaseModel):
        name: str

    model.script = say('{"name": "Oslo"}')
    ghost.serve(node(model))
    data = base64.b64encode(b"The office is in Oslo.").decode()
    source = {"type": "base64", "media_type": "text/plain", "data": data}
    reply = sdk(ghost).messages.parse(
        model="ghost",
        max_tokens=100,
        messages=user([{"type": "document", "source": source}, text("Where is the office?")]),
        tools=[{"type": "advisor_20260301", "name": "advisor"}],
        output_format=City,
    )
    assert reply.parsed_output == City(name="Oslo")
    assert "The office is in Oslo." in json.dumps(model.calls[0])
    assert any("advisor_20260301" in warning for warning in reply.ghost["warnings"])


def test_tokens_are_counted_and_models_listed_without_a_call(ghost, model):
    client = sdk(ghost.serve(node(model)))
    short, long = (
        client.messages.count_tokens(model="ghost", messages=user("word " * words)).input_tokens
        for words in (1, 1000)
    )
    assert short < 20 and 1000 <= long <= 1500
    listed = list(client.models.list())
    assert {"ghost", "ghost-swarm"} <= {each.id for each in listed}
    assert all(each.type == "model" and each.display_name and each.created_at for each in listed)
    assert client.models.retrieve("ghost").id == "ghost"
    assert model.calls == []


def test_every_error_has_anthropics_format(ghost, model):
    def failure(response):
        body = response.json()
        assert body["type"] == "error"
        return response.status_code, body["error"]["type"], body["error"]["message"]

    def post(path="/v1/messages", **fields):
        return failure(ghost.http.post(path, json={"messages": user("Hi")} | fields))

    ghost.serve(node(model))
    with pytest.raises(anthropic.AuthenticationError) as refused:
        sdk(ghost, key="wrong").models.list()
    assert failure(refused.value.response)[1] == "authentication_error"
    assert post(model="nobody")[:2] == (404, "not_found_error")
    assert post("/v1/messages/count_tokens", model="nobody")[:2] == (404, "not_found_error")
    assert post("/v1/messages/batches")[:2] == (404, "not_found_error")
    assert failure(ghost.http.get("/v1/messages"))[0] == 405
    assert failure(ghost.http.post("/v1/messages", content="{"))[1] == "invalid_request_error"
    assert "`messages[0].content[0]`" in post(messages=user([{"type": "text"}]))[2]
    assert "`ghost.samples`" in post(ghost={"samples": "many"})[2]

    model.script = Response([delta(content="Par"), CUT])
    broken = ghost.http.post("/v1/messages", json={"messages": user("Hi"), "stream": True})
    assert [event["type"] for event in sse(broken.text)][-2:] == ["content_block_delta", "error"]
    with pytest.raises(anthropic.APIStatusError):
        create(ghost, user("Hi"), stream=True)

    model.script = refuse(400, "too long", code="context_length_exceeded")
    assert post(model="scripted")[2].startswith("prompt is too long")


def test_claude_codes_user_outlasts_its_sessions(ghost, model):
    ghost.serve(node(model))

    def user_of(user_id, headers=None):
        metadata = {"user_id": user_id}
        reply = ghost.post("/v1/messages", headers, messages=user("Hi"), metadata=metadata)
        return ghost.get(f"/api/runs/{reply['ghost']['run_id']}").get("user")

    for session, account, name in [("1", "", "d7"), ("2", "", "d7"), ("3", "a5", "a5")]:
        new = json.dumps({"device_id": "d7", "account_uuid": account, "session_id": session})
        old = f"user_d7_account_{account}_session_{session}"
        assert user_of(new) == user_of(old) == f"claude-code-{name}"
    assert user_of(new, {"X-Ghost-User": "ann"}) == "ann"
    assert user_of(new, {"X-Ghost-Personal": "true"}) is None
    assert user_of("user_7", {"X-Ghost-User": "ann"}) == "user_7"
