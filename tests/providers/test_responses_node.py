"""A node that speaks OpenAI's Responses API."""

import pydantic
from harness import error_of, node, sse, table, user
from openai.types.responses import ResponseStreamEvent
from scripted import Response, event, in_turn, plain, refuse

EVENT = pydantic.TypeAdapter(ResponseStreamEvent)
NO_MEMORY = table("[memory]", enabled=False)
USAGE = {
    "input_tokens": 100,
    "output_tokens": 30,
    "total_tokens": 130,
    "input_tokens_details": {"cached_tokens": 64},
    "output_tokens_details": {"reasoning_tokens": 20},
}
THOUGHT = {
    "type": "reasoning",
    "id": "rs_1",
    "summary": [{"type": "summary_text", "text": "A tool will know."}],
    "encrypted_content": "c2VhbGVk",
}
WEATHER = {"type": "function", "name": "weather"}


def message(*parts):
    parts = [{"type": "output_text", "text": it} if isinstance(it, str) else it for it in parts]
    return {"type": "message", "role": "assistant", "content": parts}


def call(name):
    return {"type": "function_call", "id": "fc_1", "call_id": "c1", "name": name, "arguments": "{}"}


def whole(*items, **fields):
    return plain({"status": "completed", "output": items, "usage": USAGE, "error": None} | fields)


def streamed(*items, deltas=()):
    """Returns a stream whose last event lists no items, as some servers send it."""
    events = [{"type": "response.output_text.delta", "delta": delta} for delta in deltas]
    events += [{"type": "response.output_item.done", "item": item} for item in items]
    last = {"status": "completed", "output": [], "usage": USAGE}
    return Response([*map(event, events), event({"type": "response.completed", "response": last})])


def serve(ghost, model):
    return ghost.serve(node(model, api="responses", model="scripted"), NO_MEMORY)


def respond(ghost, **fields):
    return ghost.http.post("/v1/responses", json={"input": "Hi"} | fields)


def test_encrypted_thinking_survives_a_turn_with_the_servers_tool(ghost, model):
    answer = streamed(message("No files"), deltas=["No ", "files"])
    model.script = in_turn(streamed(THOUGHT, call("list_files")), answer)
    reply = serve(ghost, model).openai.chat.completions.create(
        model="ghost", messages=user("Files?"), reasoning_effort="low", seed=7, service_tier="flex"
    )
    assert reply.choices[0].message.content == "No files"
    assert reply.usage.prompt_tokens_details.cached_tokens == 128
    assert reply.usage.completion_tokens_details.reasoning_tokens == 40
    assert ["`seed`" in warning for warning in reply.ghost["warnings"]] == [True]
    first, second = model.calls
    assert (first["store"], first["include"]) == (False, ["reasoning.encrypted_content"])
    assert (first["reasoning"], first["service_tier"]) == ({"effort": "low"}, "flex")
    assert all(tool["strict"] is False and tool["name"] for tool in first["tools"])
    assert second["input"][1:3] == [THOUGHT, call("list_files")]
    assert second["input"][3]["call_id"] == "c1"


def test_thinking_survives_a_clients_tool_when_nothing_is_stored(ghost, model):
    model.script = in_turn(whole(THOUGHT, call("weather")), whole(message("Rain")))
    asked = {"model": "scripted", "tools": [WEATHER], "store": False, "truncation": "auto"}
    asked["reasoning"] = {"effort": "high", "summary": "auto"}
    first = respond(serve(ghost, model), **asked).json()
    assert first["output"][0]["content"][0]["text"] == "A tool will know."
    assert first["usage"]["input_tokens_details"]["cached_tokens"] == 64
    assert first["usage"]["output_tokens_details"] == {"reasoning_tokens": 20}
    image = [{"type": "input_image", "image_url": "data:image/png;base64,AAAA", "detail": "low"}]
    output = {"type": "function_call_output", "call_id": "c1", "output": image}
    second = respond(ghost, input=[*user("Hi"), *first["output"], output], **asked).json()
    assert second["output"][0]["content"][0]["text"] == "Rain" and not second["ghost"]["warnings"]
    sent = model.calls[1]
    assert sent["input"][1:] == [THOUGHT, call("weather"), output]
    assert (sent["reasoning"], sent["truncation"]) == (asked["reasoning"], "auto")


def test_thinking_that_the_node_refuses_is_left_out_of_that_call_alone(ghost, model):
    refusal = refuse(
        400, "The encrypted content could not be verified.", "invalid_encrypted_content"
    )
    model.script = in_turn(refusal, whole(message("Rain")))
    output = {"type": "function_call_output", "call_id": "c1", "output": "Wet"}
    history = [*user("Hi"), THOUGHT, call("weather"), output]
    reply = respond(serve(ghost, model), input=history, tools=[WEATHER]).json()
    assert "thinking was left out" in reply["ghost"]["warnings"][0]
    assert respond(ghost, input=history, tools=[WEATHER]).is_success
    assert [THOUGHT in each["input"] for each in model.calls] == [True, False, True]
    assert "fc_1" not in str(model.calls[1])


def test_a_schema_a_refusal_and_log_probabilities_keep_their_forms(ghost, model):
    model.script = whole(message({"type": "refusal", "refusal": "I will not."}))
    form = {"type": "json_schema", "name": "plan", "strict": True, "schema": {"type": "object"}}
    text = respond(serve(ghost, model), text={"format": form}, stream=True).text
    events = [EVENT.validate_python(each) for each in sse(text)]
    assert [each.refusal for each in events if each.type.endswith("refusal.done")] == [
        "I will not."
    ]
    assert [part.type for part in events[-1].response.output[0].content] == ["refusal"]
    assert [each["text"] for each in model.calls] == [{"format": form}]

    tokens = [{"token": "A", "logprob": -0.5, "bytes": [65], "top_logprobs": []}]
    model.script = whole(message({"type": "output_text", "text": "A", "logprobs": tokens}))
    reply = respond(ghost, model="scripted", include=["message.output_text.logprobs"]).json()
    assert reply["output"][0]["content"][0]["logprobs"] == tokens
    assert "message.output_text.logprobs" in model.calls[-1]["include"]


def test_a_response_that_did_not_complete_is_never_a_whole_answer(ghost, model):
    cut = {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
    model.script = whole(message("Once"), **cut)
    assert respond(serve(ghost, model)).json()["status"] == "incomplete"

    overflow = {"code": "context_length_exceeded", "message": "Your input is too long."}
    failed = {"type": "response.failed", "response": {"status": "failed", "error": overflow}}
    for failure in [failed, {"type": "error"} | overflow]:
        model.script = Response([event(failure)])
        assert error_of(respond(ghost, model="scripted"), 400)["code"] == overflow["code"]

    model.script = Response(streamed(message("Half"), deltas=["Half"]).parts[:-1])
    assert "before the response was complete" in error_of(respond(ghost), 502)["message"]
